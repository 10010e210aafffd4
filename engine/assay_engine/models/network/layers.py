"""The layers that every network is made of.

Tensors are batch-first, and a shape is always one example's. `forward` takes the layer's inputs and returns
its output in any shape of the right size: the graph views it as the node's shape.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

Shape = tuple[int, ...]
Pair = tuple[int, int]
Sides = tuple[int, int, int, int]
"""Left, right, top, bottom: the order of `torch.nn.functional.pad`."""

ActivationKind = Literal[
    "relu", "leaky_relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "mish", "hardswish",
    "elu", "selu", "softplus", "softsign", "clip", "abs",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Layer:
    @property
    def name(self) -> str:
        """What messages call it."""
        return type(self).__name__

    def forward(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def to(self, dtype: torch.dtype, device: torch.device | str) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved = {
            name: value.to(device, dtype if value.is_floating_point() else value.dtype)
            for name, value in values.items()
            if isinstance(value, Tensor)
        }
        return replace(self, **moved)


@dataclass(frozen=True, eq=False)
class Input(Layer):
    """Node 0 of every network."""


@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """`weight @ x + bias` on the flattened input. Weight (out, in), bias (out,)."""

    weight: Tensor
    bias: Tensor

    def forward(self, *inputs: Tensor) -> Tensor:
        return F.linear(inputs[0].flatten(1), self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class Conv(Layer):
    """Cross-correlation of a (C, H, W) input with zero padding. Weight (out, C / groups, kh, kw).

    The bias is (out, 1, 1), or (out, H', W') where a shift ahead of the padding was folded into it.
    """

    weight: Tensor
    bias: Tensor
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    def forward(self, *inputs: Tensor) -> Tensor:
        geometry = (self.stride, self.padding, self.dilation, self.groups)
        if self.bias.numel() == len(self.weight):
            return F.conv2d(inputs[0], self.weight, self.bias.flatten(), *geometry)
        return F.conv2d(inputs[0], self.weight, None, *geometry) + self.bias


@dataclass(frozen=True, eq=False)
class Affine(Layer):
    """`scale * x + shift`, elementwise. Both broadcast to the input's shape."""

    scale: Tensor
    shift: Tensor

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.addcmul(self.shift, inputs[0], self.scale)


@dataclass(frozen=True, eq=False)
class Activation(Layer):
    """An elementwise function.

    `alpha` is leaky ReLU's slope below zero and ELU's factor, of any sign and size. `clip` clamps to
    [`alpha`, `beta`], either of which may be infinite. SELU has its standard constants.
    """

    kind: ActivationKind
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def name(self) -> str:
        return self.kind

    def forward(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        match self.kind:
            case "leaky_relu":
                return F.leaky_relu(x, self.alpha)
            case "elu":
                return F.elu(x, self.alpha)
            case "clip":
                return x.clamp(self.alpha, self.beta)
            case "gelu_tanh":
                return F.gelu(x, approximate="tanh")
            case "softplus":
                # Past the threshold torch gives x. At its default of 20, that is a jump of 2e-9.
                return F.softplus(x, threshold=40)
            case "abs":
                return x.abs()
        function: Callable[[Tensor], Tensor] = getattr(F, self.kind)
        return function(x)


@dataclass(frozen=True, eq=False)
class PRelu(Layer):
    """Leaky ReLU whose slope below zero varies by neuron. The slope broadcasts to the input's shape."""

    slope: Tensor

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.where(inputs[0] > 0, inputs[0], self.slope * inputs[0])


@dataclass(frozen=True, eq=False)
class MaxPool(Layer):
    """The largest of each window of a (C, H, W) input. Padding is -inf; every window holds a real value."""

    kernel: Pair
    stride: Pair
    padding: Sides = (0, 0, 0, 0)
    dilation: Pair = (1, 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        x = F.pad(inputs[0], self.padding, value=-torch.inf) if any(self.padding) else inputs[0]
        return F.max_pool2d(x, self.kernel, self.stride, 0, self.dilation)


@dataclass(frozen=True, eq=False)
class AvgPool(Layer):
    """Each window's sum over a zero-padded (C, H, W) input, over `divisor`, which broadcasts to (H', W')."""

    kernel: Pair
    stride: Pair
    divisor: Tensor
    padding: Sides = (0, 0, 0, 0)

    def forward(self, *inputs: Tensor) -> Tensor:
        x = F.pad(inputs[0], self.padding) if any(self.padding) else inputs[0]
        return F.avg_pool2d(x, self.kernel, self.stride, divisor_override=1) / self.divisor


@dataclass(frozen=True, eq=False)
class Add(Layer):
    """The sum of two inputs of one shape, which may be the same node."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0] + inputs[1]


@dataclass(frozen=True, eq=False)
class Concat(Layer):
    """The inputs end to end along their first axis, and so also when flattened. A node may come twice."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, dim=1)


@dataclass(frozen=True, eq=False)
class Pad(Layer):
    """Zeros round the input. `widths` is as `torch.nn.functional.pad` takes it, and never negative."""

    widths: tuple[int, ...]

    def forward(self, *inputs: Tensor) -> Tensor:
        return F.pad(inputs[0], self.widths)


@dataclass(frozen=True, eq=False)
class Reshape(Layer):
    """The same values in the same order, in the node's shape."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Select(Layer):
    """`x.flatten()[index]`: any transposition, slice, shuffle or reflection. An index may repeat."""

    index: Tensor
    transposition: tuple[Shape, Shape] | None = None
    """The same map as a shape to view the input in and an order of its axes, which runs faster."""

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.transposition is None:
            return inputs[0].flatten(1).index_select(1, self.index)
        shape, order = self.transposition
        return inputs[0].reshape(len(inputs[0]), *shape).permute(0, *(a + 1 for a in order))


@dataclass(frozen=True, eq=False)
class GroupSort(Layer):
    """Views the input as (-1, size, stride) and sorts along the middle axis; the shape is kept.

    MaxMin has size 2 and is descending.
    """

    size: int
    stride: int
    descending: bool = False

    def forward(self, *inputs: Tensor) -> Tensor:
        groups = inputs[0].reshape(len(inputs[0]), -1, self.size, self.stride)
        if self.size != 2:
            return groups.sort(dim=2, descending=self.descending).values
        first, second = groups.unbind(2)
        low, high = torch.minimum(first, second), torch.maximum(first, second)
        return torch.stack((high, low) if self.descending else (low, high), dim=2)


@dataclass(frozen=True, eq=False)
class Opaque(Layer):
    """What can be run and attacked, but has no bound: LayerNorm, attention, rounding."""

    operator: str
    function: Callable[..., Tensor]

    @property
    def name(self) -> str:
        return self.operator

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)
