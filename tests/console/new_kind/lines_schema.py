from typing import Literal

from assay.schemas.base import Id, JobOptions, Record


class LinesRequest(JobOptions):
    kind: Literal["lines"] = "lines"
    dataset_id: Id
    at_least: int = 0


class LinesResult(Record):
    lines: int
