"""Between NumPy and Arrow. pyarrow's own converters import pandas, which takes longer than most jobs."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

CODED = pa.dictionary(pa.int32(), pa.string())


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """A one-dimensional array of numbers, booleans or text."""
    if values.dtype.kind == "b":
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    if values.dtype.kind not in "iuf":
        return from_texts(None if value is None else str(value) for value in values.tolist())
    dtype = np.dtype(np.float32) if values.dtype == np.float16 else values.dtype.newbyteorder("=")
    values = np.ascontiguousarray(values, dtype)
    return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), len(values), [None, pa.py_buffer(values)])


def from_texts(texts: Iterable[str | None]) -> pa.Array:
    """None and the empty text become null."""
    builder = pa.lib.StringBuilder()
    builder.append_values([text.encode(errors="replace") if text else None for text in texts])
    return builder.finish()


@lru_cache(maxsize=256)
def text_scalar(text: str) -> pa.Scalar:
    return pc.utf8_slice_codeunits(from_texts([f" {text}"]), 1)[0]


def to_numpy(column: pa.Array | pa.ChunkedArray, dtype: type[np.generic], null: float = 0) -> NDArray[Any]:
    """A new array of the column's numbers or booleans, with `null` where it has none."""
    fill = from_numpy(np.array([null], np.uint8 if dtype is np.bool_ else dtype))[0]
    filled = column if column.type == fill.type else column.cast(fill.type, safe=False)
    filled = pc.coalesce(filled, fill) if column.null_count else filled
    chunks = filled.chunks if isinstance(filled, pa.ChunkedArray) else [filled]
    return np.concatenate([np.empty(0, dtype), *(np.from_dlpack(chunk).view(dtype) for chunk in chunks)])


def matches(texts: pa.Array | pa.ChunkedArray, pattern: str, *, null: bool = False) -> NDArray[np.bool_]:
    """Which texts the whole pattern fits, in either case."""
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True), np.bool_, null)


def is_number_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def encode(column: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int32]]:
    """The column's distinct values, and each row's index among them, -1 for null."""
    is_coded = pa.types.is_dictionary(column.type)
    chunks = (column.unify_dictionaries() if is_coded else column.dictionary_encode()).chunks
    if not chunks:
        return from_texts([]), np.empty(0, np.int32)
    indices = pa.chunked_array([chunk.indices for chunk in chunks])
    return chunks[-1].dictionary, to_numpy(indices, np.int32, -1)


def take(column: pa.ChunkedArray, indices: pa.Array) -> pa.ChunkedArray:
    """The rows at `indices`, decoded if their dictionary is longer than they are."""
    taken = column.take(indices)
    if pa.types.is_dictionary(taken.type) and any(
        len(chunk.dictionary) > len(taken) for chunk in taken.chunks
    ):
        return taken.cast(pa.string())
    return taken
