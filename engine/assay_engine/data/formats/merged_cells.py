"""The merged cells of an OpenDocument spreadsheet, which calamine does not report."""

from xml.etree import ElementTree

Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of the first cell and of the last, from 0."""

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def ods_merged_ranges(content: bytes) -> dict[str, list[Range]]:
    """From `content.xml`, by the sheet's name."""
    if b"number-rows-spanned" not in content:
        return {}
    sheets = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    return {sheet.get(f"{_TABLE}name", ""): _ranges(sheet) for sheet in sheets}


def _ranges(sheet: ElementTree.Element) -> list[Range]:
    ranges, top = [], 0
    for row in sheet.iter(f"{_TABLE}table-row"):
        left = 0
        for cell in row:
            if (height := _count(cell, "rows-spanned")) > 1:
                ranges.append(((top, left), (top + height - 1, left + _count(cell, "columns-spanned") - 1)))
            left += _count(cell, "columns-repeated")
        top += _count(row, "rows-repeated")
    return ranges


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
