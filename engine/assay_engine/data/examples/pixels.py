"""Whether examples are pixels. Scaled or not, the same eps differs 255-fold, so it is never guessed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay_engine.errors import InputError

_SMALLEST_IMAGE = 4 * 4
_USUAL_IMAGE = 8 * 8
# What half of the non-zero columns of a flat image exceed. Indicators, ratings and small counts stay
# below the first; ages and percentages, which fill narrow tables, below the second.
_BRIGHT, _BRIGHT_IF_NARROW = 16, 127


def with_pixels_settled(x: NDArray[Any], pixels: bool | None, file: str) -> NDArray[Any]:
    """uint8 if the examples are pixels, and floats if not."""
    if x.dtype == np.uint8:
        return x.astype(np.float32) if pixels is False else x
    if pixels:
        if not _whole_bytes(x):
            raise InputError(
                f"--pixels takes whole numbers from 0 to 255, but {file} holds others, between {x.min():g} "
                f"and {x.max():g}. For pixels that are already scaled, give --range '*=0:1' instead."
            )
        return x.astype(np.uint8)
    if pixels is None and _could_be_images(x) and _whole_bytes(x):
        raise InputError(
            f"The examples in {file} are whole numbers from 0 to 255, as pixels are, but not stored as "
            "uint8. Give --pixels to scale them to [0, 1] and measure eps there, or --no-pixels to use them "
            "as they are."
        )
    return x


def _whole_bytes(x: NDArray[Any]) -> bool:
    return bool(x.min() >= 0 and x.max() <= 255 and (x.astype(np.uint8) == x).all())


def _could_be_images(x: NDArray[Any]) -> bool:
    size = x[0].size
    if size < _SMALLEST_IMAGE or x.max() <= 1:
        return False
    if size not in x.shape[1:]:
        return True
    highest = x.max(axis=0)
    bright = highest > (_BRIGHT if size >= _USUAL_IMAGE else _BRIGHT_IF_NARROW)
    return bool(2 * bright.sum() >= (highest > 0).sum())
