"""What the attack drives below zero: the right class's logit, less a rival's."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from assay_engine.attack.fast_layers import for_cpu
from assay_engine.models.network.graph import Network
from assay_engine.models.network.layers import Activation, Conv, Layer

# Activations of one pass. On a CPU they then stay in cache; a GPU wants enough to fill it.
PASS_ELEMENTS = {"cpu": 2**22, "cuda": 2**28}
# A network too large for the cache still gains from a few rows at once, as memory allows.
FEW_ROWS, MOST_PASS_ELEMENTS = 4, 2**25
SATURATING = ("sigmoid", "tanh")
# With no rival named, each counts by a softmax at this share of the mean gap, so no scale of logits matters.
TEMPERATURE = 0.15


@dataclass(frozen=True, eq=False)
class _Widened(Layer):
    """A saturating activation with the slope of one twice as wide, which sees past its flat ends."""

    activation: Layer

    def forward(self, *inputs: Tensor) -> Tensor:
        wide = self.activation.forward(inputs[0] / 2) * 2
        return wide + (self.activation.forward(inputs[0].detach()) - wide.detach())


@dataclass(frozen=True, eq=False)
class Margins:
    """A network in the attack's `dtype`, run in passes of bounded memory. Inputs are flat."""

    network: Network
    widened: Network | None
    """The same values with coarse gradients, if it has saturating activations."""
    device: torch.device
    dtype: torch.dtype
    batch: int
    padded: bool
    """Whether passes are filled up to one of a few sizes: each new one costs a convolution a compilation."""

    @classmethod
    def of(cls, network: Network, device: torch.device, dtype: torch.dtype = torch.float32) -> "Margins":
        network = network.to(dtype, device)
        if _saturates(network.nodes[-1].layer) and not network.final_relu:
            # It keeps the classes' order, and only flattens their gradients.
            network = replace(network, nodes=network.nodes[:-1])
        convolves = any(isinstance(node.layer, Conv) for node in network.nodes)
        if device.type == "cpu" and dtype == torch.float32:
            network = for_cpu(network)
        nodes = tuple(
            replace(node, layer=_Widened(node.layer)) if _saturates(node.layer) else node
            for node in network.nodes
        )
        widened = None if nodes == network.nodes else replace(network, nodes=nodes)
        size = sum(node.size for node in network.nodes)
        batch = max(PASS_ELEMENTS[device.type] // size, min(FEW_ROWS, MOST_PASS_ELEMENTS // size), 1)
        batch = _next_size(batch * 3 // 4 + 1) if convolves else batch
        return cls(network, widened, device, dtype, batch, convolves)

    def _logits(self, network: Network, x: Tensor) -> Tensor:
        missing = max(_next_size(len(x)), min(self.batch // 12, 16)) - len(x) if self.padded else 0
        logits = network(F.pad(x, (0, 0, 0, missing)))[: len(x)] if missing else network(x)
        logits = logits.flatten(1)
        if network.final_relu:
            # Logits below 0 tie there, and the first class wins a tie.
            return torch.cat([logits[:, :1].relu(), logits[:, 1:]], dim=1)
        return logits

    def gaps(self, x: Tensor, y: Tensor) -> Tensor:
        """z_y − z_k as (rows, classes), with infinity at y. The margin is its least entry."""
        return _gaps(torch.cat([self._logits(self.network, part) for part in x.split(self.batch)]), y)

    def gaps_and_slopes(
        self, x: Tensor, y: Tensor, rivals: Tensor | None, *, coarse: bool
    ) -> tuple[Tensor, Tensor]:
        """Also the gradient of z_k − z_y for each of the `rivals` (rows, width), with 0 for NaN.

        Gradients are (rows, width, inputs). With no rivals, the width is 1 and it is that of a soft
        minimum over them all. A coarse gradient suits a long step.
        """
        width = 1 if rivals is None else rivals.shape[1]
        gaps, slopes = [], x.new_empty(len(x), width, x.shape[1])
        for start in range(0, len(x), self.batch):
            rows = slice(start, start + self.batch)
            with torch.enable_grad():
                point = x[rows].requires_grad_()
                logits = self._logits((coarse and self.widened) or self.network, point)
            gaps.append(_gaps(logits.detach(), y[rows]))
            for place in range(width):
                weights = _weights(gaps[-1], None if rivals is None else rivals[rows, place, None])
                weights.scatter_(1, y[rows, None], -1)
                if logits.requires_grad:
                    # Given the weights as `grad_outputs`, torch would spend 0.4 s importing sympy.
                    with torch.enable_grad():
                        loss = (logits * weights).sum()
                    (slope,) = torch.autograd.grad(loss, point, retain_graph=place + 1 < width)
                else:
                    slope = torch.zeros_like(point)
                torch.nan_to_num(slope, 0, 0, 0, out=slopes[rows, place])
        return torch.cat(gaps), slopes


def _next_size(rows: int) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on that holds them."""
    power = 1 << max(rows - 1, 0).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= rows else power


def _weights(gaps: Tensor, rival: Tensor | None) -> Tensor:
    if rival is not None:
        return torch.zeros_like(gaps).scatter_(1, rival, 1)
    spread = gaps.nan_to_num(0, 0, 0).abs().mean(1, keepdim=True).clamp(min=1e-30)
    return (gaps / (-TEMPERATURE * spread)).softmax(1).nan_to_num_(0)


def _saturates(layer: Layer) -> bool:
    return isinstance(layer, Activation) and layer.kind in SATURATING


def _gaps(logits: Tensor, y: Tensor) -> Tensor:
    own = y[:, None]
    return (logits.gather(1, own) - logits).nan_to_num_(torch.inf).scatter_(1, own, torch.inf)
