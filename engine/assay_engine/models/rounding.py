"""How far the file's own arithmetic takes its logits from the exact ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# An error is an outlier at this many times the usual one, and is harmless at this share of its logit's gap.
UNUSUAL, HARMLESS_SHARE = 16, 1e-3


@dataclass(frozen=True)
class Rounding:
    """Each error seen is at most `largest`, or at most `share` of the gap from its logit to the largest.

    So one huge cell in a table, or a class that is masked by -1e9, does not set the slack of every example.
    """

    usual: float
    """At most `largest`, and not far above the median example's error in its two leading logits."""
    largest: float
    share: float


def summarise(
    errors: NDArray[np.floating], logits: NDArray[np.floating], pairs: Sequence[tuple[int, int]] = ()
) -> Rounding:
    """Both are (examples, classes). The gaps within `pairs` of classes count too, whichever class leads."""
    leading = np.argsort(logits, axis=1)[:, -2:]
    second, first = np.take_along_axis(logits, leading, axis=1).T[..., None]
    gaps = np.maximum(first - logits, first - second)
    for pair in pairs:
        gaps[:, pair] = np.minimum(gaps[:, pair], np.abs(np.diff(logits[:, pair])))
    usual = UNUSUAL * float(np.median(np.take_along_axis(errors, leading, axis=1).max(axis=1)))
    harmless = (errors > usual) & (errors < HARMLESS_SHARE * gaps)
    largest = float(errors[~harmless].max())
    return Rounding(min(usual, largest), largest, float((errors[harmless] / gaps[harmless]).max(initial=0)))
