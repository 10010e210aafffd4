"""A classifier as a directed acyclic graph of layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from assay_engine.models.network.layers import Input, Layer, Opaque, Shape

STEPS = (
    "Round", "Floor", "Ceil", "Sign", "Cast", "QuantizeLinear", "Binarizer", "ThresholdedRelu",
    "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Node:
    layer: Layer
    inputs: tuple[int, ...]
    """Positions of earlier nodes."""
    shape: Shape
    """Of one example's output; never empty."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.layer.forward(*inputs).reshape(inputs[0].shape[0], *self.shape)


@dataclass(frozen=True, eq=False)
class Network:
    """Node 0 is the input, the last node gives two or more logits, and every other node feeds a later one.

    A loaded network is float64 on the CPU; `to` makes the copy to work with.
    """

    nodes: tuple[Node, ...]
    final_relu: bool = False
    """The model applies a ReLU to these logits, under which they tie at 0: a proof also needs z_y > 0."""
    unfolded: tuple[Node, ...] = ()
    """The same function before layers were folded together, with every tensor that can overflow."""
    leeway: Tensor | None = None
    """(classes, classes): how far logit k may lead that of the label y before it counts, at [y, k]. It is
    infinite where k is no rival of y. None stands for 0 everywhere."""

    @property
    def input_shape(self) -> Shape:
        return self.nodes[0].shape

    @property
    def classes(self) -> int:
        return self.nodes[-1].size

    @property
    def opaque(self) -> list[str]:
        """The names of the layers that have no bound, each once."""
        return list(dict.fromkeys(node.layer.name for node in self.nodes if isinstance(node.layer, Opaque)))

    @property
    def stepped(self) -> bool:
        """Whether it rounds or compares, so that its output jumps."""
        return any(name in STEPS for name in self.opaque)

    @cached_property
    def consumers(self) -> tuple[tuple[int, ...], ...]:
        """For each node, the nodes that read it, in order and once per reading."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for position, node in enumerate(self.nodes):
            for source in node.inputs:
                readers[source].append(position)
        return tuple(map(tuple, readers))

    def to(self, dtype: torch.dtype, device: torch.device | str = "cpu") -> "Network":
        moved = tuple(replace(node, layer=node.layer.to(dtype, device)) for node in self.nodes)
        return replace(self, nodes=moved, leeway=None if self.leeway is None else self.leeway.to(device))

    def leeway_of(self, y: Tensor) -> Tensor:
        """(examples, classes). A proof shows z_y − z_k + leeway > 0 wherever this is finite.

        The label's own place stands for the constant 0, which is a rival only under a final ReLU.
        """
        rows = torch.zeros(len(y), self.classes, device=y.device) if self.leeway is None else self.leeway[y]
        return rows.scatter_(1, y[:, None], 0 if self.final_relu else torch.inf)

    def values(self, x: Tensor) -> list[Tensor]:
        """Every node's output, each (batch, *node.shape)."""
        values = [x.reshape(len(x), *self.input_shape)]
        for node in self.nodes[1:]:
            values.append(node.forward(*(values[source] for source in node.inputs)))
        return values

    def __call__(self, x: Tensor) -> Tensor:
        """Logits (batch, classes) of inputs that are flat or in `input_shape`."""
        live = {0: x.reshape(len(x), *self.input_shape)}
        for position, node in enumerate(self.nodes[1:], 1):
            live[position] = node.forward(*(live[source] for source in node.inputs))
            for source in node.inputs:
                if self.consumers[source][-1] == position:
                    live.pop(source, None)
        return live[len(self.nodes) - 1]


def connect(input_shape: Shape, layers: Sequence[tuple[Layer, tuple[int, ...]] | Node]) -> Network:
    """A network of float64 layers, each with the positions it reads (0 is the input, 1 the first layer).

    Shapes are found by running each layer. One that does not settle its own shape (`Reshape`, `Select`,
    `GroupSort`) may be given as a `Node`; else it keeps its input's shape if the size allows, or is flat.
    """
    nodes = [Node(Input(), (), input_shape)]
    for entry in layers:
        if not isinstance(entry, Node):
            layer, inputs = entry
            zeros = [torch.zeros(1, *nodes[source].shape, dtype=torch.float64) for source in inputs]
            shape = tuple(layer.forward(*zeros).shape[1:])
            if layer.name in ("GroupSort", "Select"):
                shape = (
                    nodes[inputs[0]].shape if math.prod(shape) == zeros[0].numel() else (math.prod(shape),)
                )
            entry = Node(layer, inputs, shape)
        nodes.append(entry)
    return Network(tuple(nodes))


def sequential(input_shape: Shape, layers: Sequence[Layer]) -> Network:
    """A network of float64 layers, each of which reads the one before."""
    return connect(input_shape, [(layer, (position,)) for position, layer in enumerate(layers)])
