"""Constants that stand for "no value": −∞, or the lowest float, in padding and masks.

A maximum skips them, so it reads the values beneath and the mask is never a layer. Any other operator reads
the mask's layer, which has no bound if it is infinite.
"""

import numpy as np
import torch

from assay_engine.models.network.operators.call import Call
from assay_engine.models.network.tracing import Array, Builder, Traced, Value

# How far below a visible logit a masked one is put: far beyond usual gaps, and well within float16.
MASKED_GAP = 1e4


def is_lowest(constants: Array) -> Array:
    """Which constants no finite value of their type lies below."""
    if constants.dtype.kind != "f":
        return np.zeros(constants.shape, bool)
    return np.asarray(constants <= np.finfo(constants.dtype).min)


def shifted(call: Call, x: Traced, shift: Array) -> Traced:
    """x + shift, which may be infinite."""
    if np.isinf(shift).any():
        return call.opaque(torch.add, [x, shift], "infinite mask")
    return call.builder.affine(x, shift=shift)


def plus_mask(call: Call, x: Value, mask: Value) -> Traced | None:
    """x + mask, if the mask is a constant that holds an infinity or the lowest float."""
    if not isinstance(x, Traced) or isinstance(mask, Traced) or not (np.isinf(mask) | is_lowest(mask)).any():
        return None
    result, hidden = shifted(call, x, mask), is_lowest(mask)
    record_mask(call.builder, result, shifted(call, x, np.where(hidden, 0, mask)), hidden)
    return result


def record_mask(builder: Builder, x: Traced, values: Traced, hidden: Array) -> None:
    """`x`, a whole view, is lowest where `hidden`, and equals `values` elsewhere."""
    if hidden.any():
        index = builder.beneath(x, values.index).reshape(-1)
        builder.masks[x.node] = values.picking(index), builder.beneath(x, hidden).reshape(-1)


def unmasked(builder: Builder, x: Traced) -> tuple[Traced, Array] | None:
    """The values beneath a masked view, and which of them are hidden."""
    if x.node not in builder.masks:
        return None
    values, hidden = builder.masks[x.node]
    return values.picking(values.index[x.index]), hidden[x.index]


def without_hidden(builder: Builder, rows: Traced) -> Traced:
    """Rows with the same maxima, in which a visible value of each row takes the place of its hidden ones."""
    if (mask := unmasked(builder, rows)) is None or mask[1].all(axis=1).any():
        return rows
    values, hidden = mask
    visible = np.take_along_axis(values.index, hidden.argmin(axis=1, keepdims=True), axis=1)
    return values.picking(np.where(hidden, visible, values.index))


def finite_logits(builder: Builder, logits: Traced) -> tuple[Traced, tuple[int, ...]]:
    """Flat logits with the same largest class and no mask, and the classes that were masked.

    Each of those becomes the first visible logit less `MASKED_GAP`, so it never leads.
    """
    if (mask := unmasked(builder, logits)) is None or mask[1].all() or not mask[1].any():
        return logits, ()
    visible = without_hidden(builder, logits.reshape(1, logits.size)).reshape(logits.size)
    return builder.affine(visible, shift=-MASKED_GAP * mask[1]), tuple(np.flatnonzero(mask[1]).tolist())
