"""JSON Lines: one object a row. A column of mixed types becomes text, so `1` beside `"1"` is no error."""

import io
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from assay_engine.datasets.arrow import concatenate, from_numpy, from_texts
from assay_engine.datasets.blobs import Blob
from assay_engine.datasets.header import Request, choose_columns
from assay_engine.datasets.names import name_key
from assay_engine.datasets.numbers import Notation
from assay_engine.datasets.table import Table
from assay_engine.datasets.text import open_text
from assay_engine.errors import InputError, check_limit

_LINE_CHARS = 2**22
_BLOCK_CHARS = 2**19


def read_json_lines(blob: Blob, encoding: str, request: Request) -> Table:
    wanted = None if request.columns is None else set(map(name_key, request.columns))
    chunks: dict[str, list[pa.Array]] = {}
    rows = 0
    for batch in _batches(blob, encoding):
        check_limit(blob.limits, "rows", rows + len(batch), "rows")
        chunks |= {key: [] for key in dict.fromkeys(chain.from_iterable(batch)) if key not in chunks}
        check_limit(blob.limits, "columns", len(chunks), "columns")
        for key, column in chunks.items():
            if wanted is not None and name_key(key) not in wanted:
                continue
            earlier = [pa.nulls(rows, pa.string())] if rows and not column else []
            column += [*earlier, _column([record.get(key) for record in batch])]
            blob.budget.spend(4 * len(batch))  # Absent keys cost memory too.
        rows += len(batch)
        if request.satisfied(rows):
            break
    columns = list(chunks.values())
    kept = choose_columns(list(chunks), request, blob)
    return Table(
        blob.name,
        {
            name: concatenate([pa.chunked_array([chunk]) for chunk in columns[index]])
            for name, index in kept.items()
        },
        rows,
        notation=Notation(request.options.decimal),
    )


def _batches(blob: Blob, encoding: str) -> Iterator[list[dict[str, Any]]]:
    lines_read = 0
    with open_text(blob, encoding) as text:
        while block := text.read(_BLOCK_CHARS) + text.readline(_LINE_CHARS):
            lines = [line.strip("\ufeff \t") for line in io.StringIO(block, newline=None).read().split("\n")]
            records = _objects([line for line in lines if line])
            if records is None:
                bad = next(index for index, line in enumerate(lines) if line and _objects([line]) is None)
                raise InputError(
                    f"Line {lines_read + bad + 1:,} of {blob.name} is not one JSON object. Write one object "
                    "a line, as pandas does with to_json(orient='records', lines=True)."
                )
            lines_read += len(lines) - 1
            if records:
                yield records


def _objects(lines: list[str]) -> list[dict[str, Any]] | None:
    try:
        records: list[dict[str, Any]] = from_json(f"[{','.join(lines)}]")
    except ValueError:
        return None
    return records if len(records) == len(lines) and set(map(type, records)) <= {dict} else None


def _column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values))
    if kinds == {float}:
        return from_numpy(np.array(values))
    if kinds & {dict, list}:
        return from_texts(map(_text, values))
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    indices = np.fromiter(map(codes.__getitem__, values), np.int32, len(values))
    return from_texts(map(_text, codes)).take(from_numpy(indices))


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, (dict, list)) else str(value)
