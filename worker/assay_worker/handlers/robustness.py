from collections.abc import Mapping
from typing import Any

from assay.schemas.robustness import RobustnessRequest, RobustnessResult
from assay_engine.job import Context, InputFile, Outcome
from assay_engine.robustness.job import run_robustness


def handle(
    request: dict[str, Any], inputs: Mapping[str, InputFile], context: Context
) -> Outcome[RobustnessResult]:
    options = RobustnessRequest.model_validate(request)
    return run_robustness(inputs["model"], inputs["dataset"], options, context)
