"""The order of work: a short attack, branch and bound on each box, and a long attack on what stays open."""

import time

import torch
from torch import Tensor

from assay_engine.attack.region import Region
from assay_engine.data.vnnlib.reading import Disjunct, Property
from assay_engine.job import Context
from assay_engine.models.raw_output import RawModel
from assay_engine.properties.attack import Attack
from assay_engine.properties.boxes import CastBoxes
from assay_engine.properties.counterexamples import Confirmer
from assay_engine.properties.goals import goals_of, searches
from assay_engine.properties.precision import may_overflow, output_gaps
from assay_engine.verification.branching.brancher import can_branch
from assay_engine.verification.branching.decide import decide
from assay_engine.verification.branching.search import Candidates, Cases
from assay_engine.verification.program.lowering import can_lower

FIRST_PASSES, LAST_PASSES = 1, 32
FIRST_SHARE = 0.25
"""The most of the budget that the first attack may take."""


class Plan:
    def __init__(self, model: RawModel, unsafe: Property, deadline: float, context: Context) -> None:
        self.model, self.unsafe, self.context = model, unsafe, context
        self.start, self.deadline = time.monotonic(), deadline
        self.boxes = CastBoxes.of(unsafe, model.signature.dtype)
        self.confirmer = Confirmer(model, unsafe, self.boxes)
        self.attack = Attack(unsafe, self.confirmer, context.device, context.seed)
        self.refuted = 0
        self.gap: float | None = None
        self.obstacle: str | None = None
        """Why more time would give no proof."""

    def run(self) -> None:
        self.context.progress(0, "Attacking")
        self.attack.run(FIRST_PASSES, self.start + FIRST_SHARE * (self.deadline - self.start))
        network = self.model.network
        if network.opaque:
            self.obstacle = (
                f"No bound is known for {', '.join(network.opaque)}, so it could only be attacked."
            )
        elif not (can_lower(network) and can_branch(network)):
            self.obstacle = "The network is too large to bound, so it could only be attacked."
        else:
            for disjuncts in searches(self.unsafe):
                if self.confirmer.found or time.monotonic() > self.deadline:
                    break
                self._refute(disjuncts)
        if self.refuted < len(self.unsafe.disjuncts):
            self._report("Attacking")
            self.attack.run(self.attack.passes + LAST_PASSES, self.deadline)

    def _refute(self, disjuncts: list[Disjunct]) -> None:
        box, precision = disjuncts[0].box, self.model.precision
        if may_overflow(self.model, self.boxes, box):
            self.obstacle = (
                f"The file's {precision} may overflow on these inputs, so no proof would cover it."
            )
            return
        gaps = output_gaps(self.model, self.boxes, box, self.attack.generator)
        if gaps is None:
            self.obstacle = (
                "Read layer by layer, the model differs from onnxruntime by more than rounding explains, so "
                "no proof would cover the file."
            )
            return
        self.gap = max(self.gap or 0.0, float(gaps.max()))
        goals = goals_of(self.model.network, disjuncts, gaps)
        centre, reach = self.boxes.centre_and_reach(box)
        owner = torch.zeros(len(disjuncts), dtype=torch.int64)
        cases = Cases(centre[None], reach.max()[None], owner, goals.weights, goals.offsets)
        region = Region("linf", self.boxes.low[box], self.boxes.high[box])

        def confirm(candidates: Candidates) -> Tensor:
            real = [self.confirmer.violates(box, centre + delta) for delta in candidates.delta]
            return torch.tensor(real, dtype=torch.bool)

        if decide(goals.network, region, cases, confirm, self.deadline, self.context.device, self._tick)[0]:
            self.refuted += len(disjuncts)
        elif not self.confirmer.found and time.monotonic() < self.deadline:
            self.obstacle = (
                f"The search could go no further: an output may come within the rounding of {precision} of "
                "being unsafe."
            )

    def _tick(self) -> None:
        self._report("Branching")

    def _report(self, message: str) -> None:
        self.context.progress(
            (time.monotonic() - self.start) / max(self.deadline - self.start, 1e-9), message
        )
