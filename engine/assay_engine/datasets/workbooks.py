"""Excel workbooks, read by calamine."""

import re
from datetime import datetime, time
from itertools import chain

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from assay_engine.datasets.archives import Archive
from assay_engine.datasets.arrow import from_texts
from assay_engine.datasets.blobs import Blob, reading
from assay_engine.datasets.header import Request, choose_columns, extent, find_header, title_notes
from assay_engine.datasets.names import find_name, listing, name_key, quoted
from assay_engine.datasets.numbers import notation_of
from assay_engine.datasets.table import Table
from assay_engine.errors import InputError, check_limit

_SAMPLE_ROWS = 60
_CELL_BYTES = 64
_FILLED_CELL = re.compile(rb"""\sr=["']([A-Z]+)(\d{1,18})["'][^<>]*(?<!/)>""")


def read_workbook(blob: Blob, archive: Archive, request: Request) -> Table:
    _pay_for_grids(blob, archive)
    head = _SAMPLE_ROWS + (request.options.header_row or 0)
    sampled = request.max_rows and request.max_rows + head
    with blob.open() as stream, reading(blob.name, CalamineError, OSError, ValueError):
        workbook = CalamineWorkbook.from_filelike(stream)
        names = _candidates(workbook, request.options.sheet, blob.name)
        sheets = {name: _rows(workbook, name, sampled) for name in names}
    name = _choose_sheet(sheets, request, blob.name)
    rows = sheets[name]
    before_data, header = find_header(rows[:head], request, blob.name)
    body = [row for row in rows[before_data:] if extent(row)]
    check_limit(blob.limits, "rows", len(body), "rows")
    columns = {
        column: pa.chunked_array([from_texts(row[index] for row in body)])
        for column, index in choose_columns(header, request, blob).items()
    }
    notes = title_notes(rows, before_data, blob.name)
    if len(sheets) > 1:
        notes.append(f"{blob.name}: sheet {quoted(name)} was read.")
    notation = notation_of(chain(*body[:_SAMPLE_ROWS]), request.options.decimal)
    return Table(blob.name, columns, len(body), tuple(notes), notation)


def _candidates(workbook: CalamineWorkbook, chosen: str | None, file: str) -> list[str]:
    if chosen is not None:
        return [workbook.sheet_names[find_name(chosen, workbook.sheet_names, file, "sheet")]]
    return [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def _rows(workbook: CalamineWorkbook, name: str, count: int | None) -> list[list[str]]:
    """A cell that is merged down a column counts for each of its rows."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=count)]
    filled_to: dict[int, int] = {}
    for (top, left), (bottom, right) in sorted(sheet.merged_cell_ranges):
        if left == right and filled_to.get(left, -1) < top < len(rows) and left < len(rows[top]):
            filled_to[left] = bottom
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _pay_for_grids(blob: Blob, archive: Archive) -> None:
    """calamine allocates a sheet's whole rectangle, so two far-apart cells can ask for terabytes."""
    for member in archive.members:
        if member.endswith(".xml") and (cells := _FILLED_CELL.findall(archive.read(member))):
            letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
            width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:9])))
            check_limit(blob.limits, "columns", width, "columns")
            blob.budget.spend(_CELL_BYTES * width * max(int(row) for _, row in cells))


def _choose_sheet(sheets: dict[str, list[list[str]]], request: Request, file: str) -> str:
    filled = [name for name, rows in sheets.items() if any(map(extent, rows))]
    if not filled:
        raise InputError(f"{file} holds no table.")
    # A sheet of one column is a cover or a page of notes.
    filled = [name for name in filled if max(map(extent, sheets[name])) > 1] or filled
    keys = request.known_keys
    fitting = [
        name for name in filled if any(keys <= set(map(name_key, row)) for row in sheets[name][:_SAMPLE_ROWS])
    ] or filled
    if len(fitting) > 1:
        raise InputError(f"{file} has several sheets: {listing(fitting)}. Choose one with --sheet.")
    return fitting[0]


def _text(cell: object) -> str:
    """Excel stores every number as a float and every date with a time."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        text = str(cell).removesuffix(".0")
        # 1.2340 cannot be taken for thousands.
        return f"{text}0" if text[-4:-3] == "." and 1 <= abs(cell) < 1000 else text
    return str(cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell)
