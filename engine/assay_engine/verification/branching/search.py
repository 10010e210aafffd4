"""What every way of branching takes and gives."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from assay_engine.verification.program.program import Program

CPU_COLUMNS, GPU_COLUMNS = 128, 2**15


@dataclass(frozen=True, eq=False)
class Cases:
    """Inputs, each with a ball in which all of its goals are to be proved. Everything is float64 or int64.

    A goal is weights·logits + offset > 0. Whatever gap a proof must keep is already in its offset.
    """

    x: Tensor
    """(cases, inputs), flat and in the network's order."""
    eps: Tensor
    """(cases,)."""
    owner: Tensor
    """(goals,), ascending: the case of each goal."""
    weights: Tensor
    """(goals, classes)."""
    offsets: Tensor
    """(goals,)."""

    def take(self, cases: Tensor) -> "Cases":
        """`cases` ascend."""
        goals = torch.isin(self.owner, cases)
        owner = torch.searchsorted(cases, self.owner[goals])
        return Cases(self.x[cases], self.eps[cases], owner, self.weights[goals], self.offsets[goals])


@dataclass(frozen=True, eq=False)
class Candidates:
    """Changes at which the network seems to miss a goal, at most one a case. Nothing has confirmed them."""

    case: Tensor
    delta: Tensor
    """(candidates, inputs), in the network's order, and in the ball but for rounding."""


class Search(Protocol):
    """Branch and bound on several cases at once. The tensors that it gives are on the CPU."""

    def step(self) -> Candidates:
        """Bound one batch of domains, shared evenly among the open cases, and split those that stay open."""

    def drop(self, cases: Tensor) -> None:
        """Stop work on these cases. They are never `proved` afterwards."""

    @property
    def open(self) -> Tensor:
        """(cases,): which have work left. One that is neither open nor proved was dropped or given up."""

    @property
    def proved(self) -> Tensor:
        """(cases,): which have had every leaf confirmed in float64."""

    @property
    def progress(self) -> Tensor:
        """(cases,): the share of the tree that is closed, where a leaf at depth d counts 2⁻ᵈ."""

    @property
    def work(self) -> float:
        """So far, in `nominal_seconds`."""

    @property
    def nbytes(self) -> int:
        """The memory that it holds between steps."""


def batch_columns(program: Program) -> int:
    """Domains in a batch: enough to hide the cost of starting each operation, within a bound on memory."""
    if program.device.type != "cpu":
        return min(GPU_COLUMNS, 2**26 // program.neurons)
    start = nominal_seconds(program, 1, 0)
    hides_start = int(3 * start / (nominal_seconds(program, 1, 1) - start))
    return max(4, min(max(CPU_COLUMNS, hides_start), 1024, 2**20 // program.neurons))


def nominal_seconds(program: Program, passes: int, columns: int, extra_neurons: int = 0) -> float:
    """What so many backward and forward passes take on a typical core or GPU.

    Work is shared out and stopped by this count, and not by the clock, so that a seeded job repeats exactly.
    """
    column = 7e-11 * program.products + 5e-9 * (program.neurons + extra_neurons)
    return passes * (
        1.5e-4 * len(program.blocks) + columns * column / (1 if program.device.type == "cpu" else 150)
    )
