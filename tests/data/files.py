"""Uploads made in memory. As in the service, their names tell nothing of their format."""

import io
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import xlwt
from PIL import Image


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz(**arrays):
    return zipped({f"{name}.npy": npy(array) for name, array in arrays.items()})


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def xlsx(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def xls(rows, merged_down=()):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("A")
    for top, row in enumerate(rows):
        for left, value in enumerate(row):
            if (top, left) in merged_down:
                sheet.write_merge(top, top + 1, left, left, value)
            elif value is not None:
                sheet.write(top, left, value)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def ods(rows, merged_down=()):
    def cell(value, place):
        if value is None:
            return "<table:table-cell/>"
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        span = ' table:number-rows-spanned="2"' * (place in merged_down)
        return f"<table:table-cell office:value-type={kind}{span}><text:p>{value}</text:p></table:table-cell>"

    cells = (
        "".join(cell(value, (top, left)) for left, value in enumerate(row)) for top, row in enumerate(rows)
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in cells)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="A">'
        f"{body}</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "content.xml": content, "META-INF/manifest.xml": "<manifest/>"})


def png(colour, mode="RGB", size=(3, 2)):
    Image.new(mode, size, colour).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def texts(table, name):
    column = table.categories(name)
    return [None if code < 0 else column.labels[code] for code in column.codes]
