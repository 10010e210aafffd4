"""The columns that describe a person, and bounded samples of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from assay.schemas.fairness import FairnessOptions
from assay_engine.data.table.table import Table
from assay_engine.errors import InputError
from assay_engine.fairness.groups.shares import Codes, Floats
from assay_engine.fairness.inputs.columns import first_rows

MOST_FEATURES = 300
"""Columns of a table searched for proxies and near pairs."""
NO_FEATURES = "The table has no other columns."


@dataclass(frozen=True)
class Feature:
    """One column of a sample: numbers with NaN for missing, or category codes with -1."""

    name: str
    numbers: Floats | None
    codes: Codes | None


def other_columns(table: Table, options: FairnessOptions) -> list[str]:
    """Those with no part to play but, perhaps, that of a protected column. In the table's order."""
    parts = (
        options.label,
        options.prediction,
        options.score,
        options.weight,
        options.person,
        *options.ignore,
    )
    taken = {table.resolve(name) for name in parts if name}
    return [name for name in table.names if name not in taken]


def counts_rows(table: Table, name: str) -> bool:
    """Whether the column is a running number, some rows of which may have been removed."""
    head = first_rows(table, name, 100)
    numbers = _read_feature(head, name).numbers
    if numbers is None or head.rows <= 10:
        return False
    return bool((numbers[1:] > numbers[:-1]).all() and np.median(numbers[1:] - numbers[:-1]) == 1)


def sample_rows(rows: int, most: int, seed: int) -> Codes:
    """In random order, so that any stretch of it is a sample too."""
    return np.random.default_rng(seed).choice(rows, min(rows, most), replace=False)


def read_features(sample: Table, names: Sequence[str]) -> list[Feature]:
    return [_read_feature(sample, name) for name in names]


def _read_feature(sample: Table, name: str) -> Feature:
    # A column that no verdict depends on must not stop the audit: if its notation is ambiguous, it is text.
    with suppress(InputError):
        if sample.is_numeric(name):
            return Feature(name, sample.numbers(name), None)
    return Feature(name, None, sample.categories(name).codes)
