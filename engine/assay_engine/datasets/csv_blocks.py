"""Parsing CSV text with Arrow, a block of whole rows on each core.

Arrow's streaming reader would call a Python stream from threads of its own, which can abort the
interpreter as it exits. It also lets an unclosed quote swallow the rest of a file.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from assay_engine.datasets.arrow import arrow_buffer
from assay_engine.datasets.names import quoted
from assay_engine.datasets.text import Text, last_line_end
from assay_engine.datasets.threads import on_all_cores
from assay_engine.errors import InputError

_BLOCK_BYTES = 2**20
_COLUMN_BYTES = 2**12
"""Each column of a block has a fixed cost, so a wide table takes larger blocks."""
_LONGEST_BLOCK = 2**24
_LINES_SEARCHED = 10_000
_END = "\x00end of block\x00"
_CLOSING_QUOTE = re.compile(rb'"(?<=[^\s,;|"]")(?!")')
"""It cannot open a cell, so what follows it lies outside quotes."""

_Parsed = tuple[pa.Buffer, pa.Table, "arrow_csv.InvalidRow | None"]


def parse_blocks(
    text: Text, skip: int, delimiter: str, types: Mapping[str, pa.DataType]
) -> Iterator[pa.RecordBatch]:
    """The rows after the first `skip` bytes. Lines with nothing but delimiters may be left out."""
    conversion = arrow_csv.ConvertOptions(
        check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
    )
    # A line that has too many cells comes back as a misfit, unless it lies inside quotes.
    marker = delimiter * len(types) + _END
    end = f"\n{marker}\n".encode()

    def parse(block: pa.Buffer) -> _Parsed:
        return _parse(block, delimiter, list(types), conversion)

    size = min(max(_BLOCK_BYTES, _COLUMN_BYTES * len(types)), _LONGEST_BLOCK)
    unclosed, rows = None, 0
    for block, table, misfit in on_all_cores(parse, text.blocks(size, skip=skip, cut=_last_row_end, end=end)):
        if unclosed is not None:
            if unclosed.size > 2 * _LONGEST_BLOCK:
                break
            # Lines that follow an open quote were parsed without it.
            block, table, misfit = parse(arrow_buffer(unclosed, block))
        unclosed = block[: block.size - len(end)]
        if misfit is not None and misfit.text == marker:
            yield from table.to_batches()
            unclosed, rows = None, rows + table.num_rows
        elif misfit is not None and _END not in misfit.text:
            raise InputError(
                f"In {text.blob.name}, data row {rows + misfit.number:,} has {misfit.actual_columns:,} cells "
                f"where the header has {misfit.expected_columns:,}: {quoted(misfit.text)}. Mend that row, or "
                "if the file was misread, set --delimiter or --header-row."
            )
    if unclosed is not None:
        raise InputError(
            f"{text.blob.name} has a quote that is never closed, at or below data row {rows + 1:,}."
        )


def _last_row_end(text: bytearray, before: int) -> int:
    """The last line's end that follows an even number of quotes; with none near, the last of all."""
    last = end = last_line_end(text, before)
    if text.find(b'"', 0, last) < 0:
        return last
    # After a stray quote, as in 5'3", a block may begin inside a cell.
    outside = closing.end() if (closing := _CLOSING_QUOTE.search(text, 0, last)) else 0
    quotes = np.count_nonzero(np.frombuffer(text, np.uint8, last)[outside:] == ord('"'))
    for _ in range(_LINES_SEARCHED):
        if quotes % 2 == 0 or not end:
            return end or last
        start = last_line_end(text, max(0, text.rfind(b'"', 0, end)))
        quotes, end = quotes - text.count(b'"', start, end), start
    return last


def _parse(
    block: pa.Buffer, delimiter: str, names: list[str], conversion: arrow_csv.ConvertOptions
) -> _Parsed:
    """The block, its rows that have a cell for each name, and the first other row that is not blank."""
    misfits: list[arrow_csv.InvalidRow] = []

    def on_misfit(row: arrow_csv.InvalidRow) -> str:
        if not misfits and row.text.strip(f' \t"{delimiter}'):
            misfits.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(block),
        arrow_csv.ReadOptions(column_names=names, block_size=block.size + 1, use_threads=False),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_misfit),
        conversion,
    )
    return block, table, misfits[0] if misfits else None
