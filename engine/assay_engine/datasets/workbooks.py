"""Excel workbooks, read by calamine."""

import re
from string import ascii_uppercase, digits
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from assay_engine.datasets.archives import Archive
from assay_engine.datasets.blobs import Blob, reading
from assay_engine.datasets.filler import without_blanks_and_headers
from assay_engine.datasets.header import SAMPLE_ROWS, Request, column_names, extent, find_header, title_notes
from assay_engine.datasets.names import find_name, listing, name_key, quoted
from assay_engine.datasets.numbers import notation_of
from assay_engine.datasets.table import Table
from assay_engine.datasets.values import as_text, from_values
from assay_engine.errors import InputError, check_limit

_CELL_BYTES = 64
_FILLED_CELL = re.compile(rb"""r=["']([A-Z]+\d{1,18})["'][^<>]*+(?<!/)>""")

_Rows = list[list[Any]]


def read_workbook(blob: Blob, archive: Archive, request: Request) -> Table:
    merged = False
    for member in archive.members:
        if member.endswith(".xml"):
            content = archive.read(member)
            _pay_for_grid(content, blob)
            merged |= b"mergeCell" in content  # Looking for them makes calamine read a sheet twice.
    sampled = request.max_rows and request.max_rows + request.head_rows
    with blob.open() as stream, reading(blob.name, CalamineError, OSError, ValueError):
        workbook = CalamineWorkbook.from_filelike(stream)
        names = _candidates(workbook, request.options.sheet, blob.name)
        sheets = {name: _rows(workbook, name, sampled, merged=merged) for name in names}
    name = _choose_sheet(sheets, request, blob.name)
    rows = sheets[name]
    top = [list(map(as_text, row)) for row in rows[: request.head_rows]]
    before_data, header = find_header(top, request, blob.name)
    body = [row for row in rows[before_data:] if extent(row)]
    columns = {
        column: pa.chunked_array([from_values([row[index] for row in body], request.options.decimal)])
        for index, column in enumerate(column_names(header, blob))
    }
    notes = title_notes(top, before_data, blob.name)
    if len(sheets) > 1:
        notes.append(f"{blob.name}: sheet {quoted(name)} was read.")
    # Stored numbers say nothing of how the texts beside them are written.
    texts = [cell for row in body[:SAMPLE_ROWS] for cell in row if isinstance(cell, str)]
    notation = notation_of(texts, request.options.decimal)
    table = Table(blob.name, columns, len(body), tuple(notes), notation)
    return without_blanks_and_headers(table, header if before_data else None)


def _candidates(workbook: CalamineWorkbook, chosen: str | None, file: str) -> list[str]:
    if chosen is not None:
        return [workbook.sheet_names[find_name(chosen, workbook.sheet_names, file, "sheet")]]
    return [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def _rows(workbook: CalamineWorkbook, name: str, count: int | None, *, merged: bool) -> _Rows:
    """A cell that is merged down a column counts for each of its rows."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=merged)
    rows: _Rows = sheet.to_python(skip_empty_area=False, nrows=count)
    filled_to: dict[int, int] = {}
    for (top, left), (bottom, right) in sorted(sheet.merged_cell_ranges) if merged else []:
        if left == right and filled_to.get(left, -1) < top < len(rows) and left < len(rows[top]):
            filled_to[left] = bottom
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _pay_for_grid(sheet: bytes, blob: Blob) -> None:
    """calamine allocates a sheet's whole rectangle, so two far-apart cells can ask for terabytes."""
    if cells := b" ".join(_FILLED_CELL.findall(sheet)):
        columns = set(cells.translate(None, digits.encode()).split())
        rows = set(cells.translate(None, ascii_uppercase.encode()).split())
        letters = max(columns, key=lambda column: (len(column), column))
        width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:9])))
        check_limit(blob.limits, "columns", width, "columns")
        blob.budget.spend(_CELL_BYTES * width * max(map(int, rows)))


def _choose_sheet(sheets: dict[str, _Rows], request: Request, file: str) -> str:
    filled = [name for name, rows in sheets.items() if any(map(extent, rows))]
    if not filled:
        raise InputError(f"{file} holds no table.")
    # A sheet of one column is a cover or a page of notes.
    filled = [name for name in filled if any(extent(row) > 1 for row in sheets[name])] or filled
    keys = request.known_keys
    fitting = [
        name
        for name in filled
        if any(keys <= {name_key(as_text(cell)) for cell in row} for row in sheets[name][:SAMPLE_ROWS])
    ] or filled
    if len(fitting) > 1:
        raise InputError(f"{file} has several sheets: {listing(fitting)}. Choose one with --sheet.")
    return fitting[0]
