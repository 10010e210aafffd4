"""What the readers of every table format share: the request, the header row and the columns' names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from assay.schemas.reading import Dialect
from assay_engine.datasets.blobs import Blob
from assay_engine.datasets.names import name_key, tidy
from assay_engine.errors import InputError, check_limit

UNNAMED = "Unnamed: "
"""With its position, the name of a column that has none, as in pandas."""

SAMPLE_ROWS = 60
"""How many of a table's first rows show its layout."""


@dataclass(frozen=True)
class Request:
    options: Dialect
    expected: Sequence[str] = ()
    """Columns that the job names. They tell the header from a title, and the right sheet from others."""
    max_rows: int | None = None
    """Stop reading once this many rows are in hand."""
    delimiters: dict[str, str] = field(default_factory=dict)
    """Those of earlier files, by their first line: a bundle's sources mostly share one."""

    @property
    def known_keys(self) -> set[str]:
        """Not names that are numbers, which a row of data could hold too."""
        return {name_key(name) for name in self.expected if not name.isdigit()}

    @property
    def head_rows(self) -> int:
        """How many rows `find_header` needs."""
        return SAMPLE_ROWS + (self.options.header_row or 0)

    def satisfied(self, rows: int) -> bool:
        return self.max_rows is not None and rows >= self.max_rows


def extent(row: Sequence[object]) -> int:
    """The number of cells up to the last that is filled."""
    cells = len(row)
    while cells and not str(row[cells - 1]).strip():
        cells -= 1
    return cells


def find_header(rows: Sequence[Sequence[str]], request: Request, name: str) -> tuple[int, list[str]]:
    """How many of the first `rows` come before the data, and the header's cells.

    The header is the first row as wide as the table, unless it lacks expected columns that another names.
    """
    extents = [extent(row) for row in rows]
    filled = sorted(filter(None, extents))
    if not filled:
        raise InputError(f"{name} holds no table.")
    chosen = request.options.header_row
    if chosen == 0:
        return 0, [str(number + 1) for number in range(filled[-1])]
    if chosen is not None:
        if chosen > len(rows) or not extents[chosen - 1]:
            raise InputError(f"Row {chosen} of {name} is empty, so --header-row cannot point to it.")
        return chosen, list(rows[chosen - 1])
    width = filled[len(filled) * 3 // 4] if len(filled) > 4 else max(filled[:2])
    widest = next(index for index, cells in enumerate(extents) if cells >= width)
    keys = request.known_keys
    named = (index for index in (widest, *range(len(rows))) if keys <= set(map(name_key, rows[index])))
    index = next(named, widest)
    return index + 1, list(rows[index])


def title_notes(rows: Sequence[Sequence[str]], before_data: int, name: str) -> list[str]:
    titles = sum(1 for row in rows[: max(0, before_data - 1)] if extent(row))
    return [f"{name}: the header is row {before_data}; the text above it was skipped."] if titles else []


def column_names(header: Sequence[str], blob: Blob) -> list[str]:
    """A name that repeats is numbered each time, so that no option picks one of its columns by chance."""
    check_limit(blob.limits, "columns", len(header), "columns")
    names = [tidy(name) or f"{UNNAMED}{index}" for index, name in enumerate(header)]
    counts, seen = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        while counts[name] > 1 and names[index] in counts:
            seen[name] += 1
            names[index] = f"{name} ({seen[name]})"
    return names
