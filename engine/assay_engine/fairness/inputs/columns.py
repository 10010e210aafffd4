"""Casting the table's columns by role."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from assay.schemas.fairness import FairnessOptions
from assay_engine.data.names import quoted
from assay_engine.data.table.arrow import to_numpy
from assay_engine.data.table.categories import Categories, value_key
from assay_engine.data.table.numbers import MISSING
from assay_engine.data.table.table import Table
from assay_engine.errors import InputError
from assay_engine.fairness.groups.shares import Codes, Design

HEAD_ROWS = 2**14


def first_rows(table: Table, name: str, most: int) -> Table:
    """Of one column. Sliced before it is taken, since taking alone reads the whole column."""
    own, rows = table.resolve(name), min(table.rows, most)
    return replace(table, columns={own: table.columns[own][:rows]}, rows=rows).take(np.arange(rows))


def few_categories(table: Table, name: str, check: Callable[[Categories], None]) -> Categories:
    """`check` sees the first rows first, so that a column of a million distinct values is refused quickly."""
    if table.rows > 8 * HEAD_ROWS:
        check(first_rows(table, name, HEAD_ROWS).categories(name))
    categories = table.categories(name)
    check(categories)
    return categories


def ambiguous_classes(columns: Sequence[Categories], meant: set[str], options: FairnessOptions) -> set[str]:
    """`None` and `-` often mark a missing value, and often a class. Those that are classes here."""
    keys = [set(map(value_key, column.labels)) for column in columns]
    others = {key for own in keys for key in own if not re.fullmatch(MISSING, key)}
    found = set()
    for word in {"none", "-"} - meant:
        if len(others) < 2:
            found.add(word)
        elif all(word in own for own in keys):
            # Against one positive class, a missing prediction would silently count as a negative.
            if options.positive:
                raise InputError(
                    f"Column {quoted(columns[0].column)} holds {quoted(word)}. If that is a class, say so "
                    f"with --classes={word}; if it marks a missing value, leave those cells empty."
                )
            found.add(word)
    return found


def read_design(table: Table, options: FairnessOptions) -> Design:
    person = _read_people(table, options.person) if options.person else None
    if not options.weight:
        return Design(person=person)
    weight = table.numbers(options.weight)
    if (bad := ~(weight >= 0)).any():
        raise InputError(f"{table.cell(options.weight, int(bad.argmax()))}. Every weight must be 0 or more.")
    if not weight.any():
        raise InputError(f"Every weight in column {quoted(options.weight)} is 0.")
    # Only their ratios matter. A power of two keeps them exact, and their squares in range.
    weight = np.ldexp(weight, -np.frexp(weight.max())[1])
    return Design(weight, weight**2, person)


def _read_people(table: Table, name: str) -> Codes:
    text = table.columns[table.resolve(name)].cast(pa.large_string())
    ids = pc.utf8_lower(pc.utf8_trim_whitespace(text)).combine_chunks()
    person = to_numpy(ids.dictionary_encode().indices, np.int32, -1)
    if (missing := to_numpy(pc.binary_length(ids), np.int64) == 0).any():
        raise InputError(f"{table.cell(name, int(missing.argmax()))}. With --person, every row needs an id.")
    return person
