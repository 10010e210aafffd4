"""A report as a document: the verdict, the evidence, then method, limits and provenance."""

from datetime import UTC
from typing import Any

from assay.schemas.fair_training import FairResult
from assay.schemas.kinds import AnyReport
from assay.schemas.robustness import format_eps
from assay_app.reports.document import Account, Cell, Document, Facts, Paragraph, Section, Table
from assay_app.reports.kinds.fairness import describe_fairness
from assay_app.reports.kinds.robustness import describe_robustness
from assay_app.reports.kinds.sources import describe_sources
from assay_app.reports.kinds.training import describe_fair_training, describe_training
from assay_app.reports.wording import file_size, shorten

_WORST_FIRST = ("fail", "inconclusive", "pass")


def describe(report: AnyReport) -> Document:
    account = _account(report)
    date = f"{report.created_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return Document(
        title=account.title,
        subject=" on ".join(
            report.inputs[role].name.replace(".onnx.zip", ".onnx")
            for role in ("model", "dataset")
            if role in report.inputs
        ),
        job_id=report.job_id,
        date=date,
        verdict=report.verdict,
        headline=report.headline,
        checks=sorted(report.checks, key=lambda check: _WORST_FIRST.index(check.verdict)),
        notes=report.notes,
        sections=[
            *account.evidence,
            Section("Method", [Paragraph(text) for text in account.method]),
            Section("Limits", [Paragraph(text) for text in account.limits]),
            _provenance(report),
        ],
    )


def _account(report: AnyReport) -> Account:
    if report.kind == "robustness":
        return describe_robustness(report.result)
    if report.kind == "sources":
        return describe_sources(report.result)
    if report.kind == "fairness":
        return describe_fairness(report.result)
    if isinstance(report.result, FairResult):
        return describe_fair_training(report.result, report.model_id)
    return describe_training(report.result, report.model_id)


def _written(name: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_written(name, item) for item in value)
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_written(name, item)}" for key, item in value.items())
    return format_eps(value) if name == "eps" else str(value)


def _provenance(report: AnyReport) -> Section:
    files = [*report.inputs.items(), *(("artefact", file) for file in report.artefacts)]
    rows: list[list[str | Cell]] = [
        [role.capitalize(), Cell(file.name, f"SHA-256 {file.sha256}"), file_size(file.size)]
        for role, file in files
    ]
    parameters = [
        f"{name} = {shorten(_written(name, value), 400)}"
        for name, value in report.parameters.items()
        if value not in (None, [], {}) and name not in ("kind", "seed") and not name.endswith("_id")
    ]
    facts = [
        ("Job", report.job_id),
        ("Parameters", "; ".join(parameters)),
        ("Seed", str(report.seed)),
        ("Run", f"{report.seconds:,.2f} s on {report.device}"),
        ("Versions", ", ".join(f"{name} {version}" for name, version in report.versions.items())),
    ]
    return Section("Provenance", [Table("", ["Role", "File", "Size"], rows, words=(0, 1)), Facts(facts)])
