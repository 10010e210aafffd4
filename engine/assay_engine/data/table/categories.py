"""A column as groups, with the spellings of one value merged."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from assay_engine.data.names import fold, listing, quoted, tidy
from assay_engine.data.table.numbers import MISSING
from assay_engine.errors import InputError

# Not `01234` or `1E5`, which are codes, nor `1,000`, which could be a thousand.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d+(e[+-]?\d\d?)?|e[+-]\d\d?|,\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_PLAIN = re.compile(r"\d+|[a-z][\w-]*", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(r"(0|[1-9]\d*)\.[1-9]\d?0")
_ONE_DECIMAL = re.compile(r"\d+\.\d")
_MISSING = re.compile(MISSING)
_COUNTED_AT_ONCE = 2**16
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
        return _count_codes(self.codes, len(self.labels))

    def index(self, value: str) -> int | None:
        """The code of a value as a user would type it, if it occurs."""
        if value.strip() in self.labels:
            return self.labels.index(value.strip())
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
    """Equal for spellings of one value: `Male` and ` male.`, `1` and `1.0`."""
    if _PLAIN.fullmatch(text):
        return text.lower()
    key = fold(text)
    key = key.removesuffix(".") or key
    if not _is_number(key):
        return key
    digits = f"{Decimal(key.replace(',', '.')):f}"
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def version_numbers(texts: Iterable[str]) -> set[str]:
    """The texts such as `1.10` whose last zero counts: beside `1.1` or `1.9`, it cannot be padding."""
    texts = [text.strip() for text in texts if "." in text]
    return set(filter(_VERSION.fullmatch, texts)) if any(map(_ONE_DECIMAL.fullmatch, texts)) else set()


def version_key(text: str) -> str:
    """As `value_key`, but `1.10` is not `1.1`. For labels that one column may have kept apart."""
    return text.strip() if _VERSION.fullmatch(text.strip()) else value_key(text)


def key_among(labels: Iterable[str]) -> Callable[[str], str]:
    """The key that keeps these labels apart, and merges as many other spellings as it can."""
    return version_key if version_numbers(labels) else value_key


def _is_number(key: str) -> bool:
    return bool(_NUMBER.fullmatch(key)) and not _THOUSANDS.fullmatch(key)


def _count_codes(codes: NDArray[np.int32], size: int) -> NDArray[np.int64]:
    """In slices, since `bincount` first copies its input to int64."""
    step = max(size, _COUNTED_AT_ONCE)
    counts = np.zeros(size + 1, np.int64)
    for start in range(0, len(codes), step):
        counts += np.bincount(codes[start : start + step] + 1, minlength=size + 1)
    return counts[1:]


def merge_spellings(column: str, texts: Sequence[str], indices: NDArray[np.int32]) -> Categories:
    """Categories from a column's distinct `texts` and each row's index among them."""
    # A file that mixes encodings is read as Windows-1252, which gives `Zürich` a second spelling.
    misdecoded = {text.encode().decode("cp1252", "replace"): text for text in texts if not text.isascii()}
    texts = [misdecoded.get(text, text) for text in texts]
    counts = _count_codes(indices, len(texts)).tolist()
    keys = [value_key(text) if count else "" for text, count in zip(texts, counts, strict=True)]
    if versions := version_numbers(text for text, count in zip(texts, counts, strict=True) if count):
        keys = [
            text.strip() if key and text.strip() in versions else key
            for text, key in zip(texts, keys, strict=True)
        ]
    commonest: dict[str, int] = {}
    for index, key in enumerate(keys):
        other = commonest.setdefault(key, index)
        if other != index and (-counts[index], texts[index]) < (-counts[other], texts[other]):
            commonest[key] = index
    commonest.pop("", None)
    numbers = sorted(filter(_is_number, commonest), key=lambda key: (Decimal(key), key))
    words = sorted(commonest.keys() - set(numbers))
    if all(word in _TRUTH or _MISSING.fullmatch(word) for word in words):
        truths = [word for word in words if word in _TRUTH]
        words = truths if numbers or truths or words == ["nan"] else words
    labels = numbers + [tidy(texts[commonest[word]]) for word in words]
    code_of = {key: code for code, key in enumerate(numbers + words)}
    recode = np.array([*(code_of.get(key, -1) for key in keys), -1], np.int32)
    return Categories(column, recode[indices], tuple(labels))


def without_placeholders(column: Categories, meant: set[str]) -> Categories:
    """A group may be called NA, but an outcome of NA is a missing one, unless its key is in `meant`."""
    keys = [value_key(label) for label in column.labels]
    return keep_values(column, [key in meant or not re.fullmatch(MISSING, key) for key in keys])


def keep_values(column: Categories, kept: Sequence[bool]) -> Categories:
    """The rows of every other label become missing."""
    if all(kept):
        return column
    recode = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
    labels = tuple(label for label, keep in zip(column.labels, kept, strict=True) if keep)
    return Categories(column.column, recode[column.codes], labels)
