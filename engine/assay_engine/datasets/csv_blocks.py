"""Parsing CSV text with Arrow, a block of whole rows at a time.

Arrow's streaming reader would call a Python stream from threads of its own, which can abort the
interpreter as it exits. It also lets an unclosed quote swallow the rest of a file.
"""

import io
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.csv as arrow_csv

from assay_engine.datasets.names import quoted
from assay_engine.errors import InputError

LINE_CHARS = 2**20
_BLOCK_CHARS = 2**21
_LONGEST_BLOCK = 8 * _BLOCK_CHARS
_END = "\x00end of block\x00"

_Parsed = tuple[pa.Table, "arrow_csv.InvalidRow | None"]


def parse_blocks(
    text: io.TextIOWrapper, delimiter: str, types: Mapping[str, pa.DataType], kept: list[str], file: str
) -> Iterator[pa.RecordBatch]:
    """The `kept` columns, of those in `types`. Lines with nothing but delimiters may be left out."""
    conversion = arrow_csv.ConvertOptions(
        check_utf8=False, column_types=types, include_columns=kept, null_values=[""], strings_can_be_null=True
    )
    # A line that has too many cells comes back as a misfit, unless it lies inside quotes.
    marker = delimiter * len(types) + _END

    def parse(lines: str) -> _Parsed:
        return _parse(f"{lines}\n{marker}\n", delimiter, list(types), conversion)

    block, rows = "", 0
    for lines, parsed in _in_pairs(text, parse):
        if len(block) > _LONGEST_BLOCK:
            break
        # Lines that follow an open quote were parsed without it.
        table, misfit = parse(block + lines) if block else parsed
        block += lines
        if misfit is not None and misfit.text == marker:
            yield from table.to_batches()
            block, rows = "", rows + table.num_rows
        elif misfit is not None and _END not in misfit.text:
            raise InputError(
                f"In {file}, data row {rows + misfit.number:,} has {misfit.actual_columns:,} cells where the "
                f"header has {misfit.expected_columns:,}: {quoted(misfit.text)}. Mend that row, or if the "
                "file was misread, set --delimiter or --header-row."
            )
    if block:
        raise InputError(f"{file} has a quote that is never closed, at or below data row {rows + 1:,}.")


def _in_pairs(text: io.TextIOWrapper, parse: Callable[[str], _Parsed]) -> Iterator[tuple[str, _Parsed]]:
    """Two blocks are parsed at once: Arrow releases the interpreter's lock."""
    while first := _next_lines(text):
        if not (second := _next_lines(text)):
            yield first, parse(first)
            return
        with ThreadPoolExecutor(1) as pool:
            later = pool.submit(parse, second)
            pair = [(first, parse(first)), (second, later.result())]
        yield from pair


def _next_lines(text: io.TextIOWrapper) -> str:
    """Up to a line's end, and if that is near, one after an even number of quotes."""
    lines = [text.read(_BLOCK_CHARS) + text.readline(LINE_CHARS)]
    quotes, extra = lines[0].count('"') if '"' in lines[0] else 0, 0
    while quotes % 2 and extra < LINE_CHARS and (line := text.readline(LINE_CHARS)):
        lines.append(line)
        quotes, extra = quotes + line.count('"'), extra + len(line)
    if not lines[-1].endswith(("\n", "\r")) and text.read(1):
        raise InputError("A row of the table holds more than a megabyte.")
    return "".join(lines)


def _parse(block: str, delimiter: str, names: list[str], conversion: arrow_csv.ConvertOptions) -> _Parsed:
    """The rows that have a cell for each name, and the first other row that is not blank."""
    misfits: list[arrow_csv.InvalidRow] = []

    def on_misfit(row: arrow_csv.InvalidRow) -> str:
        if not misfits and row.text.strip(f' \t"{delimiter}'):
            misfits.append(row)
        return "skip"

    # Copied into Arrow's own memory, so that none of its threads holds a Python object.
    copy = pa.BufferOutputStream()
    size = copy.write(block.encode(errors="replace"))
    table = arrow_csv.read_csv(
        pa.BufferReader(copy.getvalue()),
        arrow_csv.ReadOptions(column_names=names, block_size=size + 1, use_threads=False),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_misfit),
        conversion,
    )
    return table, misfits[0] if misfits else None
