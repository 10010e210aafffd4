"""The margin certificate: a logit margin divided by its global Lipschitz bound."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from assay_engine.attack.region import Region
from assay_engine.models.network.graph import Network
from assay_engine.models.network.layers import Dense
from assay_engine.verification.lipschitz.norms import ROUND_UP, SMALLEST_BOUND
from assay_engine.verification.stage import SLACK, Proof, batch_elements


def head_gram(network: Network, bounds: Sequence[float]) -> Tensor:
    """G such that c·logits is √(cᵀGc)-Lipschitz: L_body²·WWᵀ for a dense head, else L²·I."""
    head = network.nodes[-1]
    if isinstance(head.layer, Dense):
        rows = head.layer.weight * bounds[head.inputs[0]]
    else:
        rows = torch.eye(network.classes, dtype=torch.float64) * bounds[-1]
    return rows @ rows.T


def pair_rates(gram: Tensor, y: Tensor) -> Tensor:
    """√(cᵀGc) (examples, classes) for c = e_y − e_k, and in the label's own place for c = e_y."""
    gram, own = gram.expand(len(y), -1, -1), y[:, None]
    squares = gram.diagonal(dim1=1, dim2=2)
    label = squares.gather(1, own)
    # The difference of Gram entries cancels, so its rounding is relative to their sum.
    pairs = (label + squares) * ROUND_UP - 2 * gram[torch.arange(len(y)), y]
    return pairs.scatter(1, own, label * ROUND_UP).sqrt().clamp(min=SMALLEST_BOUND)


@dataclass(frozen=True, eq=False)
class MarginStage:
    """Certifies x up to min over rivals k of (z_y − z_k) / L_yk, with L_yk² = G_yy + G_kk − 2·G_yk.

    Under a final ReLU the constant 0 counts as one more class.
    """

    network: Network
    region: Region
    grams: Tensor
    """(bounds, classes, classes): each pair takes the best."""
    slack: float
    method: str = "lipschitz"

    def prove(
        self, x: Tensor, y: Tensor, curve: Sequence[float], proved: Tensor, ceiling: Tensor, deadline: float
    ) -> Proof:
        radius = proved.to("cpu", torch.float64, copy=True)
        batch = max(1, 2 * batch_elements(self.grams.device) // max(node.size for node in self.network.nodes))
        for start in range(0, len(x), batch):
            if time.monotonic() > deadline:
                return Proof(radius, finished=False)
            part = slice(start, start + batch)
            found = self._radius(x[part].to(self.grams), y[part].to(self.grams.device))
            radius[part] = torch.maximum(radius[part], found.cpu())
        return Proof(radius)

    def _radius(self, x: Tensor, y: Tensor) -> Tensor:
        logits, own = self.network(x), y[:, None]
        rates = reduce(torch.fmin, (pair_rates(gram, y) for gram in self.grams))
        slack = self.slack + SLACK * logits.abs().amax(1, keepdim=True)
        leeway = self.network.leeway_of(y)
        gaps = logits.gather(1, own) - logits.scatter(1, own, 0) + leeway - slack
        radii = torch.where(gaps > 0, gaps / rates, 0)
        radii = radii.masked_fill(leeway.isinf(), torch.inf).amin(1)
        radii = radii / self.region.l2_radius(self.network.nodes[0].size)
        return (radii * (1 - SLACK)).nan_to_num(nan=0.0, posinf=torch.finfo(torch.float32).max)
