"""Every kind of job, in one place: its request and its report."""

from typing import Annotated, Literal

from pydantic import Field

from assay.schemas.fair_training import FairRequest, FairResult
from assay.schemas.fairness import FairnessRequest, FairnessResult
from assay.schemas.report import Report
from assay.schemas.robustness import RobustnessRequest, RobustnessResult
from assay.schemas.sources import SourcesRequest, SourcesResult
from assay.schemas.training import AdversarialRequest, AolRequest, TrainingResult

TrainRequest = Annotated[AolRequest | AdversarialRequest | FairRequest, Field(discriminator="method")]
JobRequest = Annotated[
    RobustnessRequest | SourcesRequest | FairnessRequest | TrainRequest, Field(discriminator="kind")
]


class RobustnessReport(Report[RobustnessResult]):
    kind: Literal["robustness"]


class SourcesReport(Report[SourcesResult]):
    kind: Literal["sources"]


class FairnessReport(Report[FairnessResult]):
    kind: Literal["fairness"]


class TrainReport(Report[Annotated[TrainingResult | FairResult, Field(discriminator="method")]]):
    kind: Literal["train"]


AnyReport = Annotated[
    RobustnessReport | SourcesReport | FairnessReport | TrainReport, Field(discriminator="kind")
]
