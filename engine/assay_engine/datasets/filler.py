"""Rows and columns that programs add to a table, and that are no data."""

import re
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow.compute as pc

from assay_engine.datasets.arrow import to_numpy
from assay_engine.datasets.header import UNNAMED
from assay_engine.datasets.names import fold
from assay_engine.datasets.table import Table
from assay_engine.errors import InputError

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|somme|totale|totaal):?")
_CAPTION_COLUMNS = 3


def without_filler(table: Table) -> Table:
    table = _without_total(_without_empty_rows(table))
    return table.select([name for name in table.names if not _is_margin(table, name)])


def _without_empty_rows(table: Table) -> Table:
    """Those of a spreadsheet stay in it when it is converted to Parquet or JSON Lines."""
    if not all(column.null_count for column in table.columns.values()):
        return table
    filled = to_numpy(reduce(pc.or_, map(pc.is_valid, table.columns.values())), np.bool_)
    return table if filled.all() else replace(table.take(filled), row_numbers=None)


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
