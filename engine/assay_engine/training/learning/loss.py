"""The loss that widens margins, and so certified radii."""

import math

import torch.nn.functional as F
from torch import Tensor, nn


class MarginLoss(nn.Module):
    """t · CE((logits − u·onehot) / t), for an offset u and a temperature t.

    Its gradient is large until the margin is about u. A 1-Lipschitz network is certified to a radius of
    its margin over √2, so the default aims at 1. A smaller offset trades radius for clean accuracy.
    """

    def __init__(self, offset: float = math.sqrt(2), temperature: float = 0.25) -> None:
        super().__init__()
        self.offset = offset
        self.temperature = temperature

    def forward(self, logits: Tensor, labels: Tensor, head: Tensor | None = None) -> Tensor:
        """The mean over logits (batch, classes) and labels (batch,).

        Given the last layer's weight as `head` (classes, width), each margin z_y − z_k is first divided by
        ‖w_y − w_k‖. After a 1-Lipschitz body that is the certified radius itself, which u then aims at.
        """
        own = labels[:, None]
        if head is not None:
            squares, rows = head.square().sum(1), head.index_select(0, labels)
            distances = rows.square().sum(1, keepdim=True) + squares - 2 * rows @ head.T
            logits = (logits - logits.gather(1, own)) * distances.clamp_min(1e-6).scatter(1, own, 1.0).rsqrt()
        handicap = logits.new_zeros(logits.shape).scatter(1, own, self.offset)
        return self.temperature * F.cross_entropy((logits - handicap) / self.temperature, labels)
