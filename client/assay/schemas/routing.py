"""Which handler runs a request, and on which queue."""

from collections.abc import Mapping
from typing import Any, Literal

Queue = Literal["networks", "tables"]

QUEUE_OF: dict[str, Queue] = {
    "robustness": "networks",
    "aol": "networks",
    "adversarial": "networks",
    "sources": "tables",
    "fairness": "tables",
    "fair": "tables",
}
"""By handler. Apart, so that a fairness gate never waits behind a training run."""


def handler_of(request: Mapping[str, Any]) -> str:
    return str(request["method" if request["kind"] == "train" else "kind"])
