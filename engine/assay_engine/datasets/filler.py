"""Rows and columns that programs add to a table, and that are no data."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assay_engine.datasets.arrow import CODED, encode, is_number_type, text_scalar, to_numpy
from assay_engine.datasets.header import UNNAMED
from assay_engine.datasets.names import fold
from assay_engine.datasets.table import Table
from assay_engine.errors import InputError

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|somme|totale|totaal):?")
_CAPTION_COLUMNS = 3
_PADDING = " \t\xa0\ufeff"


def without_filler(table: Table) -> Table:
    table = _without_total(table)
    return table.select([name for name in table.names if not _is_margin(table, name)])


def without_blanks_and_headers(table: Table, header: Sequence[str] | None) -> Table:
    """Tables that were joined repeat their header."""
    skipped = _rows_holding(table, [""] * len(table.names))
    if header is not None and (repeated := _rows_holding(table, header)).any():
        note = f"{table.name}: the header recurs among the rows ({repeated.sum():,}), and was skipped."
        table, skipped = replace(table, notes=(*table.notes, note)), skipped | repeated
    return replace(table.take(~skipped), row_numbers=None) if skipped.any() else table


def _rows_holding(table: Table, cells: Sequence[str]) -> NDArray[np.bool_]:
    """Which rows hold just these cells, give or take spaces."""
    found = np.ones(table.rows, bool)
    # Dictionaries first: one of them nearly always rules out every row.
    for column, cell in sorted(
        zip(table.columns.values(), cells, strict=True), key=lambda pair: pair[0].type != CODED
    ):
        wanted = cell.strip(_PADDING)
        if not found.any() or (is_number_type(column.type) and not wanted and not column.null_count):
            return np.zeros(table.rows, bool)
        texts, indices = encode(column) if column.type == CODED else (column.cast(pa.string()), slice(-1))
        equal = to_numpy(pc.equal(pc.utf8_trim(texts, _PADDING), text_scalar(wanted)), np.bool_, not wanted)
        found &= np.append(equal, not wanted)[indices]
    return found


def _without_total(table: Table) -> Table:
    """A last row that is captioned as a total, and in some column is one."""
    last = table.rows - 1
    if last < 2 or not any(_ends_in_caption(table, name) for name in table.names[:_CAPTION_COLUMNS]):
        return table
    if not any(_ends_in_sum(table, name) for name in table.names):
        return table
    columns = {name: column[:last] for name, column in table.columns.items()}
    note = f"{table.name}: the last row is a total of the others, and was skipped."
    return replace(table, columns=columns, rows=last, notes=(*table.notes, note))


def _ends_in_caption(table: Table, name: str) -> bool:
    """A word that other rows hold too, as in a loss that is `total`, is a value."""
    cell = table.columns[name][-1].as_py()
    if not (isinstance(cell, str) and _TOTAL.fullmatch(fold(cell))):
        return False
    groups = table.categories(name)
    return bool(groups.counts[groups.codes[-1]] == 1)


def _ends_in_sum(table: Table, name: str) -> bool:
    try:
        numbers = np.nan_to_num(table.numbers(name))
    except InputError:
        return False
    terms, total = numbers[:-1], numbers[-1]
    # The cells may have been rounded after they were added.
    return bool(total and np.count_nonzero(terms) > 1 and np.isclose(terms.sum(), total, 1e-3, 0))


def _is_margin(table: Table, name: str) -> bool:
    """An empty column, or the row index that pandas and R write, without a name."""
    if not name.startswith(UNNAMED):
        return False
    if table.columns[name].null_count == table.rows:
        return True
    return (
        name == f"{UNNAMED}0" and table.is_numeric(name) and len(np.unique(table.numbers(name))) == table.rows
    )
