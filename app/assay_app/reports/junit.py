"""JUnit XML: one case for each check."""

from xml.etree import ElementTree

from assay.schemas.kinds import AnyReport
from assay.text import printable
from assay_app.reports.document import Document
from assay_app.reports.text import to_text

# Not `skipped`: CI systems show that as green, and an inconclusive gate has not passed.
_ELEMENTS = {"fail": "failure", "inconclusive": "error"}


def to_junit(report: AnyReport, document: Document) -> str:
    verdicts = [check.verdict for check in report.checks]
    totals = {
        "tests": str(max(1, len(verdicts))),
        "failures": str(verdicts.count("fail")),
        "errors": str(verdicts.count("inconclusive")),
        "skipped": str(int(not verdicts)),
        "time": f"{report.seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", totals, name="assay")
    suite = ElementTree.SubElement(
        root, "testsuite", totals, name=printable(f"{document.title}: {document.subject}")
    )
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in {"job_id": report.job_id, "seed": str(report.seed)}.items():
        ElementTree.SubElement(properties, "property", name=name, value=value)
    names: set[str] = set()

    def add_case(name: str, element: str | None, message: str) -> None:
        unique, copy = printable(name), 1
        while unique in names:
            unique = f"{printable(name)} ({(copy := copy + 1)})"
        names.add(unique)
        time = f"{report.seconds / max(1, len(verdicts)):.3f}"
        case = ElementTree.SubElement(
            suite, "testcase", classname=f"assay.{report.kind}", name=unique, time=time
        )
        attributes = {"message": printable(message)} if element else {}
        ElementTree.SubElement(case, element or "system-out", attributes).text = printable(message)

    for check in report.checks:
        prefix = "Inconclusive: " if check.verdict == "inconclusive" else ""
        add_case(check.name, _ELEMENTS.get(check.verdict), prefix + check.detail)
    if not report.checks:
        # Several CI systems take a file with no case for a broken one.
        add_case("no gate set", "skipped", report.headline)
    ElementTree.SubElement(suite, "system-out").text = to_text(document)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
