"""What every way of branching takes and gives."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor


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
    def nbytes(self) -> int:
        """The memory that it holds between steps."""
