"""A box of inputs and an unsafe set of outputs, as text that VNN-COMP's tools read."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray


def number(value: float) -> str:
    """The shortest decimal that reads back as the same float64. SMT-LIB has no exponents."""
    return np.format_float_positional(np.float64(value) + 0.0, trim="0")


def property_text(
    low: NDArray[np.float64],
    high: NDArray[np.float64],
    outputs: int,
    unsafe: Sequence[str],
    remarks: Iterable[str] = (),
) -> str:
    """Any one of the conditions in `unsafe`, such as `(>= Y_1 Y_0)`, violates the property."""
    lines = [f"; {line}" for remark in remarks for line in remark.splitlines()]
    for letter, count in (("X", len(low)), ("Y", outputs)):
        lines += ["", *(f"(declare-const {letter}_{index} Real)" for index in range(count))]
    lines.append("")
    for index, (least, most) in enumerate(zip(low, high, strict=True)):
        lines += f"(assert (<= X_{index} {number(most)}))", f"(assert (>= X_{index} {number(least)}))"
    return "\n".join([*lines, "", "(assert (or", *(f"    (and {it})" for it in unsafe), "))", ""])
