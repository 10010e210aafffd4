"""What is known of each elementwise function: the range of its slope."""

from dataclasses import dataclass

from torch import Tensor

from assay_engine.models.network.layers import Activation, Layer, PRelu

# Extremes of the derivative over the whole line, rounded outwards.
_SLOPES = {
    "relu": (0.0, 1.0),
    "abs": (-1.0, 1.0),
    "clip": (0.0, 1.0),
    "sigmoid": (0.0, 0.25),
    "tanh": (0.0, 1.0),
    "softplus": (0.0, 1.0),
    "softsign": (0.0, 1.0),
    "gelu": (-0.129, 1.129),
    "gelu_tanh": (-0.1291, 1.1291),
    "silu": (-0.1, 1.1),
    "mish": (-0.113, 1.089),
    "hardswish": (-0.5, 1.5),
    "selu": (0.0, 1.759),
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


def slope_range(layer: Activation | PRelu) -> tuple[float, float]:
    """Bounds on (f(a) − f(b)) / (a − b) for every neuron and every a ≠ b."""
    if isinstance(layer, PRelu):
        return min(1.0, float(layer.slope.min())), max(1.0, float(layer.slope.max()))
    if layer.kind == "leaky_relu":
        return min(1.0, layer.alpha), max(1.0, layer.alpha)
    if layer.kind == "elu":
        return min(0.0, layer.alpha), max(1.0, layer.alpha)
    return _SLOPES[layer.kind]
