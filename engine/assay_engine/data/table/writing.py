"""CSV artefacts that are safe to open in a spreadsheet."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assay_engine.data.table.arrow import from_numpy, from_texts, is_number_type, matches, text_scalar
from assay_engine.data.table.categories import Categories
from assay_engine.data.table.numbers import parse_numbers
from assay_engine.data.table.table import Table

Column: TypeAlias = Sequence[Any] | NDArray[Any] | Categories | pa.ChunkedArray

_BATCH_CELLS = 2**20
_FORMULA = r"(?s)[\t\r].*|\s*[-=+@].+"
_NUMBER = r"\s*[+-][\d.,]+(e[+-]?\d+)?%?\s*"


def write_csv(path: Path, columns: Table | Mapping[str, Column]) -> None:
    """UTF-8, quoted only where needed. None and NaN are left empty.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. Numbers do not.
    """
    named = columns.with_decimal_points().columns if isinstance(columns, Table) else columns
    table = pa.table([_to_arrow(column) for column in named.values()], names=list(named))
    comma, newline, nothing = map(text_scalar, (",", "\n", ""))
    with path.open("wb") as file:
        file.write(",".join(name or "" for name in _cells(from_texts(named)).to_pylist()).encode() + b"\n")
        for batch in table.to_batches(1 + _BATCH_CELLS // table.num_columns):
            cells = pc.binary_join_element_wise(*map(_cells, batch.columns), comma, null_handling="replace")
            lines = pc.binary_join_element_wise(cells, nothing, newline)
            if len(lines):
                file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def with_decimal_points_among_text(table: Table, names: Sequence[str]) -> Table:
    """In these columns, which mix numbers and words, a number with a comma becomes plain."""
    columns = dict(table.columns)
    for name in names:
        texts = columns[name].cast(pa.string())
        numbers = parse_numbers(texts, table.notation).numbers
        respelt = np.isfinite(numbers) & matches(texts, ".*,.*")
        columns[name] = pc.if_else(from_numpy(respelt), from_numpy(numbers).cast(pa.string()), texts)
    return replace(table, columns=columns)


def _to_arrow(column: Column) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.ChunkedArray):
        return column
    if isinstance(column, Categories):
        codes = np.where(column.codes < 0, len(column.labels), column.codes)
        return pa.DictionaryArray.from_arrays(from_numpy(codes), from_texts([*column.labels, None]))
    if isinstance(column, np.ndarray):
        return from_numpy(column)
    return from_texts(None if value is None or value != value else str(value) for value in column)


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return _cells(column.dictionary).take(column.indices)
    texts = column.cast(pa.string())
    if is_number_type(column.type):
        return pc.if_else(pc.is_nan(column), pa.nulls(len(texts), pa.string()), texts)
    if (live := matches(texts, _FORMULA)).any():
        disarmed = pc.utf8_replace_slice(texts, 0, 0, "'")
        texts = pc.if_else(from_numpy(live & ~matches(texts, _NUMBER)), disarmed, texts)
    # Some spreadsheets split at semicolons and tabs, which would start a new cell inside the text.
    needs_quotes = pc.match_substring_regex(texts, '[",;\t\r\n]')
    if pc.any(needs_quotes).as_py():
        in_quotes = pc.replace_substring_regex(pc.replace_substring(texts, '"', '""'), "(?s)^(.+)$", r'"\1"')
        texts = pc.if_else(needs_quotes, in_quotes, texts)
    return texts
