"""Columns from the formats that type their values: JSON Lines, workbooks and Parquet.

A column of numbers stays one. Any other becomes text, so `1` beside `"1"` is no error.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from assay_engine.data.table.arrow import CODED, from_numpy, from_texts, is_number_type, text_scalar, to_numpy

EXACT_INTEGERS = 2**53
"""A float holds every integer below this."""


def from_values(values: Sequence[Any], decimal: str | None) -> pa.Array:
    """`decimal` is the mark that the user gave for the texts among them."""
    with suppress(TypeError):
        # Where all are text, one split is several times as fast as a conversion of each.
        texts = pc.split_pattern(from_texts(["\0".join(values)]), "\0").flatten()
        if len(texts) == len(values):
            return pc.if_else(pc.equal(texts, text_scalar("")), pa.NA, texts)
    kinds = set(map(type, values))
    with suppress(OverflowError):
        if kinds == {int}:
            return from_numpy(np.fromiter(values, np.int64, len(values)))
        if kinds & {int, float} and kinds <= {int, float, type(None)}:
            floats = np.fromiter(values, np.float64, len(values))
            if int not in kinds or np.nanmax(np.abs(floats)) < EXACT_INTEGERS:
                numbers = pc.if_else(pc.is_nan(numbers := from_numpy(floats)), pa.NA, numbers)
                with suppress(pa.ArrowInvalid):
                    return numbers.cast(pa.int64())  # Excel stores every number as a float.
                return numbers
    texts = from_texts(values if kinds == {str, type(None)} else map(as_text, values))
    if float not in kinds:
        return texts
    is_float = from_numpy(np.array([type(value) is float for value in values]))
    return pc.if_else(is_float, _unambiguous(texts, decimal), texts)


def as_text(value: object) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())  # Excel stores every date with a time.
    return "" if value is None else str(value)


def from_typed(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column.cast(CODED)
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    if is_number_type(column.type):
        return column
    if pa.types.is_boolean(column.type):
        return pc.utf8_capitalize(column.cast(pa.string())).dictionary_encode()
    return column.cast(pa.string())


def concatenate(chunks: Sequence[pa.Array], decimal: str | None) -> pa.ChunkedArray:
    """One column, as text if the chunks' types differ."""
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = [
            _unambiguous(_digits(chunk), decimal)
            if pa.types.is_floating(chunk.type)
            else chunk.cast(pa.string())
            for chunk in chunks
        ]
    return pa.chunked_array(chunks)


def _digits(floats: pa.Array) -> pa.Array:
    """Whole numbers are spelt as integers, so that an id stays one id: not 1.2345678901e+10."""
    numbers = to_numpy(floats, np.float64, np.nan)
    whole = from_numpy((numbers == np.trunc(numbers)) & (np.abs(numbers) < EXACT_INTEGERS))
    return pc.if_else(whole, floats.cast(pa.int64(), safe=False).cast(pa.string()), floats.cast(pa.string()))


def _unambiguous(numbers: pa.Array, decimal: str | None) -> pa.Array:
    """Write floats so that any notation reads them alike: 1.234 becomes 1.2340, which is not thousands."""
    numbers = pc.replace_substring_regex(numbers, r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\10")
    return pc.replace_substring(numbers, ".", decimal) if decimal else numbers
