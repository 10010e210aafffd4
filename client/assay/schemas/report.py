"""The envelope that every kind of report shares."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from assay.kinds import Kind, kind_of
from assay.schemas.base import Check, Record, Verdict
from assay.schemas.resources import JobKind

ResultT = TypeVar("ResultT")


class FileInfo(Record):
    name: str
    size: int
    sha256: str


class Report(Record, Generic[ResultT]):
    format_version: int = 1
    job_id: str
    kind: JobKind
    verdict: Verdict | None
    """The worst of `checks`; null where no gate was set."""
    headline: str
    checks: list[Check]
    notes: list[str]
    seconds: float
    """The engine's own time."""
    result: ResultT
    artefacts: list[FileInfo]
    model_id: str | None = None
    """The model that a training job registered."""
    inputs: dict[str, FileInfo]
    """By role: `model`, `dataset`, `test`, `property` or `baseline`."""
    parameters: dict[str, Any]
    seed: int
    versions: dict[str, str]
    device: str
    created_at: datetime

    @property
    def job_kind(self) -> Kind:
        return kind_of({"kind": self.kind, "method": getattr(self.result, "method", None)})
