"""CSV and its relatives, parsed by Arrow into text columns."""

import csv
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assay_engine.datasets.arrow import from_numpy, look_up, text_scalar, to_numpy
from assay_engine.datasets.blobs import Blob, reading
from assay_engine.datasets.csv_blocks import LINE_CHARS, parse_blocks
from assay_engine.datasets.header import Request, choose_columns, extent, find_header, title_notes
from assay_engine.datasets.numbers import Notation, notation_of
from assay_engine.datasets.table import Table
from assay_engine.datasets.text import open_text
from assay_engine.errors import InputError, check_limit

_SAMPLE_ROWS = 60
_SNIFFED_CHARS = 3000
_DELIMITERS = {",": ",", ";": ";", "|": "|", "tab": "\t", "space": " "}
_CODED = pa.dictionary(pa.int32(), pa.string())
_PADDING = " \t\xa0\ufeff"


@dataclass(frozen=True)
class _Layout:
    encoding: str
    delimiter: str
    lines_before_data: int
    width: int
    kept: dict[str, int]
    repetitive: set[int]
    """Columns that take less memory and time as a dictionary."""
    header: list[str]
    notation: Notation
    notes: list[str]


def read_delimited(blob: Blob, encoding: str, request: Request) -> Table:
    layout = _find_layout(blob, encoding, request)
    # A row that is blank in the kept columns may hold values in others: only then are all read.
    read = _read_batches(blob, layout, request, all_columns=len(layout.kept) == layout.width)
    batches, headers = read or _read_batches(blob, layout, request, all_columns=True) or ([], 0)
    if not batches:
        raise InputError(f"{blob.name} has a header but no rows.")
    columns = {
        name: pa.chunked_array([batch.column(index) for batch in batches])
        for index, name in enumerate(layout.kept)
    }
    notes = (
        [f"{blob.name}: the header recurs among the rows ({headers:,}), and was skipped."] if headers else []
    )
    return Table(blob.name, columns, sum(map(len, batches)), (*layout.notes, *notes), layout.notation)


def _find_layout(blob: Blob, encoding: str, request: Request) -> _Layout:
    with open_text(blob, encoding) as text:
        source = iter(lambda: text.readline(LINE_CHARS), "")
        lines = list(islice(source, 2))
        start = (encoding, *lines[:1], "".join(lines).rstrip("\r\n").endswith(tuple(",;|\t")))
        if start in request.layouts:
            known: _Layout = request.layouts[start]
            return known
        lines += islice(source, _SAMPLE_ROWS + (request.options.header_row or 0))
    layout = _examine(blob, encoding, lines, request)
    if layout.lines_before_data == 1:
        request.layouts[start] = layout
    return layout


def _examine(blob: Blob, encoding: str, lines: list[str], request: Request) -> _Layout:
    if "\x00" in "".join(lines[:1]):
        raise InputError(
            f"{blob.name} is not a table in a supported format (CSV, TSV, Parquet, xlsx, JSON Lines). "
            "If it is UTF-16 text, give --encoding utf-16-le."
        )
    if any(len(line) == LINE_CHARS for line in lines):
        raise InputError(
            f"{blob.name} has a line of more than a megabyte. A table may have {blob.limits.columns:,} "
            "columns (ASSAY_LIMITS__COLUMNS), and each row needs a line of its own."
        )
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    stated = request.options.delimiter
    delimiter = _DELIMITERS[stated] if stated else _sniff(lines)
    reader = csv.reader(lines, delimiter=delimiter)
    rows, last_lines = [], [0]
    with reading(blob.name, csv.Error):
        for row in reader:
            check_limit(blob.limits, "columns", len(row), "columns")
            rows.append(row)
            last_lines.append(reader.line_num)
    before_data, header = find_header(rows, request, blob.name)
    body = [row for row in rows[before_data:] if extent(row)]
    # Some programs end the header with a delimiter but not the rows, or the other way round.
    width = Counter(map(len, body)).most_common(1)[0][0] if body else len(header)
    if width < extent(header) or any(extent(row) > len(header) for row in body):
        width = len(header)
    header = [*header, *[""] * width][:width]
    kept = choose_columns(header, request, blob)
    body = [row for row in body if len(row) == width]
    repetitive = {index for index in kept.values() if 2 * len({row[index] for row in body}) <= len(body)}
    notes = title_notes(rows, before_data, blob.name)
    notation = notation_of(chain(*body), request.options.decimal, semicolons=delimiter == ";")
    return _Layout(
        encoding, delimiter, last_lines[before_data], width, kept, repetitive, header, notation, notes
    )


def _sniff(lines: list[str]) -> str:
    """On ten lines that lie below any title. Commas come last, since they also mark decimals."""
    filled = [line for line in lines if line.strip()]
    sniffer = csv.Sniffer()
    sniffer.preferred = list("\t;|,")
    sample = "".join(filled[len(filled) // 3 :][:10])[:_SNIFFED_CHARS]
    try:
        return sniffer.sniff(sample.rpartition("\n")[0] or sample, "\t;|,").delimiter
    except csv.Error:
        return ","


def _read_batches(
    blob: Blob, layout: _Layout, request: Request, *, all_columns: bool
) -> tuple[list[pa.RecordBatch], int] | None:
    """The kept columns of the rows that hold data, and the number that repeat the header.

    None if it takes `all_columns` to tell.
    """
    types = {
        str(index): _CODED if index in layout.repetitive else pa.string() for index in range(layout.width)
    }
    kept = [str(index) for index in layout.kept.values()]
    batches, rows, headers = [], 0, 0
    with reading(blob.name, pa.ArrowInvalid), open_text(blob, layout.encoding) as text:
        for _ in range(layout.lines_before_data):
            text.readline()
        for batch in parse_blocks(
            text, layout.delimiter, types, list(types) if all_columns else kept, blob.name
        ):
            rows += len(batch)
            check_limit(blob.limits, "rows", rows, "rows")
            blank = _rows_of(batch, [""] * batch.num_columns)
            repeated = _rows_of(batch, [layout.header[int(name)] for name in batch.schema.names])
            repeated &= layout.lines_before_data > 0
            if (skipped := blank | repeated).any():
                if not all_columns:
                    return None
                batch, headers = batch.filter(from_numpy(~skipped)), headers + int(repeated.sum())
            batches += [batch.select(kept)] if len(batch) else []
            if request.max_rows and request.satisfied(sum(map(len, batches))):
                break
    return batches, headers


def _rows_of(batch: pa.RecordBatch, cells: list[str]) -> NDArray[np.bool_]:
    """Which rows hold just these cells, give or take spaces."""
    found = np.ones(len(batch), bool)
    # Short dictionaries first: one of them nearly always rules out every row.
    for index in sorted(range(len(cells)), key=lambda index: batch.schema.field(index).type != _CODED):
        column, wanted = batch.column(index), cells[index].strip(_PADDING)
        if column.type == _CODED:
            equal = np.append(_equal(column.dictionary, wanted), bool(column.null_count) and not wanted)
            if not equal.any():
                return np.zeros(len(batch), bool)
            found &= look_up(equal, to_numpy(column.indices, np.int32, -1))
        else:
            found &= _equal(column, wanted)
        if not found.any():
            break
    return found


def _equal(texts: pa.Array, wanted: str) -> NDArray[np.bool_]:
    return to_numpy(pc.equal(pc.utf8_trim(texts, _PADDING), text_scalar(wanted)), np.bool_, not wanted)
