"""JSON Lines: one object a row."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json
from pydantic_core import from_json

from assay_engine.datasets.header import SAMPLE_ROWS, Request, column_names
from assay_engine.datasets.numbers import Notation
from assay_engine.datasets.table import Table
from assay_engine.datasets.text import Text
from assay_engine.datasets.threads import on_all_cores
from assay_engine.datasets.values import EXACT_INTEGERS, concatenate, from_typed, from_values
from assay_engine.errors import InputError, check_limit

_BLOCK_BYTES = 2**20
_SAMPLE_BYTES = 2**16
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
    if (table := _parse_with_arrow(block)) is not None:
        return _Block(
            table.num_rows,
            dict.fromkeys(table.column_names),
            lambda key: from_typed(table[key].combine_chunks()),
        )
    if (records := _records(block.to_pybytes())) is None:
        return None
    return _Block(
        len(records), _keys(records), lambda key: from_values([row.get(key) for row in records], decimal)
    )


def _parse_with_arrow(block: pa.Buffer) -> pa.Table | None:
    """Several times faster, but it takes only keys and types that it is told of, and no mixed column."""
    *first_lines, _ = block[:_SAMPLE_BYTES].to_pybytes().split(b"\n", SAMPLE_ROWS)
    schema = _schema(_records(b"\n".join(first_lines)) or [])
    most_rows = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("{"))
    # Arrow would give memory to every absent key before a limit could refuse it.
    if not 0 < len(schema) * most_rows <= block.size:
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(block),
            arrow_json.ReadOptions(use_threads=False, block_size=block.size + 1),
            arrow_json.ParseOptions(schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    # Among floats, long ids would have been rounded into one another.
    largest = (pc.max(pc.abs(column)).as_py() for column in table.columns if column.type == pa.float64())
    return None if any(size >= EXACT_INTEGERS for size in largest) else table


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
