"""Recognises activations that exporters write as several nodes, such as x · sigmoid(x).

A product of two varying factors has no Lipschitz bound, but these do. Most are w · gate(inner(w)), where w is
linear in some node and `inner` is a polynomial, so the match is exact algebra on coefficients.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.polynomial import Polynomial

from assay_engine.models.network.layers import Activation, ActivationKind, Add, Affine, Layer, Opaque
from assay_engine.models.network.tracing import Builder, Traced

# The files hold constants such as √2 in float32.
TOLERANCE = 1e-6
# No exporter uses more nodes for one of these activations.
DEPTH = 8
# From here on softplus(x) is within 3e-9 of x.
SOFTPLUS_IS_LINEAR = 20
VARIABLE = Polynomial([0.0, 1.0])


@dataclass(frozen=True)
class Gated:
    """`kind`(w) = w · outer(gate(inner(w)))."""

    kind: ActivationKind
    inner: Polynomial
    outer: Polynomial


HALF = Polynomial([0.5, 0.5])
GATED = {
    "sigmoid": Gated("silu", VARIABLE, VARIABLE),
    "erf": Gated("gelu", VARIABLE / math.sqrt(2), HALF),
    "tanh": Gated("gelu_tanh", math.sqrt(2 / math.pi) * (VARIABLE + 0.044715 * VARIABLE**3), HALF),
    "tanh softplus": Gated("mish", VARIABLE, VARIABLE),
}


def gated_activation(builder: Builder, product: Traced) -> Traced | None:
    """`product`, which is a node that multiplies two others, as one activation, if it is one."""
    factors = [_polynomial(builder, source) for source in builder.nodes[product.node].inputs]
    for (root, linear), (gate, outer) in (factors, factors[::-1]):
        pattern, argument = _pattern(builder, gate)
        if pattern is None or linear.degree() != 1 or outer.degree() != 1:
            continue
        inner_root, inner = _polynomial(builder, argument)
        if inner_root != root or inner.degree() != pattern.inner.degree():
            continue
        ratio = inner.coef[-1] / pattern.inner.coef[-1]
        # erf and tanh are odd, so the signs of their argument and their value may both be flipped.
        for sign in (1, -1) if pattern.outer is HALF else (1,):
            slope = math.copysign(abs(ratio) ** (1 / inner.degree()), sign * ratio)
            w = linear * (slope / linear.coef[1])
            gain = sign * outer.coef[1] / pattern.outer.coef[1]
            if _same(sign * pattern.inner(w), inner) and _same(gain * pattern.outer(sign * VARIABLE), outer):
                before = builder.affine(Traced(root, product.shape, product.order), w.coef[1], w.coef[0])
                after = builder.elementwise(Activation(pattern.kind), before)
                return builder.affine(after, gain * linear.coef[1] / slope)
    return None


def _same(first: Polynomial, second: Polynomial) -> bool:
    return first.degree() == second.degree() and np.allclose(
        first.coef, second.coef, rtol=TOLERANCE, atol=1e-12
    )


def _pattern(builder: Builder, gate: int) -> tuple[Gated | None, int]:
    """The activation that has this node as its gate, and the node that the gate reads."""
    node = builder.nodes[gate]
    if not node.inputs:
        return None, gate
    layer, below = node.layer, builder.nodes[node.inputs[0]]
    if isinstance(layer, Activation) and layer.kind == "clip" and layer.alpha < layer.beta:
        width = layer.beta - layer.alpha
        inner = layer.alpha + width * (VARIABLE + 3) / 6
        return Gated("hardswish", inner, (VARIABLE - layer.alpha) / width), node.inputs[0]
    if (layer.name, below.layer.name) == ("tanh", "softplus"):
        return GATED["tanh softplus"], below.inputs[0]
    return GATED.get(layer.name.lower()), node.inputs[0]


def _polynomial(builder: Builder, position: int, depth: int = DEPTH) -> tuple[int, Polynomial]:
    """The earliest node of which this one is an elementwise polynomial, and that polynomial."""
    layer, inputs = builder.nodes[position].layer, builder.nodes[position].inputs
    if depth and isinstance(layer, Affine) and layer.scale.numel() == layer.shift.numel() == 1:
        root, below = _polynomial(builder, inputs[0], depth - 1)
        return root, layer.scale.item() * below + layer.shift.item()
    if depth and (isinstance(layer, Add) or _is_product(layer)):
        (root, first), (other_root, second) = (_polynomial(builder, source, depth - 1) for source in inputs)
        if root == other_root:
            return root, first + second if isinstance(layer, Add) else first * second
    return position, VARIABLE


def _is_product(layer: Layer) -> bool:
    return isinstance(layer, Opaque) and layer.function is torch.mul


def softsign(builder: Builder, top: Traced, bottom: Traced) -> Traced | None:
    """top / bottom as one activation, if it is x / (1 + |x|)."""
    gate, outer = _polynomial(builder, bottom.node)
    node = builder.nodes[gate]
    if (
        node.layer.name == "abs"
        and node.inputs == (top.node,)
        and _aligned(top, bottom)
        and _same(outer, 1 + VARIABLE)
    ):
        return builder.elementwise(Activation("softsign"), top)
    return None


def softplus(builder: Builder, tested: Traced, limit: float, above: Traced, below: Traced) -> Traced | None:
    """`below`, if `above if tested > limit else below` is only torch's guard against overflow in softplus."""
    gate, outer = _polynomial(builder, below.node)
    node = builder.nodes[gate]
    if node.layer.name != "softplus" or limit < SOFTPLUS_IS_LINEAR or not _aligned(tested, above, below):
        return None
    (root, inner), (test_root, test), (line_root, line) = (
        _polynomial(builder, position) for position in (node.inputs[0], tested.node, above.node)
    )
    return (
        below if root == test_root == line_root and _same(inner, test) and _same(outer(inner), line) else None
    )


def _aligned(first: Traced, *others: Traced) -> bool:
    return all(np.array_equal(first.index, other.index) for other in others)
