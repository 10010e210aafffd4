"""The stages of the attack, and which examples each is for.

A few steps go to every example, and each later stage only to those with a small enough share of their margin
left. Those thresholds rise when the counterexamples show that they are too low for this network.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class AttackStage:
    rivals: int
    """How many of the nearest classes get a search each; 0 for one search towards them all."""
    steps: int
    first_step: float | None
    """In units of eps; None for a search without gradients."""
    threshold: float = math.inf
    """It is for the examples with less than this share of their clean margin left."""
    smoothed: bool = False
    """Whether its first steps follow the smoothed gradient."""


# Set on benchmarks/attack.py, to match PGD-40 in the fewest steps.
PLAIN_STAGES = (
    AttackStage(0, 4, 1.5),
    AttackStage(9, 1, 2.0, 0.45),
    AttackStage(3, 4, 1.5, 0.25),
    AttackStage(1, 22, 1.0, 0.1),
)
SMOOTHED_STAGES = (AttackStage(0, 10, 1.5, 0, smoothed=True), AttackStage(9, 8, 1.5, 0, smoothed=True))
STAGES = (*PLAIN_STAGES, *SMOOTHED_STAGES, AttackStage(0, 200, None), AttackStage(0, 2000, None, 0.9))
FIRST_SMOOTHED = len(PLAIN_STAGES)
FIRST_RANDOM = FIRST_SMOOTHED + len(SMOOTHED_STAGES)
# A threshold rises to this multiple of the most margin that was left in an example that then broke.
THRESHOLD_GROWTH = 1.5
# A margin is flat if this share of it is left where a counterexample is near. It then predicts little.
FLAT = 0.7
# A network's margins are flat once this share of its counterexamples, and this many, show it.
FLAT_SHARE, FLAT_COUNT = 0.05, 3
# After this many counterexamples with no flat margin, the control sample is spared the smoothed stage. In
# benchmarks/attack.py a network has either none at all, or about one in ten.
NOT_FLAT_COUNT = 64


class Thresholds:
    def __init__(self) -> None:
        self.values = torch.tensor([stage.threshold for stage in STAGES], dtype=torch.float64)
        self.broken = self.flat = 0

    @property
    def last_control_stage(self) -> int:
        return FIRST_SMOOTHED if self.flat or self.broken < NOT_FLAT_COUNT else FIRST_SMOOTHED - 1

    def learn_from_stages(self, left: Tensor) -> None:
        """`left` (examples, stages) is the share of the margin left before stage 1, 2 and so on, up to the
        gradient stage that broke these examples."""
        most = left.amax(0)
        self.values[1 : len(most) + 1].clamp_(min=THRESHOLD_GROWTH * most)
        if most.max() > FLAT:
            self._stop_skipping()
        # The last smoothed stage costs more than all others, so the first must show that smoothing is needed.
        if len(most) >= FIRST_SMOOTHED and most[FIRST_SMOOTHED - 1] > FLAT:
            self.values[FIRST_SMOOTHED:FIRST_RANDOM] = math.inf

    def learn_from_shortening(self, left: Tensor) -> None:
        """`left` is the share of the margin left, on the way to each counterexample, at the point where a
        linear margin would reach 0."""
        self.broken, self.flat = self.broken + len(left), self.flat + int((left > FLAT).sum())
        if self.flat >= max(FLAT_SHARE * self.broken, FLAT_COUNT):
            self._stop_skipping()

    def _stop_skipping(self) -> None:
        self.values[: FIRST_SMOOTHED + 1] = math.inf
