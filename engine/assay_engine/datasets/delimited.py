"""CSV and its relatives, parsed by Arrow into text columns."""

import csv
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from assay_engine.datasets.arrow import CODED, from_numpy, look_up, text_scalar, to_numpy
from assay_engine.datasets.blobs import Blob, reading
from assay_engine.datasets.csv_blocks import parse_blocks
from assay_engine.datasets.header import (
    Request,
    column_names,
    extent,
    find_header,
    recurrence_notes,
    title_notes,
)
from assay_engine.datasets.numbers import notation_of
from assay_engine.datasets.table import Table
from assay_engine.datasets.text import Text
from assay_engine.errors import InputError, check_limit

_LINE_CHARS = 2**20
_SNIFFED_CHARS = 3000
_DELIMITERS = {",": ",", ";": ";", "|": "|", "tab": "\t", "space": " "}
_PADDING = " \t\xa0\ufeff"


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    lines_before_data: int
    bytes_before_data: int
    """In UTF-8."""
    header: list[str]
    types: dict[str, pa.DataType]
    """By the column's name. One whose values repeat takes less memory and time as a dictionary."""
    notes: list[str]


def read_delimited(text: Text, request: Request) -> Table:
    blob = text.blob
    with text.open() as stream:
        source = iter(lambda: stream.readline(_LINE_CHARS), "")
        lines = list(islice(source, request.head_rows))
    layout = _find_layout(blob, lines, request)
    with reading(blob.name, csv.Error):
        cells = chain(*csv.reader(lines[layout.lines_before_data :], delimiter=layout.delimiter))
        notation = notation_of(cells, request.options.decimal, semicolons=layout.delimiter == ";")
    batches, headers = _read_batches(text, layout, request)
    if not batches:
        raise InputError(f"{blob.name} has a header but no rows.")
    rows = pa.Table.from_batches(batches)
    notes = (*layout.notes, *recurrence_notes(headers, blob.name))
    return Table(blob.name, dict(zip(layout.types, rows.columns, strict=True)), len(rows), notes, notation)


def _find_layout(blob: Blob, lines: list[str], request: Request) -> _Layout:
    start = (*lines[:1], "".join(lines[:2]).rstrip("\r\n").endswith(tuple(",;|\t")))
    layout: _Layout = request.layouts.get(start) or _examine(blob, lines, request)
    if layout.lines_before_data == 1:
        request.layouts[start] = layout
    return layout


def _examine(blob: Blob, lines: list[str], request: Request) -> _Layout:
    if "\x00" in "".join(lines[:1]):
        raise InputError(
            f"{blob.name} is not a table in a supported format (CSV, TSV, Parquet, xlsx, JSON Lines). "
            "If it is UTF-16 text, give --encoding utf-16-le."
        )
    if any(len(line) == _LINE_CHARS for line in lines):
        raise InputError(
            f"{blob.name} has a line of more than a megabyte. A table may have {blob.limits.columns:,} "
            "columns (ASSAY_LIMITS__COLUMNS), and each row needs a line of its own."
        )
    sizes = [len(line.encode(errors="replace")) for line in lines]
    lines = [*(line.removeprefix("\ufeff") for line in lines[:1]), *lines[1:]]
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
    body = [row for row in body if len(row) == width]
    types = {
        name: CODED if 2 * len({row[index] for row in body}) <= len(body) else pa.string()
        for index, name in enumerate(column_names(header, blob))
    }
    notes = title_notes(rows, before_data, blob.name)
    above = last_lines[before_data]
    return _Layout(delimiter, above, sum(sizes[:above]), header, types, notes)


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


def _read_batches(text: Text, layout: _Layout, request: Request) -> tuple[list[pa.RecordBatch], int]:
    """The rows that hold data, and the number that repeat the header."""
    # Short dictionaries first: one of them nearly always rules out every row.
    coded = [kind == CODED for kind in layout.types.values()]
    order = sorted(range(len(coded)), key=lambda index: not coded[index])
    blank_row, header_row = dict.fromkeys(order, ""), {index: layout.header[index] for index in order}
    batches, rows, headers = [], 0, 0
    with reading(text.blob.name, pa.ArrowInvalid):
        for batch in parse_blocks(text, layout.bytes_before_data, layout.delimiter, layout.types):
            rows += len(batch)
            check_limit(text.blob.limits, "rows", rows, "rows")
            repeated = _rows_of(batch, header_row) & (layout.lines_before_data > 0)
            if (skipped := _rows_of(batch, blank_row) | repeated).any():
                batch, headers = batch.filter(from_numpy(~skipped)), headers + int(repeated.sum())
            batches += [batch] if len(batch) else []
            if request.max_rows and request.satisfied(sum(map(len, batches))):
                break
    return batches, headers


def _rows_of(batch: pa.RecordBatch, cells: dict[int, str]) -> NDArray[np.bool_]:
    """Which rows hold just these cells, give or take spaces."""
    found = np.ones(len(batch), bool)
    for index, cell in cells.items():
        column, wanted = batch.column(index), cell.strip(_PADDING)
        if column.type == CODED:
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
