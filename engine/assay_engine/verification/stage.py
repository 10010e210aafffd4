"""What every method of proof takes and gives."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

SLACK = 1e-9
"""A proved logit gap must exceed this share of the magnitudes that went into it."""


@dataclass(frozen=True)
class Proof:
    radius: Tensor
    """(examples,), float64, on the CPU. Certified at every eps up to and including it; 0 proves nothing."""
    finished: bool = True
    """False if the deadline cut the work short."""


class Stage(Protocol):
    @property
    def method(self) -> str:
        """What the report calls it."""

    def prove(
        self, x: Tensor, y: Tensor, curve: Sequence[float], proved: Tensor, ceiling: Tensor, deadline: float
    ) -> Proof:
        """Raise each example's radius above `proved`, trying no eps of `curve` at or above its `ceiling`.

        `curve` ascends, and `deadline` is on the clock of `time.monotonic`.
        """


def batch_elements(device: torch.device) -> int:
    """Elements in a working tensor: what stays in a CPU's cache, or keeps a GPU busy."""
    return 2**25 if device.type == "cuda" else 2**18


class OutOfTimeError(Exception):
    """Unwinds a stage's work at its deadline. It never leaves `prove`."""


def check_deadline(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfTimeError
