"""Checking that the training table and the test table write their numbers alike."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from assay_engine.data.formats.values import concatenate
from assay_engine.data.names import name_key
from assay_engine.data.table.numbers import Notation, parse_numbers
from assay_engine.data.table.table import Part, Table
from assay_engine.errors import InputError


def check_same_notation(train: Table, test: Table, columns: Iterable[str]) -> None:
    """Refuse what would be refused between two sources: other units, or an unclear decimal mark."""
    in_test = set(map(name_key, test.names))
    for name in columns:
        # A missing column, or text among numbers, is reported where the column is read.
        if name_key(name) in in_test and train.is_numeric(name) and test.is_numeric(name):
            pooled = _pooled(train, test, name)
            pooled.numbers(name)  # Raises if the units clash.
            _check_decimal_marks(pooled, name, train, test)


def _parts(table: Table) -> tuple[Part, ...]:
    return table.parts or (Part(table.name, table.rows, table.notation),)


def _pooled(train: Table, test: Table, name: str) -> Table:
    chunks = [chunk for table in (train, test) for chunk in table.columns[table.resolve(name)].chunks]
    column = concatenate(chunks, train.notation.decimal)
    parts = (*_parts(train), *_parts(test))
    return replace(train, columns={name: column}, rows=len(column), row_numbers=None, parts=parts)


def _check_decimal_marks(pooled: Table, name: str, train: Table, test: Table) -> None:
    """`2.500` in a file that shows no decimal mark must not mean something else than in the other file."""
    unsettled = np.repeat(
        [not (part.notation.decimal or part.notation.likely) for part in pooled.parts],
        [part.rows for part in pooled.parts],
    )
    if not unsettled.any():
        return
    notation = Notation(point_may_group=True, percent=train.notation.percent)
    together = parse_numbers(pooled.columns[name].cast(pa.string()), notation).numbers
    apart = np.concatenate([train.numbers(name), test.numbers(name)])
    # The two readings of a mark differ by a factor of 1,000.
    if (differs := unsettled & (np.abs(together) > 100 * np.abs(apart))).any():
        raise InputError(
            f"{pooled.cell(name, int(differs.argmax()))}, but the other file uses that mark for thousands. "
            "Give the decimal mark with --decimal, or save both files the same way."
        )
