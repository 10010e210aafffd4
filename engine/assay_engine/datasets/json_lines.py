"""JSON Lines: one object a row. Values are kept as text, so `1` beside `"1"` is no error."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from assay_engine.datasets.arrow import from_texts
from assay_engine.datasets.blobs import Blob
from assay_engine.datasets.header import Request, choose_columns
from assay_engine.datasets.names import name_key
from assay_engine.datasets.numbers import Notation
from assay_engine.datasets.table import Table
from assay_engine.datasets.text import open_text
from assay_engine.errors import InputError, check_limit

_LINE_CHARS = 2**22
_BATCH_ROWS = 8192


def read_json_lines(blob: Blob, encoding: str, request: Request) -> Table:
    wanted = None if request.columns is None else set(map(name_key, request.columns))
    chunks: dict[str, list[pa.Array]] = {}
    rows = 0
    records = islice(_records(blob, encoding), request.max_rows)
    while batch := list(islice(records, _BATCH_ROWS)):
        check_limit(blob.limits, "rows", rows + len(batch), "rows")
        for keys in dict.fromkeys(map(tuple, batch)):
            chunks |= {key: [] for key in keys if key not in chunks}
            check_limit(blob.limits, "columns", len(chunks), "columns")
        for key, column in chunks.items():
            if wanted is not None and name_key(key) not in wanted:
                continue
            earlier = [pa.nulls(rows, pa.string())] if rows and not column else []
            column += [*earlier, from_texts([_text(record.get(key)) for record in batch])]
            blob.budget.spend(4 * len(batch))  # Absent keys cost memory too.
        rows += len(batch)
    columns = list(chunks.values())
    kept = choose_columns(list(chunks), request, blob)
    return Table(
        blob.name,
        {name: pa.chunked_array(columns[index], pa.string()) for name, index in kept.items()},
        rows,
        notation=Notation(request.options.decimal),
    )


def _records(blob: Blob, encoding: str) -> Iterator[dict[str, Any]]:
    with open_text(blob, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(_LINE_CHARS), ""), 1):
            if not (line := line.strip("\ufeff \t\r\n")):
                continue
            try:
                record = from_json(line)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"Line {number:,} of {blob.name} is not one JSON object. Write one object a line, "
                    "as pandas does with to_json(orient='records', lines=True)."
                )
            yield record


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, (dict, list)) else str(value)
