from collections.abc import Mapping
from typing import Any

from assay.schemas.sources import SourcesRequest, SourcesResult
from assay_engine.job import Context, InputFile, Outcome
from assay_engine.sources.job import run_sources


def handle(
    request: dict[str, Any], inputs: Mapping[str, InputFile], context: Context
) -> Outcome[SourcesResult]:
    options = SourcesRequest.model_validate(request)
    return run_sources(inputs["dataset"], options, context)
