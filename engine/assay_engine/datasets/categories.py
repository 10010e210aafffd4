"""A column as groups, with the spellings of one value merged."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from assay_engine.datasets.names import listing, quoted, tidy
from assay_engine.datasets.numbers import MISSING
from assay_engine.errors import InputError

# Not `01234` or `1E5`, which are codes, nor `1,000`, which could be a thousand.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d+(e[+-]?\d\d?)?|,\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = re.compile(MISSING)
_TRUTH = {"true": "1", "false": "0", "1": "true", "0": "false"}


@dataclass(frozen=True)
class Categories:
    column: str
    codes: NDArray[np.int32]
    """Each row's index in `labels`, or -1 where it is missing."""
    labels: tuple[str, ...]
    """The commonest spelling of each value that occurs, sorted: numbers by size, then words."""

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """Rows per label."""
        return _tally(self.codes, len(self.labels))

    def index(self, value: str) -> int | None:
        """The code of a value as a user would type it, if it occurs."""
        keys, key = [value_key(label) for label in self.labels], value_key(value)
        return next((keys.index(other) for other in (key, _TRUTH.get(key)) if other in keys), None)

    def find(self, value: str, option: str = "The value") -> int:
        """As `index`, but refuses a value that does not occur, naming the `option` that gave it."""
        code = self.index(value)
        if code is None:
            raise InputError(
                f"{option} {quoted(value)} does not occur in column {quoted(self.column)}, "
                f"which holds {listing(self.labels) or 'nothing'}."
            )
        return code


def value_key(text: str) -> str:
    """Equal for spellings of one value: `Male` and ` male`, `1` and `1.0`."""
    key = tidy(text).casefold()
    if not _is_number(key):
        return key
    digits = f"{Decimal(key.replace(',', '.')):f}"
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def _is_number(key: str) -> bool:
    return bool(_NUMBER.fullmatch(key)) and not _THOUSANDS.fullmatch(key)


def _tally(codes: NDArray[np.int32], size: int) -> NDArray[np.int64]:
    # In blocks: bincount widens its input to 64 bits.
    counts = np.zeros(size + 1, np.int64)
    for start in range(0, len(codes), 2**20):
        counts += np.bincount(codes[start : start + 2**20] + 1, minlength=size + 1)
    return counts[1:]


def merge_spellings(column: str, texts: Sequence[str], indices: NDArray[np.int32]) -> Categories:
    """Categories from a column's distinct `texts` and each row's index among them."""
    keys = [value_key(text) for text in texts]
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, key, count in zip(texts, keys, _tally(indices, len(texts)).tolist(), strict=True):
        if key and count:
            spellings[key][tidy(text)] += count
    numbers = sorted(filter(_is_number, spellings), key=Decimal)
    words = sorted(spellings.keys() - set(numbers))
    valued = [word for word in words if not _MISSING.fullmatch(word)]
    if set(valued) <= {"true", "false"} and (numbers or valued):
        words = valued
    labels = numbers + [max(sorted(spellings[word]), key=spellings[word].__getitem__) for word in words]
    code_of = {key: code for code, key in enumerate(numbers + words)}
    recode = np.array([*(code_of.get(key, -1) for key in keys), -1], np.int32)
    return Categories(column, recode[indices], tuple(labels))
