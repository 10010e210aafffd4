"""JSON Lines: one object a row."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.json as arrow_json
from pydantic_core import from_json

from assay_engine.datasets.header import Request, column_names
from assay_engine.datasets.numbers import Notation
from assay_engine.datasets.table import Table
from assay_engine.datasets.text import Text
from assay_engine.datasets.threads import on_all_cores
from assay_engine.datasets.values import concatenate, from_typed, from_values
from assay_engine.errors import InputError, check_limit

_BLOCK_BYTES = 2**20
_SAMPLE_BYTES, _SAMPLE_ROWS = 2**16, 60
_TYPES = {float: pa.float64(), int: pa.int64(), bool: pa.bool_()}

_Records = list[dict[str, Any]]


@dataclass(frozen=True)
class _Block:
    rows: int
    keys: Collection[str]
    column: Callable[[str], pa.Array]


def read_json_lines(text: Text, request: Request) -> Table:
    blob, decimal = text.blob, request.options.decimal
    chunks: dict[str, list[pa.Array]] = {}
    rows = 0
    for block in on_all_cores(partial(_parse, decimal=decimal), text.blocks(_BLOCK_BYTES)):
        if block is None:
            raise _bad_line(text)
        check_limit(blob.limits, "rows", rows + block.rows, "rows")
        chunks |= {key: [] for key in block.keys if key not in chunks}
        check_limit(blob.limits, "columns", len(chunks), "columns")
        for key, column in chunks.items():
            if rows and not column:
                blob.budget.spend(4 * rows)
                column.append(pa.nulls(rows, pa.string()))
            blob.budget.spend(4 * block.rows)  # Absent keys cost memory too.
            column.append(block.column(key) if key in block.keys else pa.nulls(block.rows, pa.string()))
        rows += block.rows
        if request.satisfied(rows):
            break
    names = column_names(list(chunks), blob)
    columns = {name: concatenate(own, decimal) for name, own in zip(names, chunks.values(), strict=True)}
    return Table(blob.name, columns, rows, notation=Notation(decimal))


def _parse(block: pa.Buffer, decimal: str | None) -> _Block | None:
    """None unless each line is an object."""
    # Arrow is several times faster, but takes only keys and types that it is told of, and no mixed column.
    *first_lines, _ = block[:_SAMPLE_BYTES].to_pybytes().split(b"\n", _SAMPLE_ROWS)
    if sample := _records(b"\n".join(first_lines)):
        with suppress(pa.ArrowException):
            table = arrow_json.read_json(
                pa.BufferReader(block),
                arrow_json.ReadOptions(use_threads=False, block_size=block.size + 1),
                arrow_json.ParseOptions(_schema(sample), unexpected_field_behavior="error"),
            )
            return _Block(table.num_rows, _keys(sample), lambda key: from_typed(table[key].combine_chunks()))
    if (records := _records(block.to_pybytes())) is None:
        return None
    return _Block(
        len(records), _keys(records), lambda key: from_values([row.get(key) for row in records], decimal)
    )


def _schema(sample: _Records) -> pa.Schema:
    def type_of(key: str) -> pa.DataType:
        kinds = {type(row.get(key)) for row in sample}
        return next((_TYPES[kind] for kind in _TYPES if kind in kinds), pa.string())

    return pa.schema({key: type_of(key) for key in _keys(sample)})


def _keys(records: _Records) -> Collection[str]:
    return dict.fromkeys(chain.from_iterable(records))


def _records(lines: bytes) -> _Records | None:
    filled = list(filter(None, (line.removeprefix(b"\xef\xbb\xbf").strip() for line in lines.splitlines())))
    try:
        records: _Records = from_json(b"[%b]" % b",".join(filled))
    except ValueError:
        return None
    return records if len(records) == len(filled) and set(map(type, records)) <= {dict} else None


def _bad_line(text: Text) -> InputError:
    with text.open() as lines:
        number = next(number for number, line in enumerate(lines, 1) if _records(line.encode()) is None)
    return InputError(
        f"Line {number:,} of {text.blob.name} is not one JSON object. Write one object a line, as pandas "
        "does with to_json(orient='records', lines=True)."
    )
