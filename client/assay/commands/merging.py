"""Several audits' reports as one document, and a document for an audit that has no report."""

import html
import re
from collections.abc import Mapping
from xml.etree import ElementTree

from assay._progress import printable
from assay.schemas.resources import ReportFormat

COUNTS = ("tests", "failures", "errors", "skipped")


def error_document(format: ReportFormat, title: str, message: str) -> str:
    title, message = printable(title), printable(message)
    if format == "junit":
        suite = ElementTree.Element("testsuite", name=title, tests="1", errors="1")
        case = ElementTree.SubElement(suite, "testcase", classname="assay", name="the job runs")
        ElementTree.SubElement(case, "error", message=message)
        return merge_junit({title: ElementTree.tostring(suite, encoding="unicode")})
    if format == "markdown":
        return f"**Error.** {markdown_text(message)}\n"
    head = f'<!doctype html><meta charset="utf-8"><title>{html.escape(title)}</title>'
    return f"{head}<p>Error: {html.escape(message)}</p>\n"


def merge_junit(documents: Mapping[str, str]) -> str:
    """One suite per audit. A case's class is its audit, so no two cases have the same name."""
    merged = ElementTree.Element("testsuites", name="assay")
    for title, document in documents.items():
        for suite in ElementTree.fromstring(document).iter("testsuite"):
            suite.set("name", title)
            for case in suite.iter("testcase"):
                case.set("classname", f"assay.{title}")
            merged.append(suite)
    for count in COUNTS:
        merged.set(count, str(sum(int(suite.get(count, 0)) for suite in merged)))
    ElementTree.indent(merged)
    return ElementTree.tostring(merged, encoding="unicode", xml_declaration=True) + "\n"


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is, even in a table: no link, mention, emphasis or tag."""
    return re.sub(r"[\\`*_\[\]<>|&~#@$:!]", lambda match: f"&#{ord(match[0])};", printable(text))
