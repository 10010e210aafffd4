"""Chooses how to branch on a network, and opens searches on it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch

from assay_engine.attack.region import Region
from assay_engine.models.network.graph import Network
from assay_engine.models.network.layers import MaxPool
from assay_engine.verification.bounds.boxes import Boxes, Intervals
from assay_engine.verification.bounds.ellipsoids import Gain, gains
from assay_engine.verification.bounds.hidden_bounds import HiddenBounds
from assay_engine.verification.branching.input_search import InputSearch
from assay_engine.verification.branching.neuron_search import NeuronSearch
from assay_engine.verification.branching.search import (
    CPU_COLUMNS,
    Cases,
    Search,
    batch_columns,
    nominal_seconds,
)
from assay_engine.verification.program.lowering import lower
from assay_engine.verification.program.program import Program

FEW_INPUTS = 12
"""Up to this many free inputs, halving them beats splitting neurons (`benchmarks.branching --inputs`)."""

MOST_NEURONS = 2**17
"""Past this, a CPU's batch holds under 8 domains, and tightening one takes many seconds."""

DOMAINS_A_CASE = 32
"""Cases share a batch where it has room for this many domains of each."""


def can_branch(network: Network) -> bool:
    """For a network that `can_lower`."""
    pooled = (
        node.size * math.prod(node.layer.kernel) for node in network.nodes if isinstance(node.layer, MaxPool)
    )
    return sum(node.size for node in network.nodes) // 2 + 2 * sum(pooled) <= MOST_NEURONS


class Brancher:
    """`network` is float64 and can be lowered, and `norms` bound its layers."""

    def __init__(self, network: Network, norms: Sequence[float], region: Region, device: str = "cpu") -> None:
        self.network, self.norms, self.region, self.device = network, norms, region, torch.device(device)
        low, high = (torch.as_tensor(end).expand(network.nodes[0].size) for end in (region.low, region.high))
        free = low < high if region.frozen is None else (low < high) & ~region.frozen
        self.on_inputs = int(free.sum()) <= FEW_INPUTS

    @cached_property
    def program(self) -> Program:
        return self._lowered.to(torch.float64, self.device)

    @property
    def group(self) -> int:
        """How many cases to search at once. A lone case gains from dropping its dead neurons."""
        columns = batch_columns(self.program)
        return max(1, columns // DOMAINS_A_CASE) if columns > 2 * CPU_COLUMNS or self.on_inputs else 1

    @property
    def first_slice(self) -> float:
        """The nominal seconds in which an easy case is decided."""
        return nominal_seconds(self.program, 300, batch_columns(self.program) // 4)

    def open(self, cases: Cases, deadline: float = math.inf) -> Search:
        """It and its search raise `OutOfTimeError` at the deadline."""
        if self.on_inputs:
            return InputSearch(self.program, self.region, cases)
        x, eps = cases.x.to(self.device), cases.eps.to(self.device)
        boxes = Boxes.around(self.program, self.region, x, eps, self._gains)
        self._hidden_bounds(boxes, iter(Intervals(self.program, boxes, None)), deadline)
        return NeuronSearch(self.program, boxes, cases, deadline)

    @cached_property
    def _lowered(self) -> Program:
        return lower(self.network, self.norms, pools_in_pairs=True)

    @cached_property
    def _hidden_bounds(self) -> HiddenBounds:
        return HiddenBounds(self.program, self.region, gives_up=False)

    @cached_property
    def _gains(self) -> list[Gain] | None:
        if self.region.norm == "linf":
            return None
        found, _ = gains(self._lowered)
        return [
            replace(gain, axes=gain.axes.to(self.device), reach=gain.reach.to(self.device)) for gain in found
        ]
