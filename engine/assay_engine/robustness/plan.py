"""One plan for the whole curve.

Each example has a radius within which it is proved and a distance at which it is broken, which settle every
eps below and above them. Proofs and attacks take turns, cheapest first over all examples, and each works
only on the gap that the other has left.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from assay.schemas.robustness import RobustnessOptions
from assay_engine.attack.counterexamples import Counterexamples
from assay_engine.attack.margins import Margins
from assay_engine.attack.search import Search
from assay_engine.attack.staged import Attack
from assay_engine.certify.certifier import Certifier
from assay_engine.certify.region import Region
from assay_engine.certify.stage import OutOfTimeError, Stage, check_deadline
from assay_engine.errors import SoundnessError
from assay_engine.job import Context
from assay_engine.networks.graph import Network
from assay_engine.networks.rounding import Rounding
from assay_engine.robustness.matching import Matched

BLOCK_ELEMENTS = 2**24
BLOCK_ROWS = {"cpu": 2_000, "cuda": 20_000}
# The activations, and at most the examples, on which the graph is compared with onnxruntime in float64.
COMPARED_ELEMENTS, COMPARED_ROWS = 2**20, 256
# A proof needs the largest difference, but an attack only the median.
ROWS_FOR_A_MEDIAN = 32
# Whole numbers are exact even in float16, but changed ones are not: the sample is moved by up to this share.
JITTER = 2**-9
# A proof keeps this many times the largest difference seen there: both logits of a gap may err, and by more
# than in the sample. A counterexample needs less, as onnxruntime has the last word on it.
PROOF_SLACK, ATTACK_SLACK = 8, 2
# While there are proofs to come, an attack may use this share of the time that is left.
ATTACK_SHARE = 1 / 3
SELF_CHECKS, SELF_CHECK_SECONDS = 16, 30
# A network that ignores its input is proved out to the largest float, where no search can be run.
LARGEST_CHALLENGE = 1e12


@dataclass
class Findings:
    predicted: Tensor
    """The uploaded file's class for each clean example; -1 where it gives NaN."""
    counterexamples: Counterexamples
    radii: dict[str, Tensor] = field(default_factory=dict)
    """After each method in turn, how far each example is proved."""
    lipschitz_bound: float | None = None
    obstacle: str | None = None
    """Why the network has no certificates."""
    limitation: str | None = None
    """Why it has only the global one."""
    slack: float = 0.0
    timed_out: bool = False
    self_checked: int = 0

    @property
    def correct(self) -> Tensor:
        return self.predicted == self.counterexamples.y

    @property
    def radius(self) -> Tensor:
        return next(reversed(self.radii.values()), torch.zeros_like(self.counterexamples.distance))


