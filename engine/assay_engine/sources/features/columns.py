"""Which columns of a table are features, and their values."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from assay.schemas.sources import LeftOutColumn
from assay_engine.data.names import name_key
from assay_engine.data.table.arrow import from_numpy, from_texts
from assay_engine.data.table.categories import Categories
from assay_engine.data.table.numbers import parse_numbers
from assay_engine.data.table.table import Table
from assay_engine.sources.features.sample import Ints, Mask, map_columns
from assay_engine.sources.features.words import is_free_text
from assay_engine.stats import Floats

# Fewer distinct values than this are never taken for identifiers.
LEAST_IDS = 20
_CODE = re.compile(r"0\d+")
_ID_NAME = re.compile(r"\b(id|uuid|key|index)$")


@dataclass(frozen=True)
class Numbers:
    column: str
    values: Floats
    """NaN where missing."""
    mixed: bool = False
    """Whether some cells hold text, and count as missing."""


Feature = Numbers | Categories


def choose_features(
    table: Table, roles: Collection[str], rows: Ints, source: Ints, *, free_text: bool = False
) -> tuple[list[Feature], list[LeftOutColumn]]:
    """Of these `rows`, sorted by `source`: all columns but the `roles` and those that say nothing.

    Text that differs in most rows is left out, unless the caller can use `free_text` and it is that.
    """
    in_place = np.array_equal(rows, np.arange(table.rows))

    def judge(name: str) -> Feature | LeftOutColumn:
        feature = _read(table if in_place else table.select([name]).take(rows), name)
        reason = _why_not(feature, source, free_text=free_text)
        return LeftOutColumn(name=name, reason=reason) if reason else feature

    names = [name for name in table.names if name not in roles]
    judged = list(map_columns(judge, names, len(rows)))
    features = [each for each in judged if not isinstance(each, LeftOutColumn)]
    return features, [each for each in judged if isinstance(each, LeftOutColumn)]


def beside_examples(table: Table, roles: Collection[str]) -> list[LeftOutColumn]:
    reason = "In .npz sources, only x holds features."
    return [LeftOutColumn(name=name, reason=reason) for name in table.names if name not in {"x", *roles}]


def _read(table: Table, name: str) -> Feature:
    if table.is_numeric(name):
        return Numbers(name, table.numbers(name))
    # Read as text, a measurement with one stray word would pass for an identifier, and go unaudited.
    column = table.categories(name)
    if len(column.labels) <= LEAST_IDS or any(_CODE.fullmatch(label) for label in column.labels):
        return column
    parsed = parse_numbers(from_texts(column.labels), table.notation)
    is_number = np.isfinite(parsed.numbers) | parsed.ambiguous
    if column.counts[is_number].sum() < column.counts.sum() / 2:
        return column
    # Without its words it is read like any column of numbers, with the same checks of units and marks.
    keep = from_numpy(np.append(is_number, False)[column.codes])
    texts = pc.if_else(keep, table.columns[name].cast(pa.string()), pa.nulls(table.rows, pa.string()))
    return Numbers(name, replace(table, columns={name: texts}).numbers(name), mixed=True)


def _why_not(feature: Feature, source: Ints, *, free_text: bool) -> str | None:
    values = feature.values if isinstance(feature, Numbers) else feature.codes
    missing = np.isnan(values)
    changes = (values[1:] != values[:-1]) & ~(missing[1:] & missing[:-1])
    within = source[1:] == source[:-1]
    if not changes.any():
        return "It is the same in every row."
    if within.mean() > 0.5 and not changes[within].any():
        return "It is constant within each source, so it only names the source."
    if isinstance(feature, Categories):
        if differs_in_most_rows(feature) and not (free_text and is_free_text(feature)):
            return "It is text that differs in most rows, like an identifier."
    elif _numbers_the_rows(feature, within):
        return "It numbers the rows, like an identifier."
    return None


def differs_in_most_rows(column: Categories) -> bool:
    once = np.count_nonzero(column.counts == 1)
    return bool(once >= LEAST_IDS and once > column.counts.sum() / 2)


def _numbers_the_rows(feature: Numbers, within: Mask) -> bool:
    """Whole numbers that count up within each source, or that never repeat and are dense or named as ids."""
    values = feature.values[~np.isnan(feature.values)]
    if len(values) < LEAST_IDS or (values != np.round(values)).any():
        return False
    if np.count_nonzero(np.diff(feature.values)[within] == 1) > 0.9 * max(within.sum(), LEAST_IDS):
        return True
    distinct = len(np.unique(values))
    if _ID_NAME.search(name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", feature.column))):
        return distinct > len(values) / 2
    return bool(distinct >= 0.99 * len(values) and np.ptp(values) < 5 * len(values))
