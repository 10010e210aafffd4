import pytest

from assay_app.reports.render import render
from tests.properties.jobs import asserting, box, distance, verify
from tests.reports import samples


@pytest.mark.parametrize("level", [2.5, 1.5])
def test_every_format_gives_the_finding_and_no_value_of_the_counterexample(level):
    found = verify(distance(), asserting(2, 2, box((0.8125, 0.8125), (-1, 1)), f"(>= Y_0 {level})"))
    report = samples.report("verify", found.result, checks=[check.model_dump() for check in found.checks])
    for format in ("html", "markdown", "junit", "text"):
        text = render(report, format)
        assert found.checks[0].detail[:16] in text
        assert "0.8125" not in text
