"""The HTML report: one file with no script, which opens offline and prints."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from assay.text import printable
from assay_app.reports.charts import draw, is_wide
from assay_app.reports.document import Document


def to_html(document: Document) -> str:
    return _template().render(document=document)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("assay_app.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "kind": lambda part: type(part).__name__,
        "svg": lambda chart: Markup(draw(chart)),
    }
    environment.tests["wide"] = is_wide
    return environment.get_template("report.html")
