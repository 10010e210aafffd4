"""JSON Lines: one object a row. Arrow's own reader would refuse a column that mixes numbers and text."""

from itertools import chain
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from assay_engine.data.formats.blobs import Blob
from assay_engine.data.formats.values import concatenate, from_values
from assay_engine.data.table.header import Request, column_names
from assay_engine.data.table.numbers import Notation
from assay_engine.data.table.table import Table
from assay_engine.errors import InputError, check_limit

_BATCH_ROWS = 2000
"""Rows are Python objects only a batch at a time."""


def read_json_lines(blob: Blob, content: bytes, request: Request) -> Table:
    decimal, lines = request.options.decimal, content.splitlines()
    chunks: dict[str, list[pa.Array]] = {}
    rows = 0
    for start in range(0, len(lines), _BATCH_ROWS):
        records = _records(lines[start : start + _BATCH_ROWS], start, blob.name)
        new_keys = [key for key in dict.fromkeys(chain.from_iterable(records)) if key not in chunks]
        check_limit(blob.limits, "rows", rows + len(records), "rows")
        check_limit(blob.limits, "columns", len(chunks) + len(new_keys), "columns")
        # Absent keys take memory too.
        blob.budget.spend(4 * (len(chunks) * len(records) + len(new_keys) * (rows + len(records))))
        chunks |= {key: [pa.nulls(rows, pa.string())] if rows else [] for key in new_keys}
        for key, column in chunks.items():
            column.append(from_values([record.get(key) for record in records], decimal))
        rows += len(records)
        if request.satisfied(rows):
            break
    names = column_names(list(chunks), blob)
    columns = {name: concatenate(own, decimal) for name, own in zip(names, chunks.values(), strict=True)}
    return Table(blob.name, columns, rows, notation=Notation(decimal))


def _records(lines: list[bytes], lines_above: int, file: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(lines, lines_above + 1):
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        try:
            record = from_json(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"Line {number:,} of {file} is not one JSON object. Write one object a line, as pandas "
                "does with to_json(orient='records', lines=True)."
            )
        records.append(record)
    return records
