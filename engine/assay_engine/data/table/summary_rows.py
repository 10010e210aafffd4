"""Removing the totals, averages and other statistics that a spreadsheet has below its rows."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from assay_engine.data.names import fold, is_number
from assay_engine.data.table.non_data_rows import rows_from
from assay_engine.data.table.remarks import is_word
from assay_engine.data.table.table import Table
from assay_engine.errors import InputError

_Numbers = NDArray[np.float64]
_Kind = Literal["data", "summary", "unclear"]

_CAPTION = re.compile(
    r"(?:(?P<sum>(grand |overall )?totals?|sum|summe|gesamt|somme|totale|totaal)"
    r"|(?P<mean>averages?|avg\.?|mean|mittelwert|durchschnitt|moyenne|promedio|gemiddelde)"
    r"|(?P<median>median)|(?P<min>min(imum|\.)?)|(?P<max>max(imum|\.)?)|(?P<count>count)"
    r"|(?P<deviation>sd|std\.? ?(dev\.?)?|stdev|standard deviation)):?"
)
_STATISTICS: dict[str, Callable[[_Numbers], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "count": len,
    "deviation": lambda terms: [terms.std(), terms.std(ddof=1)],
}
_CAPTION_COLUMNS = 3
_MOST_ROWS = 8
_MOST_COLUMNS = 32
"""Columns are parsed in full for the arithmetic, so only this many are."""
_FEWEST_TERMS = 10
"""Without a caption, a sum of fewer values could be a coincidence."""
_SAMPLE_ROWS = 20
_ROUNDING = 1e-3
"""The cells may have been rounded after they were added."""


def without_summary_rows(table: Table, *, may_ask: bool) -> Table:
    """Without the last rows, where each is a statistic of the rows above them all."""
    if table.rows < 3 or not _may_be_summary(rows_from(table, table.rows - 1)[0]):
        return table
    tail = rows_from(table, max(0, table.rows - _SAMPLE_ROWS - _MOST_ROWS))
    most = 0
    while most < min(_MOST_ROWS, len(tail) - 2) and _needs_arithmetic(tail[: len(tail) - most]):
        most += 1
    if not most:
        return table
    columns = _number_columns(table, tail[-most:])
    unclear = 0
    for count in range(most, 0, -1):
        start = table.rows - count
        kinds = [_kind(table, columns, row, start, start + at) for at, row in enumerate(tail[-count:])]
        if set(kinds) == {"summary"}:
            which = "row was" if count == 1 else f"{count} rows were"
            note = (
                f"{table.name}: below data row {start:,}, the last {which} skipped "
                "as a total or another statistic."
            )
            kept = {name: column[:start] for name, column in table.columns.items()}
            return replace(table, columns=kept, rows=start, notes=(*table.notes, note))
        if not unclear and (kinds[0] == "summary" or "data" not in kinds):
            unclear = start + 1
    if unclear and may_ask:
        raise InputError(
            f"In {table.name}, data row {unclear:,} looks like a total or an average of the rows above "
            "it. Remove such rows from the file, or keep them as data with --footer-rows 0."
        )
    return table


def _caption(row: Sequence[str]) -> tuple[int, str] | None:
    """The column of a caption such as `Total`, and the statistic that it names."""
    for index, cell in enumerate(row[:_CAPTION_COLUMNS]):
        if match := _CAPTION.fullmatch(fold(cell)):
            return index, str(match.lastgroup)
    return None


def _may_be_summary(row: Sequence[str]) -> bool:
    return any(map(is_number, row)) and (_caption(row) is not None or sum(map(is_word, row)) < 2)


def _needs_arithmetic(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the last row has a caption, an empty cell, or a number as large as the sum of those above."""
    row, above = rows[-1], rows[-1 - _SAMPLE_ROWS : -1]
    if not _may_be_summary(row):
        return False
    if _caption(row) or not all(map(str.strip, row)):
        return True
    for cell, cells in zip(row, zip(*above, strict=True), strict=True):
        if size := _magnitude(cell):
            terms = [term for other in cells if (term := _magnitude(other))]
            if len(terms) > 2 and size >= 0.99 * sum(terms):
                return True
    return False


def _magnitude(cell: str) -> float:
    """Roughly, in any notation: a last mark that is not before three digits is the decimal mark."""
    with suppress(ValueError):
        return abs(float(cell))
    with suppress(ValueError):
        return float(re.sub(r"[^\d.,]|[.,](?=\d{3}(?!\d))", "", cell).replace(",", "."))
    return 0


def _number_columns(table: Table, rows: Sequence[Sequence[str]]) -> list[_Numbers]:
    names = [name for at, name in enumerate(table.names) if any(is_number(row[at]) for row in rows)]
    columns = []
    for name in names[:_MOST_COLUMNS]:
        with suppress(InputError):
            columns.append(table.numbers(name))
    return columns


def _kind(table: Table, columns: Sequence[_Numbers], row: Sequence[str], start: int, index: int) -> _Kind:
    """What `row`, at `index`, is to the rows above `start`."""
    cells = [
        (float(column[index]), terms)
        for column in columns
        if not np.isnan(column[index]) and len(terms := column[:start][~np.isnan(column[:start])]) > 1
    ]
    if not cells:
        return "data"
    words = sum(map(is_word, row))
    # Empty where no row above is.
    has_gap = any(
        not cell.strip() and not column[:start].null_count
        for cell, column in zip(row, table.columns.values(), strict=True)
    )
    if caption := _caption(row):
        groups = table.categories(table.names[caption[0]])
        # A word that other rows hold too, as in a loss that is `total`, is a value.
        if groups.counts[groups.codes[index]] > 1:
            return "data"
        if caption[1] == "sum" and any(_is_sum(value, terms, 2) for value, terms in cells):
            return "summary"
        fits = caption[1] != "sum" and all(_is_statistic(caption[1], *cell) for cell in cells)
        # `Max` is also a name, and `Average` a rating.
        is_precise = caption[1] in ("mean", "deviation") and any(value % 1 for value, _ in cells)
        if fits and words == 1 and (has_gap or is_precise or table.rows - start > 1):
            return "summary"
        return "unclear" if has_gap and words == 1 else "data"
    sums = sum(_is_sum(value, terms, _FEWEST_TERMS) for value, terms in cells)
    explained = all(_is_sum(*cell, 0) or _is_statistic("mean", *cell) for cell in cells)
    if explained and sums and (len(cells) > 1 or has_gap):
        return "summary"
    has_means = explained and has_gap and len(cells) > 1 and any(value % 1 for value, _ in cells)
    if has_means and index > start:
        return "summary"  # Below a total. Alone, it could be a row of imputed values.
    return "unclear" if sums > 1 or (sums and (has_gap or explained)) or has_means else "data"


def _is_sum(value: float, terms: _Numbers, fewest: int) -> bool:
    """Of at least `fewest` terms that are not 0."""
    enough = not fewest or (value and np.count_nonzero(terms) >= fewest)
    return bool(enough and np.isclose(terms.sum(), value, _ROUNDING, 0))


def _is_statistic(name: str, value: float, terms: _Numbers) -> bool:
    """To the digits that `value` has."""
    last_digit = 10.0 ** min(0, int(Decimal(repr(value)).normalize().as_tuple().exponent))
    return bool(np.isclose(_STATISTICS[name](terms), value, _ROUNDING, last_digit / 2).any())
