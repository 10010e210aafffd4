"""Minima, maxima and sorts, as views of one `GroupSort`.

Taken node by node, the minimum and the maximum of a pair each have a Lipschitz constant of 1, and so √2
together. As two views of one sort they have 1.
"""

from dataclasses import replace

import numpy as np

from assay_engine.models.network.layers import Add, Affine, GroupSort, Reshape, Select
from assay_engine.models.network.operators.call import Call, operator
from assay_engine.models.network.tracing import Builder, Traced


def sort_last_axis(builder: Builder, x: Traced) -> Traced:
    """`x` sorted upwards along its last axis."""
    size, source = x.shape[-1], builder.nodes[x.node]
    if size == 1:
        return x
    index = np.sort(x.index, axis=-1)
    steps = np.diff(index, axis=-1)
    stride = int(steps.flat[0])
    in_place = stride > 0 and source.size % (size * stride) == 0
    if in_place and (steps == stride).all() and not (index[..., 0] // stride % size).any():
        key = (GroupSort, x.node, size, stride)
        return Traced(
            builder.add(GroupSort(size, stride), [x.node], source.shape, key), x.shape, index.reshape(-1)
        )
    gathered = builder.node(x.picking(index), (x.size,))
    return sort_last_axis(builder, Traced(gathered, x.shape))


def sorted_pair(builder: Builder, first: Traced, second: Traced) -> tuple[Traced, Traced]:
    """The elementwise minimum and maximum."""
    pair = (builder.broadcast(first, second.shape), builder.broadcast(second, first.shape))
    first, second = builder.together(sorted(pair, key=lambda view: view.node))
    both = sort_last_axis(builder, first.picking(np.stack([first.index, second.index], axis=-1)))
    return both.picking(both.index[..., 0]), both.picking(both.index[..., 1])


@operator("TopK")
def top_k(call: Call) -> list[Traced]:
    x, axis = call.x, call.get("axis", -1)
    ordered = sort_last_axis(call.builder, x.picking(np.moveaxis(x.index, axis, -1)))
    index = ordered.index[..., ::-1] if call.get("largest", 1) else ordered.index
    count = np.asarray(call.constant(1, call.get("k"))).item()
    return [ordered.picking(np.moveaxis(index[..., :count], -1, axis))]


def pair_by_relu(builder: Builder, x: Traced, excess: Traced, sign: int) -> Traced | None:
    """x + sign·excess as a view of a sort, if it is a − relu(a − b) or b + relu(a − b).

    Those are min(a, b) and max(a, b). Models that were prepared for other verifiers spell MaxMin so.
    """
    relu = builder.nodes[excess.node]
    if relu.layer.name != "relu" or not isinstance(builder.nodes[relu.inputs[0]].layer, Add):
        return None
    terms = builder.nodes[relu.inputs[0]].inputs
    for plus, minus in (terms, terms[::-1]):
        negation = _behind_views(builder, Traced(minus, excess.shape, excess.order))
        layer = builder.nodes[negation.node].layer
        if isinstance(layer, Affine) and (layer.scale == -1).all() and not layer.shift.any():
            first = _behind_views(builder, Traced(plus, excess.shape, excess.order))
            second = _behind_views(builder, replace(negation, node=builder.nodes[negation.node].inputs[0]))
            given, wanted = _behind_views(builder, x), second if sign > 0 else first
            if given.node == wanted.node and np.array_equal(given.index, wanted.index):
                return sorted_pair(builder, first, second)[sign > 0]
    return None


def _behind_views(builder: Builder, x: Traced) -> Traced:
    """The same values, in the node that computes them."""
    while isinstance(layer := builder.nodes[x.node].layer, Reshape | Select):
        index = layer.index.numpy()[x.index] if isinstance(layer, Select) else x.index
        x = Traced(builder.nodes[x.node].inputs[0], x.shape, index.reshape(-1))
    return x
