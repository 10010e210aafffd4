from collections.abc import Mapping
from typing import Any

from assay.schemas.fair_training import FairRequest, FairResult
from assay_engine.job import Context, InputFile, Outcome
from assay_engine.training.fair.job import run_fair


def handle(request: dict[str, Any], inputs: Mapping[str, InputFile], context: Context) -> Outcome[FairResult]:
    options = FairRequest.model_validate(request)
    return run_fair(inputs["dataset"], options, context, test=inputs.get("test"))
