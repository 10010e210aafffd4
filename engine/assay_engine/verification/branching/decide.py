"""Branch and bound on a fixed set of cases, until each is decided or time runs out."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor

from assay_engine.attack.region import Region
from assay_engine.models.network.graph import Network
from assay_engine.verification.branching.brancher import Brancher
from assay_engine.verification.branching.schedule import Schedule
from assay_engine.verification.branching.search import Candidates, Cases
from assay_engine.verification.lipschitz.global_bound import layer_norms


def decide(
    network: Network,
    region: Region,
    cases: Cases,
    confirm: Callable[[Candidates], Tensor],
    deadline: float,
    device: str = "cpu",
    tick: Callable[[], None] = lambda: None,
) -> Tensor:
    """Which cases are proved. `network` is float64 and `can_lower`; one with no bound raises `NoBoundError`.

    `confirm` says which candidates are real, and their cases end. `tick` is called after every step.
    """
    # Only L2 uses the layers' norms, so L∞ takes the rough ones.
    norms = layer_norms(network, math.inf if region.norm == "l2" else 0.0)
    schedule = Schedule(
        Brancher(network, norms, region, device),
        cases.take,
        lambda case, delta: confirm(Candidates(case, delta)),
    )
    proved = torch.zeros(len(cases.x), dtype=torch.bool)
    schedule.add(torch.arange(len(proved)))
    while schedule.tasks and time.monotonic() < deadline:
        proved[schedule.run_round(deadline, tick).proved] = True
    return proved
