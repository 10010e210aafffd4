from collections.abc import Mapping
from typing import Any

from assay.schemas.fairness import FairnessRequest, FairnessResult
from assay.schemas.report import Report
from assay_engine.fairness.job import run_fairness
from assay_engine.job import Context, InputFile, Outcome


def handle(
    request: dict[str, Any], inputs: Mapping[str, InputFile], context: Context
) -> Outcome[FairnessResult]:
    options = FairnessRequest.model_validate(request)
    earlier = inputs.get("baseline")
    baseline = (
        Report[FairnessResult].model_validate_json(earlier.path.read_bytes()).result if earlier else None
    )
    return run_fairness(inputs["dataset"], options, context, model=inputs.get("model"), baseline=baseline)
