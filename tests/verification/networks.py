"""Small random networks that between them hold every layer with a bound, and a plain attack on them."""

import math

import pytest
import torch

from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network, Node, connect
from assay_engine.models.network.layers import Activation
from assay_engine.verification.lipschitz.global_bound import layer_norms
from assay_engine.verification.program.lowering import lower

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
RELU = Activation("relu")
ACTIVATIONS = [
    *(Activation(kind) for kind in ("relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "mish")),
    *(Activation(kind) for kind in ("hardswish", "selu", "softplus", "softsign", "abs")),
    *(Activation("leaky_relu", alpha) for alpha in (0.1, -0.5, 2.5)),
    *(Activation("elu", alpha) for alpha in (1.0, 3.0, -0.5)),
    Activation("clip", 0.0, 1.5),
    Activation("clip", -math.inf, 0.5),
]


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def dense(inputs, outputs):
    return layers.Dense(normal(outputs, inputs) * 1.5 / inputs**0.5, 0.3 * normal(outputs))


def conv(inputs, outputs, kernel=(3, 3), groups=1, **geometry):
    weight = normal(outputs, inputs // groups, *kernel)
    return layers.Conv(
        weight * 1.5 / weight[0].numel() ** 0.5, 0.3 * normal(outputs, 1, 1), groups=groups, **geometry
    )


def chain(shape, *steps):
    """Steps are layers, (layer, inputs) pairs or nodes. A dense head of three classes is added."""
    entries = [(step, (at,)) if isinstance(step, layers.Layer) else step for at, step in enumerate(steps)]
    body = connect(shape, entries)
    return connect(shape, [*entries, (dense(body.classes, 3), (len(entries),))])


def mlp(activation, inputs=6):
    return chain((inputs,), dense(inputs, 10), activation, dense(10, 8), activation, dense(8, 8), activation)


SAME, ADD = {"padding": (1, 1)}, layers.Add()
ARCHITECTURES = {
    "relu": lambda: mlp(RELU),
    "wide_input": lambda: mlp(RELU, inputs=30),
    "leaky": lambda: mlp(Activation("leaky_relu", 0.2)),
    "prelu": lambda: chain((5,), *(x for n in (5, 7) for x in (dense(n, 7), layers.PRelu(1.5 * normal(7))))),
    "sigmoid": lambda: mlp(Activation("sigmoid")),
    "tanh": lambda: mlp(Activation("tanh")),
    "smooth": lambda: chain((4,), dense(4, 8), Activation("gelu"), dense(8, 8), Activation("clip", 0.0, 1.0)),
    "linear": lambda: chain((5,), dense(5, 4)),
    "final_relu": lambda: Network(mlp(RELU).nodes, final_relu=True),
    "no_head": lambda: Network(mlp(Activation("tanh")).nodes[:-1]),
    "dense_skip": lambda: chain(
        (6,), dense(6, 6), RELU, (ADD, (0, 2)), dense(6, 6), (ADD, (4, 4)), RELU, (ADD, (6, 3))
    ),
    "max_min": lambda: mlp(layers.GroupSort(2, 1, descending=True)),
    "group_sort": lambda: chain(
        (4,), dense(4, 12), layers.GroupSort(4, 1), dense(12, 6), layers.GroupSort(3, 2)
    ),
    "conv": lambda: chain(
        (2, 7, 6),
        conv(2, 3, **SAME),
        RELU,
        conv(3, 4, (3, 2), stride=(2, 2), **SAME),
        RELU,
        dense(64, 6),
        RELU,
    ),
    "conv_geometry": lambda: chain(
        (2, 9, 8),
        conv(2, 4, (2, 3), groups=2, dilation=(2, 1), padding=(3, 0)),
        conv(4, 2, (3, 1), stride=(1, 2)),
        RELU,
        conv(2, 2, (2, 2), stride=(3, 1), padding=(0, 2)),
        Activation("leaky_relu", 0.1),
    ),
    "residual": lambda: chain(
        (1, 6, 6),
        conv(1, 2, **SAME),
        RELU,
        conv(2, 3, stride=(2, 2), **SAME),
        RELU,
        conv(3, 3, **SAME),
        (conv(2, 3, (1, 1), stride=(2, 2)), (2,)),
        (ADD, (5, 6)),
        RELU,
        conv(3, 3, **SAME),
        (ADD, (8, 9)),
        RELU,
    ),
    "pre_activation": lambda: chain(
        (1, 5, 5),
        conv(1, 2, **SAME),
        layers.Affine(normal(2, 1, 1), normal(2, 1, 1)),
        RELU,
        conv(2, 2, **SAME),
        (ADD, (1, 4)),
        RELU,
    ),
    "max_pool": lambda: chain(
        (1, 7, 7),
        conv(1, 2, **SAME),
        RELU,
        layers.MaxPool((3, 3), (2, 2), (1, 1, 1, 1)),
        conv(2, 2, **SAME),
        layers.MaxPool((2, 2), (1, 1), dilation=(2, 1)),
        RELU,
    ),
    "average_pool": lambda: chain(
        (1, 6, 6),
        conv(1, 2),
        RELU,
        layers.AvgPool((2, 2), (1, 1), 1 + 3 * torch.rand(5, 4, dtype=torch.float64), (1, 0, 1, 1)),
        conv(2, 2),
        Activation("tanh"),
    ),
    "conv_max_min": lambda: chain(
        (1, 4, 4),
        conv(1, 4, **SAME),
        layers.GroupSort(2, 32, True),
        conv(4, 2, **SAME),
        layers.GroupSort(2, 16),
    ),
    "rearranging": lambda: chain(
        (4, 4, 2),
        Node(layers.Select(torch.randint(32, (32,))), (0,), (2, 4, 4)),
        layers.Pad((1, 0, 0, 1)),
        conv(2, 2, **SAME),
        RELU,
        (layers.Concat(), (4, 2, 4)),
        conv(6, 2),
        Node(layers.Reshape(), (6,), (18,)),
        RELU,
    ),
}


def build(name, seed=0):
    torch.manual_seed(seed)
    return ARCHITECTURES[name]()


def lowered(network):
    return lower(network, layer_norms(network))


def examples(network, count):
    """Flat inputs in [0, 1], many of them at an end of it, with their predicted classes."""
    x = (1.6 * torch.rand(count, network.nodes[0].size, dtype=torch.float64) - 0.3).clamp(0, 1)
    return x, network(x).argmax(1)


def lowest(objective, x, eps, region, steps=30):
    """The least of `objective` (rows,) that projected gradient descent meets within each row's eps."""
    down, up = region.room(x)
    eps, order = eps[:, None], 2 if region.norm == "l2" else math.inf

    def unit(vector):
        return (
            vector.sign()
            if region.norm == "linf"
            else vector / vector.norm(dim=1, keepdim=True).clamp(min=1e-300)
        )

    def project(delta):
        delta = delta.clamp(-down, up)
        delta = delta.clamp(-eps, eps) if region.norm == "linf" else delta
        return delta * (eps / delta.norm(order, dim=1, keepdim=True).clamp(min=1e-300)).clamp(max=1)

    delta, best = project(eps * unit(torch.randn_like(x))), objective(x).detach()
    for step in range(steps):
        value = objective(x + delta.requires_grad_())
        (gradient,) = torch.autograd.grad(value.sum(), delta)
        best, delta = torch.minimum(best, value.detach()), delta.detach()
        gradient = gradient * (torch.where(gradient > 0, delta + down, up - delta) > 0)
        delta = project(delta - eps * 2 * 0.85**step * unit(gradient))
    return best


def margins(network, x, y):
    logits = network(x)
    rivals = logits.scatter(1, y[:, None], 0 if network.final_relu else -math.inf)
    return logits.gather(1, y[:, None])[:, 0] - rivals.amax(1)


def radii(certifier, x, y, curve):
    """Each example's radius after each stage."""
    radius, found = torch.zeros(len(y), dtype=torch.float64), {}
    for stage in certifier.stages:
        radius = found[stage.method] = stage.prove(
            x, y, curve, radius, radius * 0 + math.inf, math.inf
        ).radius
    return found
