"""Plain projected gradient descent, as adversarial training uses it (Madry et al., ICLR 2018)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from assay_engine.attack.ball import Ball
from assay_engine.attack.region import Region


def pgd(
    model: Callable[[Tensor], Tensor], x: Tensor, y: Tensor, region: Region, *, eps: float, steps: int
) -> Tensor:
    """Inputs within eps of `x` and in `region` that raise the cross-entropy of `model`'s logits.

    It starts at a random point and takes steps of 2.5·eps / steps, leaving the weights' gradients alone.
    """
    if eps == 0 or steps == 0:
        return x
    flat = x.detach().flatten(1)
    ball = Ball.within(region.norm, flat.new_full((len(x), 1), eps), *region.room(flat))
    delta = ball.draw()
    for _ in range(steps):
        with torch.enable_grad():
            point = (flat + delta).requires_grad_()
            loss = F.cross_entropy(model(point.view(x.shape)), y, reduction="sum")
            (gradient,) = torch.autograd.grad(loss, point)
        delta = ball.step(delta, gradient, 2.5 / steps)
    return (flat + delta).view(x.shape)
