"""Between NumPy and Arrow. pyarrow's own converters import pandas, which takes longer than most jobs."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

CODED = pa.dictionary(pa.int32(), pa.string())


def arrow_buffer(*parts: bytes | bytearray | memoryview | pa.Buffer) -> pa.Buffer:
    """Joined in Arrow's own memory, so that none of its threads holds a Python object."""
    buffer = pa.allocate_buffer(sum(map(len, parts)))
    with pa.FixedSizeBufferWriter(buffer) as writer:
        for part in parts:
            writer.write(part)
    return buffer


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
    encoded = [text.encode("utf-8", "replace") if text else b"" for text in texts]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    buffers = [np.packbits(lengths > 0, bitorder="little"), offsets, b"".join(encoded)]
    array = pa.Array.from_buffers(pa.large_string(), len(encoded), [pa.py_buffer(part) for part in buffers])
    return array.cast(pa.string())


@lru_cache(maxsize=256)
def text_scalar(text: str) -> pa.Scalar:
    return pc.utf8_slice_codeunits(from_texts([f" {text}"]), 1)[0]


def to_numpy(column: pa.Array | pa.ChunkedArray, dtype: type[np.generic], null: float = 0) -> NDArray[Any]:
    """A new array of the column's numbers or booleans, with `null` where it has none."""
    result = np.empty(len(column), dtype)
    start = 0
    for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        if not len(chunk):
            continue
        if pa.types.is_boolean(chunk.type):
            chunk = chunk.cast(pa.uint8())
        part = result[start : start + len(chunk)]
        unmasked = pa.Array.from_buffers(
            chunk.type, len(chunk), [None, chunk.buffers()[1]], offset=chunk.offset
        )
        part[:] = np.from_dlpack(unmasked)
        if chunk.null_count:
            part[to_numpy(pc.is_null(chunk), np.bool_)] = null
        start += len(chunk)
    return result


def matches(texts: pa.Array | pa.ChunkedArray, pattern: str, *, null: bool = False) -> NDArray[np.bool_]:
    """Which texts the whole pattern fits, in either case."""
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True), np.bool_, null)


def translated(texts: pa.Array | pa.ChunkedArray, table: bytes) -> pa.Array:
    """As `bytes.translate` on each text, but in one pass over them all."""
    whole = pa.concat_arrays(texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts])
    validity, offsets, content = whole.buffers()
    content = pa.py_buffer(content.to_pybytes().translate(table))
    return pa.Array.from_buffers(whole.type, len(whole), [validity, offsets, content])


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


def look_up(values: NDArray[Any], indices: NDArray[np.int32], *, in_place: bool = False) -> NDArray[Any]:
    """values[indices], in blocks: NumPy widens indices to 64 bits first."""
    result = indices if in_place else np.empty(len(indices), values.dtype)
    for start in range(0, len(indices), 2**16):
        block = slice(start, start + 2**16)
        values.take(indices[block].astype(np.intp), out=result[block], mode="wrap")
    return result


def take(column: pa.ChunkedArray, indices: pa.Array) -> pa.ChunkedArray:
    """A few rows do not carry a large dictionary with them."""
    taken = column.take(indices)
    if pa.types.is_dictionary(taken.type) and any(
        len(chunk.dictionary) > len(taken) for chunk in taken.chunks
    ):
        return taken.cast(pa.string())
    return taken