class Plan:
    def __init__(
        self, matched: Matched, network: Network, region: Region, options: RobustnessOptions, context: Context
    ) -> None:
        self.matched, self.network, self.options, self.context = matched, network, options, context
        self.curve = [eps for eps in options.radii if eps > 0]
        self.margins = Margins.of(network, torch.device(context.device))
        self.block = max(
            1, min(BLOCK_ROWS[self.margins.device.type], BLOCK_ELEMENTS // network.nodes[0].size)
        )
        self.y = torch.tensor(matched.examples.y)
        self.rounding = self._rounding()
        predicted, clean = self._classify()
        found = Counterexamples(self.y, region, lambda x: torch.from_numpy(matched.judge(x.numpy())[0]))
        found.distance[predicted != self.y] = 0
        self.findings = Findings(predicted, found, slack=PROOF_SLACK * self.rounding.largest)
        self.attack = Attack(self._inputs, clean, self.curve, found, context.seed)
        self.started = self.deadline = time.monotonic()
        self.done = 0.1

    def run(self) -> Findings:
        stages = self._stages()
        # Bounding a large network cannot be cut short, and must not leave the examples no time.
        self.started = time.monotonic()
        self.deadline = self.started + self.options.budget
        attack = self.attack.probe if self.options.only == "certify" else self.attack.run
        for stage in stages[:1]:
            self._prove(stage, 0.15)
        # The whole attack costs less than one local proof, and every break spares a proof that would fail.
        attacked = self._attack(attack, ATTACK_SHARE if stages[1:] else 1, 0.35)
        for number, stage in enumerate(stages[1:], 1):
            self._prove(stage, 0.35 + 0.6 * number / len(stages[1:]))
        if not attacked and self.options.only != "certify":
            self.findings.timed_out |= not self._attack(attack, 1, 0.95)
        self._self_check()
        if self.options.only == "certify":
            # The probe only spared the proofs work: its few steps would pass for an attack's result.
            self.findings.counterexamples.forget(self.findings.correct)
        return self.findings

    def _inputs(self, index: Tensor) -> Tensor:
        return torch.from_numpy(self.matched.examples.floats(index.numpy())).reshape(len(index), -1)

    def _rounding(self) -> Rounding:
        """How far the file's logits are from the exact ones, near examples from all through the data."""
        most = ROWS_FOR_A_MEDIAN if self.options.only == "attack" else COMPARED_ROWS
        count = min(max(COMPARED_ELEMENTS // sum(node.size for node in self.network.nodes), 2), most)
        x = self._inputs(torch.from_numpy(np.unique(np.linspace(0, len(self.y) - 1, count).astype(int))))
        x = x * torch.from_numpy(np.random.default_rng(0).uniform(1 - JITTER, 1, x.shape)).to(x)
        return self.matched.model.discrepancy(
            self.network(x.double()).numpy(), self.matched.judge(x.numpy())[1]
        )

    def _classify(self) -> tuple[Tensor, Tensor]:
        predicted, gaps = [], []
        for index in torch.arange(len(self.y)).split(self.block):
            self.context.progress(0.1 * int(index[0]) / len(self.y), "Classifying the clean examples")
            x, device = self._inputs(index), self.margins.device
            predicted.append(torch.from_numpy(self.matched.judge(x.numpy())[0]))
            gaps.append(self.margins.gaps(x.to(device), self.y[index].to(device)).cpu())
        return torch.cat(predicted), torch.cat(gaps)

    def _stages(self) -> tuple[Stage, ...]:
        if self.options.only == "attack":
            return ()
        self._report("Bounding the network")
        findings = self.findings
        margins = self.attack.margin[findings.correct]
        certifier = Certifier(
            self.network,
            findings.counterexamples.region,
            self.context.device,
            findings.slack,
            steepest=float(margins.max()) / self.curve[0] if self.curve and len(margins) else math.inf,
        )
        findings.lipschitz_bound, findings.obstacle = certifier.lipschitz_bound, certifier.obstacle
        findings.limitation = certifier.limitation
        return certifier.stages

    def _prove(self, stage: Stage, done: float) -> None:
        """The first method gives every correct example a radius; the others go where an eps is open."""
        findings, distance = self.findings, self.findings.counterexamples.distance
        radius, start = findings.radius.clone(), self.done
        waiting = (self.attack.undecided() if findings.radii else findings.correct).nonzero()[:, 0]
        for first in range(0, len(waiting), self.block):
            index = waiting[first : first + self.block]
            self.done = start + (done - start) * first / len(waiting)
            self._report(f"Proving ({stage.method})")
            proof = stage.prove(
                self._inputs(index), self.y[index], self.curve, radius[index], distance[index], self.deadline
            )
            # Only the first method's radii reach the very edge of a gap, where its rounding counts.
            radius[index] = proof.radius * (1 if findings.radii else 1 - PROOF_SLACK * self.rounding.share)
            if not proof.finished:
                findings.timed_out = True
                break
        findings.radii[stage.method] = self.attack.proved = radius
        self.done = done

    def _attack(self, attack: Callable[[Search], None], share: float, done: float) -> bool:
        """Whether it finished within its share of the time left."""
        now = time.monotonic()
        finished = self._search(attack, now + share * (self.deadline - now), "Attacking")
        self.done = max(self.done, done)
        return finished

    def _search(self, work: Callable[[Search], None], deadline: float, message: str) -> bool:
        def tick() -> None:
            self._report(message)
            check_deadline(deadline)

        try:
            work(Search(self.margins, ATTACK_SLACK * self.rounding.usual, tick))
        except OutOfTimeError:
            return False
        return True

    def _report(self, message: str) -> None:
        spent = (time.monotonic() - self.started) / self.options.budget
        self.context.progress(min(max(self.done, spent), 0.99), message)

    def _self_check(self) -> None:
        """Attack the certificates that claim the most radius for their margin, at the very radius claimed."""
        findings, radius = self.findings, self.findings.radius
        claim = (radius / self.attack.margin.clamp(min=1e-30)).nan_to_num(math.inf)
        index = claim.argsort(descending=True)[: min(SELF_CHECKS, int((radius > 0).sum()))]
        if len(index) and self._search(
            lambda search: self.attack.challenge(search, index, radius[index].clamp(max=LARGEST_CHALLENGE)),
            max(self.deadline, time.monotonic() + SELF_CHECK_SECONDS),
            "Checking the narrowest certificates",
        ):
            findings.self_checked = len(index)
        distance = findings.counterexamples.distance
        for example in ((radius > 0) & (distance <= radius)).nonzero()[:1, 0].tolist():
            raise SoundnessError(
                f"Example {example} was certified within {radius[example]:.6g}, but a change of "
                f"{distance[example]:.6g} breaks it. That is a fault in Assay, so no report was written. "
                "Please report it with this model; --only attack still works."
            )
