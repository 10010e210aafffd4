"""What the bounds assume of each activation: its slope range, its kinks and its curvature."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from assay_engine.models.network.layers import Activation, ActivationKind, Layer, PRelu


@dataclass(frozen=True)
class Properties:
    """Of an activation f over the whole real line, rounded outwards. A default would be unsound."""

    slopes: tuple[float, float]
    """The least and the greatest f′."""
    kinks: tuple[float, ...]
    """Every point at which f′ may jump, in ascending order."""
    curvature: float
    """The greatest |f″| away from the kinks."""


PROPERTIES: dict[ActivationKind, Callable[[Activation], Properties]] = {
    "relu": lambda _: Properties((0.0, 1.0), (0.0,), 0.0),
    "leaky_relu": lambda f: Properties((min(1.0, f.alpha), max(1.0, f.alpha)), (0.0,), 0.0),
    "abs": lambda _: Properties((-1.0, 1.0), (0.0,), 0.0),
    "clip": lambda f: Properties((0.0, 1.0), tuple(sorted(filter(math.isfinite, {f.alpha, f.beta}))), 0.0),
    "elu": lambda f: Properties((min(0.0, f.alpha), max(1.0, f.alpha)), (0.0,), abs(f.alpha)),
    "selu": lambda _: Properties((0.0, 1.759), (0.0,), 1.759),
    "hardswish": lambda _: Properties((-0.5, 1.5), (-3.0, 3.0), 0.334),
    "sigmoid": lambda _: Properties((0.0, 0.25), (), 0.0963),
    "tanh": lambda _: Properties((0.0, 1.0), (), 0.77),
    "softplus": lambda _: Properties((0.0, 1.0), (), 0.25),
    "softsign": lambda _: Properties((0.0, 1.0), (), 2.0),
    "gelu": lambda _: Properties((-0.129, 1.129), (), 0.798),
    "gelu_tanh": lambda _: Properties((-0.1291, 1.1291), (), 0.798),
    "silu": lambda _: Properties((-0.1, 1.1), (), 0.5),
    "mish": lambda _: Properties((-0.113, 1.089), (), 0.645),
}


@dataclass(frozen=True, eq=False)
class Relu(PRelu):
    """The `PRelu` of slope 0, whose neurons can be dead."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0].relu()


@dataclass(frozen=True, eq=False)
class Pool(Layer):
    """Max pooling in the shape of an activation, on (positions · members · channels, columns).

    Each member of a window gives an equal share of the maximum. Its only reader adds the shares up, so lines
    through the members need only hold in sum.
    """

    members: int
    channels: int

    def windows(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.members, self.channels, values.shape[1])

    def forward(self, *inputs: Tensor) -> Tensor:
        shares = self.windows(inputs[0]).amax(1, keepdim=True) / self.members
        return shares.expand(-1, self.members, -1, -1).flatten(0, 2)


Nonlinearity = Activation | PRelu | Pool


def properties(activation: Activation | PRelu) -> Properties:
    """For a `PRelu`, those that hold for every neuron."""
    if isinstance(activation, PRelu):
        least, greatest = activation.slope.aminmax()
        return Properties((min(1.0, float(least)), max(1.0, float(greatest))), (0.0,), 0.0)
    return PROPERTIES[activation.kind](activation)


def slope_range(layer: Activation | PRelu) -> tuple[float, float]:
    """Bounds on (f(a) − f(b)) / (a − b) for every neuron and every a ≠ b."""
    return properties(layer).slopes


def kinks(activation: Activation | PRelu) -> tuple[float, ...]:
    """The pre-activations at which the slope jumps, ascending. A smooth function has none."""
    return properties(activation).kinks
