"""Currency and percent signs beside numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assay_engine.data.table.arrow import encode, is_number_type

_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|RUB|TRY|SGD|HKD"
CURRENCY = rf"[A-Z]{{0,2}}\$|[£¥€₹₩₽₺₪₫₱₦₴฿]|{_CODES}|kr\.?|zł|Kč"
"""Letter codes are listed, so that an identifier such as `SKU 12` stays text."""
_SYNONYMS = {"US$": "$", "USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "BRL": "R$", "kr.": "kr"}


def unit_of(column: pa.ChunkedArray, percent: str | None) -> str:
    """A number column's currency sign, `%` if its percentages are read as fractions, or else nothing."""
    if is_number_type(column.type):
        return ""
    pattern = CURRENCY if percent == "number" else f"%|{CURRENCY}"
    texts = pc.utf8_normalize(column.cast(pa.string()), "NFKC")
    signs = pc.struct_field(pc.extract_regex(texts, f"(?P<unit>{pattern})").drop_null(), "unit")
    return usual_sign(signs[0].as_py()) if len(signs) else ""


def usual_sign(sign: str) -> str:
    return _SYNONYMS.get(sign, sign)


def find_unit_clash(
    texts: pa.ChunkedArray, numbers: NDArray[np.float64], *, percent_stated: bool
) -> tuple[int, str] | None:
    """The first row whose unit cannot be compared with the rest of its column, and the reason."""
    found = pc.extract_regex(pc.utf8_normalize(texts, "NFKC"), f"(?P<unit>%|{CURRENCY})")
    signs, indices = encode(pc.struct_field(found, "unit"))
    units = list(map(usual_sign, signs.to_pylist()))
    if len(set(units)) > 1:
        others = np.array([*(unit != units[0] for unit in units), False])[indices]
        return int(others.argmax()), f"but other rows are in {units[0]}. Convert the column to one unit."
    if units != ["%"] or percent_stated:
        return None
    # Zero is the same on both scales.
    sized = np.abs(numbers) > 0
    signed, bare = sized & (indices >= 0), sized & (indices < 0)
    if not (signed.any() and bare.any()) or _are_fractions(np.abs(numbers[bare]), np.abs(numbers[signed])):
        return None
    return int(bare.argmax()), (
        "but other rows have a percent sign. Give --percent fraction if 12% is 0.12 in this column, "
        "or --percent number if it is 12."
    )


def _are_fractions(bare: NDArray[np.float64], percentages: NDArray[np.float64]) -> bool:
    """Whether the bare numbers are on the scale of the percentages as fractions, not 100 times it."""
    return bool(bare.max() <= max(1, percentages.max()) and np.median(bare) < 5 * np.median(percentages))
