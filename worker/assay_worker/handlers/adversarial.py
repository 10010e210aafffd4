from collections.abc import Mapping
from typing import Any

from assay.schemas.training import AdversarialRequest, TrainingResult
from assay_engine.job import Context, InputFile, Outcome
from assay_engine.training.job import run_adversarial


def handle(
    request: dict[str, Any], inputs: Mapping[str, InputFile], context: Context
) -> Outcome[TrainingResult]:
    options = AdversarialRequest.model_validate(request)
    return run_adversarial(
        inputs["dataset"], options, context, test=inputs.get("test"), model=inputs.get("model")
    )
