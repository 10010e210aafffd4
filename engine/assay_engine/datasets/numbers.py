"""Text to numbers, in the notations that spreadsheets write."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assay_engine.datasets.arrow import from_numpy, matches, to_numpy

MISSING = r"|na|n/a|#n/a|<na>|nan|null|none|\\n|\?|-|\."
"""What stands for "no value" among numbers. Among words, only the empty text does."""

_POINT = r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_COMMA = r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?|,\d+)(?:e[+-]?\d+)?"
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_RESPELLINGS = (
    (r'^[\s\pZ"]+|[\s\pZ"]+$', ""),
    ("\u2212", "-"),
    (r"(\d)[\pZ'\x{2019}](\d{3})\b", r"\1\2"),
    (r"(\d)[\pZ'\x{2019}](\d{3})\b", r"\1\2"),  # Matches do not overlap, so millions take two passes.
    (r"^([-+.,\d]+)\pZ?%$", r"\1e-2"),
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)


@dataclass(frozen=True)
class Notation:
    """What is known of a table's decimal mark before its values are seen."""

    decimal: str | None = None
    """The user's word."""
    point_may_group: bool = False
    """Spreadsheets that save semicolons write one thousand as 1.000."""


@dataclass(frozen=True)
class Parsed:
    """Each is as long as the texts. A number is NaN where its text is missing, invalid or ambiguous."""

    numbers: NDArray[np.float64]
    invalid: NDArray[np.bool_]
    ambiguous: NDArray[np.bool_]


def parse_numbers(texts: pa.Array | pa.ChunkedArray, notation: Notation) -> Parsed:
    """Read each text with the decimal mark that it fits.

    `1,234` fits both. It follows the column's other values if they agree, and is otherwise ambiguous.
    """
    nowhere = np.zeros(len(texts), bool)
    if notation.decimal == "." or not (notation.decimal or notation.point_may_group):
        with suppress(pa.ArrowInvalid):
            numbers = to_numpy(texts.cast(pa.float64()), np.float64, np.nan)
            return Parsed(numbers, np.isinf(numbers), nowhere)
    if not matches(texts, r"[-+.,\de]*", null=True).all():
        for pattern, replacement in _RESPELLINGS:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    point = matches(texts, _POINT) if notation.decimal != "," else nowhere
    comma = matches(texts, _COMMA) if notation.decimal != "." else nowhere
    ambiguous = point & comma & matches(texts, _EITHER)
    says_point, says_comma = (point & ~comma).any(), (comma & ~point).any()
    if says_comma and not says_point:
        point, ambiguous = point & ~ambiguous, nowhere
    elif says_point and not says_comma:
        ambiguous = nowhere
    elif not says_comma and not notation.point_may_group:
        ambiguous = ambiguous & matches(texts, ".*,.*")
    numbers = np.full(len(texts), np.nan)
    _fill(numbers, texts, comma & ~point, thousands=".")
    _fill(numbers, texts, point & ~ambiguous, thousands=",")
    invalid = ~(point | comma | matches(texts, MISSING, null=True)) | np.isinf(numbers)
    return Parsed(numbers, invalid, ambiguous)


def _fill(
    numbers: NDArray[np.float64], texts: pa.Array | pa.ChunkedArray, where: NDArray[np.bool_], thousands: str
) -> None:
    if where.any():
        plain = pc.replace_substring(texts.filter(from_numpy(where)), thousands, "")
        numbers[where] = to_numpy(pc.replace_substring(plain, ",", ".").cast(pa.float64()), np.float64)
