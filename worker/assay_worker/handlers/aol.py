from collections.abc import Mapping
from typing import Any

from assay.schemas.training import AolRequest, TrainingResult
from assay_engine.job import Context, InputFile, Outcome
from assay_engine.training.job import run_aol


def handle(
    request: dict[str, Any], inputs: Mapping[str, InputFile], context: Context
) -> Outcome[TrainingResult]:
    options = AolRequest.model_validate(request)
    return run_aol(inputs["dataset"], options, context, test=inputs.get("test"))
