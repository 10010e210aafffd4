"""Text to numbers, in the notations that spreadsheets write."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assay_engine.data.table.arrow import from_numpy, matches, to_numpy
from assay_engine.data.table.units import CURRENCY

MISSING = r"|na|n/a|#n/a|<na>|nan|null|none|\\n|\?|-|\."
"""The markers of a missing value among numbers. Among words, only the empty text is missing."""

_POINT = r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_COMMA = r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?|,\d+)(?:e[+-]?\d+)?"
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}(?:e-2)?"
_SHOWS_POINT = re.compile(r"-?(0\.\d+|[\d,]+\.(\d\d?|\d{4,}))")
_SHOWS_COMMA = re.compile(r"-?(0,\d+|[\d.]+,(\d\d?|\d{4,}))")
_RESPELLINGS = (
    (r'^[\s\pZ"]+|[\s\pZ"]+$', ""),
    ("\u2212", "-"),
    (r"(\d)[\pZ'\x{2019}](\d{3})\b", r"\1\2"),
    (r"(\d)[\pZ'\x{2019}](\d{3})\b", r"\1\2"),  # Matches do not overlap, so millions take two passes.
    (rf"^(?:{CURRENCY})\pZ*-$|^-\pZ*(?:{CURRENCY})$", "0"),  # Excel's accounting format.
    (rf"^([-+(]?)\pZ*(?:{CURRENCY})\pZ*([-+(]?[.,]?\d)", r"\1\2"),
    (rf"(\d\)?)\pZ*(?:{CURRENCY})(\)?)$", r"\1\2"),
    (r"^\(([.,\d]+\pZ?%?)\)$", r"-\1"),
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)


@dataclass(frozen=True)
class Notation:
    """What is known of a table's decimal mark before its values are seen."""

    decimal: str | None = None
    """The mark given with --decimal."""
    likely: str | None = None
    """The mark that the table as a whole shows."""
    point_may_group: bool = False
    """Whether `1.000` could be one thousand."""
    percent: str | None = None
    """From --percent: whether `12%` is a fraction or the number 12."""


def notation_of(cells: Iterable[str], decimal: str | None, *, semicolons: bool = False) -> Notation:
    """From a sample of a table's cells. Spreadsheets save semicolons where the comma marks decimals."""
    cells = [
        cell.strip(" \t\xa0%()$£€") for cell in set(cells) if ("." in cell or "," in cell) and len(cell) < 40
    ]
    point, comma = (any(map(shows.fullmatch, cells)) for shows in (_SHOWS_POINT, _SHOWS_COMMA))
    agreed = point != comma and comma == semicolons
    return Notation(decimal, ("," if comma else ".") if agreed else None, comma or semicolons)


@dataclass(frozen=True)
class Parsed:
    """Each is as long as the texts. A number is NaN where its text is missing, invalid or ambiguous."""

    numbers: NDArray[np.float64]
    invalid: NDArray[np.bool_]
    ambiguous: NDArray[np.bool_]
    has_units: bool = False
    """Whether any text has a currency or percent sign."""


def parse_numbers(texts: pa.Array | pa.ChunkedArray, notation: Notation) -> Parsed:
    """Read each text with the decimal mark that it fits.

    `1,234` fits both. It follows the column's other values, or else the table's, or else is ambiguous.
    """
    all_false = np.zeros(len(texts), bool)
    if (numbers := _cast_at_once(texts, notation)) is not None:
        return Parsed(numbers, np.isinf(numbers), all_false)
    has_units = False
    if not matches(texts, r"[-+.,\de]*", null=True).all():
        texts = pc.utf8_normalize(texts, "NFKC")
        has_units = bool(matches(texts, f".*(%|{CURRENCY}).*").any())
        notation = _for_money(texts, notation) if has_units else notation
        percent = (r"^([-+.,\d]+)\pZ?%$", r"\1" if notation.percent == "number" else r"\1e-2")
        for pattern, replacement in (*_RESPELLINGS, percent):
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    point = matches(texts, _POINT) if notation.decimal != "," else all_false
    comma = matches(texts, _COMMA) if notation.decimal != "." else all_false
    ambiguous = point & comma & matches(texts, _EITHER)
    implies_point, implies_comma = bool((point & ~comma).any()), bool((comma & ~point).any())
    if not (implies_point or implies_comma):
        implies_point, implies_comma = notation.likely == ".", notation.likely == ","
    if implies_comma and not implies_point:
        point, ambiguous = point & ~ambiguous, all_false
    elif implies_point and not implies_comma:
        ambiguous = all_false
    elif not implies_comma and not notation.point_may_group:
        ambiguous = ambiguous & matches(texts, ".*,.*")
    numbers = np.full(len(texts), np.nan)
    _fill(numbers, texts, comma & ~point, thousands=".")
    _fill(numbers, texts, point & ~ambiguous, thousands=",")
    invalid = ~(point | comma | matches(texts, MISSING, null=True)) | np.isinf(numbers)
    return Parsed(numbers, invalid, ambiguous, has_units)


def _for_money(texts: pa.Array | pa.ChunkedArray, notation: Notation) -> Notation:
    """Amounts seldom have three decimals: `$1,234` is over a thousand, and `1.234 €` may be."""
    if not notation.point_may_group and matches(texts, r"\W*(US)?[$£¥₹].*").any():
        return replace(notation, likely=".")
    if matches(texts, f".*({CURRENCY}).*").any():
        return replace(notation, point_may_group=True, likely="," if notation.likely == "," else None)
    return notation


def _cast_at_once(texts: pa.Array | pa.ChunkedArray, notation: Notation) -> NDArray[np.float64] | None:
    """The usual column, with one mark and no thousands, needs no pattern."""
    mark = notation.decimal or notation.likely or (None if notation.point_may_group else ".")
    if mark != "." and pc.any(pc.match_substring(texts, ".")).as_py():
        return None
    plain = pc.replace_substring(texts, ",", ".") if mark == "," else texts
    try:
        return to_numpy(plain.cast(pa.float64()), np.float64, np.nan)
    except pa.ArrowInvalid:
        return None


def _fill(
    numbers: NDArray[np.float64], texts: pa.Array | pa.ChunkedArray, where: NDArray[np.bool_], thousands: str
) -> None:
    if where.any():
        plain = pc.replace_substring(texts.filter(from_numpy(where)), thousands, "")
        numbers[where] = to_numpy(pc.replace_substring(plain, ",", ".").cast(pa.float64()), np.float64)
