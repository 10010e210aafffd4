"""Minima, maxima and sorts, as views of one `GroupSort`.

Taken node by node, the minimum and the maximum of a pair each have a Lipschitz constant of 1, and so √2
together. As two views of one sort they have 1.
"""

import numpy as np

from assay_engine.networks.layers import GroupSort
from assay_engine.networks.operators.call import Call, operator
from assay_engine.networks.tracing import Builder, Traced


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
