"""One JSON object a line on stderr, for `serve` and `worker`."""

import logging
from collections.abc import MutableMapping
from typing import Any

import structlog

from assay_store.errors import stack_of


def _without_message(
    logger: object, method: str, event: MutableMapping[str, Any]
) -> MutableMapping[str, Any]:
    if info := event.pop("exc_info", None):
        *event["stack"], event["error"] = stack_of(info[1])
    return event


def configure_logs() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.stdlib.add_log_level,
                structlog.stdlib.add_logger_name,
                structlog.stdlib.ExtraAdder(["request_id", "job_id", "project_id", "details"]),
                _without_message,
            ],
            processor=structlog.processors.JSONRenderer(),
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("assay").setLevel(logging.INFO)
    logging.captureWarnings(True)
