"""The search for a violation: random points in the boxes, then projected gradient descent from the best."""

import time

import torch
from torch import Tensor

from assay_engine.data.vnnlib.reading import Property
from assay_engine.properties.counterexamples import Confirmer
from assay_engine.verification.stage import batch_elements

STEPS = 40
FIRST_STEP, LAST_STEP = 0.25, 0.002
"""As shares of each input's range."""
TRIES = 64
"""Random points for each start of a descent."""
FEW_INPUTS = 32
"""With more free inputs than this, one random point is as good as another."""
CONFIRMED = 8
"""The best rows of a round that onnxruntime is asked about."""


class Attack:
    """Each row of a round aims at one disjunct, and the rounds take the disjuncts in turn."""

    def __init__(self, unsafe: Property, confirmer: Confirmer, device: str, seed: int) -> None:
        model, self.boxes = confirmer.model, confirmer.boxes
        self.unsafe, self.confirmer, self.device = unsafe, confirmer, device
        self.dtype = torch.float64 if model.precision == "float64" else torch.float32
        self.network = model.network.to(self.dtype, device)
        self.generator = torch.Generator().manual_seed(seed)
        longest = max(len(disjunct.conditions) for disjunct in unsafe.disjuncts)
        size = sum(node.size for node in model.network.nodes) + longest * unsafe.outputs
        self.rows = max(16, batch_elements(torch.device(device)) // 2 // max(size, 512))
        few = (self.boxes.last > self.boxes.first).sum(1).max() <= FEW_INPUTS
        self.tries = TRIES if few else 1
        self.started = 0

    @property
    def passes(self) -> int:
        """How often every disjunct has been aimed at."""
        return self.started // max(self.rows, len(self.unsafe.disjuncts))

    def run(self, passes: int, deadline: float) -> None:
        """Until there have been so many passes in all, or a violation is confirmed."""
        while self.passes < passes and not self.confirmer.found and time.monotonic() < deadline:
            self.round(deadline)

    def round(self, deadline: float) -> None:
        aims = (self.started + torch.arange(self.rows)) % len(self.unsafe.disjuncts)
        self.started += self.rows
        distinct, places = aims.unique(return_inverse=True)
        disjuncts = [self.unsafe.disjuncts[at] for at in distinct.tolist()]
        boxes = torch.tensor([disjunct.box for disjunct in disjuncts])[places]
        longest = torch.arange(max(len(disjunct.conditions) for disjunct in disjuncts))
        rows = [
            torch.from_numpy(it.rows(self.unsafe.outputs))[longest % len(it.conditions)] for it in disjuncts
        ]
        conditions = torch.stack(rows)[places]
        conditions = self._moved(conditions / conditions[..., :-1].abs().amax(2, keepdim=True))
        values, points = self._descend(boxes, conditions, self._start(boxes, conditions, deadline), deadline)
        # The file's rounding may make a violation of a near miss, so the sign is left to onnxruntime.
        for row in values.argsort()[:CONFIRMED].tolist():
            if self.confirmer.violates(int(boxes[row]), points[row]):
                return

    def _moved(self, values: Tensor) -> Tensor:
        return values.to(self.device, self.dtype)

    def _excess(self, conditions: Tensor, x: Tensor) -> Tensor:
        """By how much each row's furthest condition is not met."""
        sums = (conditions[..., :-1] * self.network(x).flatten(1)[:, None]).sum(2) + conditions[..., -1]
        return sums.amax(1)

    def _start(self, boxes: Tensor, conditions: Tensor, deadline: float) -> Tensor:
        best = self._moved(self.boxes.draw(boxes, self.generator))
        least = self._excess(conditions, best).nan_to_num(torch.inf)
        for _ in range(self.tries - 1):
            if time.monotonic() > deadline:
                break
            x = self._moved(self.boxes.draw(boxes, self.generator))
            values = self._excess(conditions, x)
            best, least = x.where((values < least)[:, None], best), least.fmin(values)
        return best

    def _descend(
        self, boxes: Tensor, conditions: Tensor, x: Tensor, deadline: float
    ) -> tuple[Tensor, Tensor]:
        low, high = self._moved(self.boxes.first[boxes]), self._moved(self.boxes.last[boxes])
        best, least, momentum = x, torch.full_like(x[:, 0], torch.inf), torch.zeros_like(x)
        for step in range(STEPS):
            with torch.enable_grad():
                point = x.detach().requires_grad_()
                values = self._excess(conditions, point)
            best, least = x.where((values < least)[:, None], best), least.fmin(values)
            if not values.requires_grad or time.monotonic() > deadline:
                break
            (gradient,) = torch.autograd.grad(values, point, torch.ones_like(values), materialize_grads=True)
            momentum = momentum.lerp(gradient.nan_to_num(0.0), 0.5)
            size = FIRST_STEP * (LAST_STEP / FIRST_STEP) ** (step / STEPS)
            x = x.addcmul(momentum.sign(), high - low, value=-size).clamp(low, high)
        return least, best
