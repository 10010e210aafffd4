"""JSON Lines: one object a row. Arrow's own reader would refuse a column that mixes numbers and text."""

import codecs
import re
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import msgspec
import pyarrow as pa

from assay_engine.data.formats.blobs import Blob
from assay_engine.data.formats.values import concatenate, from_values
from assay_engine.data.table.header import Request, column_names
from assay_engine.data.table.numbers import Notation
from assay_engine.data.table.table import Table
from assay_engine.errors import InputError, check_limit

_BATCH_BYTES = 2**19
"""Rows are Python objects only a batch at a time."""
_DECODER = msgspec.json.Decoder(dict[str, Any])
_NOT_FINITE = re.compile(rb'((?:[^"NI-]|-(?!I)|"(?:[^"\\]|\\.)*+")*+)(NaN|-?Infinity)|(.+)')
"""The text up to the next of these outside a string; or the rest of the line. Python writes them, though
JSON has no such numbers, and they are read as text."""


def read_json_lines(blob: Blob, content: bytes, request: Request) -> Table:
    decimal = request.options.decimal
    chunks: dict[str, list[pa.Array]] = {}
    rows = 0
    for batch in re.finditer(rb"(?s).{1,%d}[^\r\n]*\r?\n?" % _BATCH_BYTES, content):
        if not (records := _records(batch, blob.name)):
            continue
        new_keys = []
        if set[str]().union(*records) - chunks.keys():
            new_keys = [key for key in dict.fromkeys(chain.from_iterable(records)) if key not in chunks]
        check_limit(blob.limits, "rows", rows + len(records), "rows")
        check_limit(blob.limits, "columns", len(chunks) + len(new_keys), "columns")
        # Absent keys take memory too.
        blob.budget.spend(4 * (len(chunks) * len(records) + len(new_keys) * (rows + len(records))))
        chunks |= {key: [pa.nulls(rows, pa.string())] if rows else [] for key in new_keys}
        for key, column in chunks.items():
            column.append(from_values(list(map(dict.get, records, repeat(key))), decimal))
        rows += len(records)
        if request.satisfied(rows):
            break
    names = column_names(list(chunks), blob)
    columns = {name: concatenate(own, decimal) for name, own in zip(names, chunks.values(), strict=True)}
    return Table(blob.name, columns, rows, notation=Notation(decimal))


def _records(batch: re.Match[bytes], file: str) -> list[dict[str, Any]]:
    """The whole batch in one call if it is plain. Otherwise line by line, to name a line that is wrong."""
    with suppress(ValueError, RecursionError):
        if len(records := _DECODER.decode_lines(lines := batch[0])) == lines.count(b"\n"):
            return records
    records = []
    for index, line in enumerate(batch[0].splitlines()):
        if b"NaN" in line or b"Infinity" in line:
            line = _NOT_FINITE.sub(lambda found: found[3] or b'%b"%a"' % (found[1], float(found[2])), line)
        try:
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                records.append(_DECODER.decode(line))
        except (ValueError, RecursionError) as error:
            number = len(batch.string[: batch.start()].splitlines()) + index + 1
            raise InputError(
                f"Line {number:,} of {file} is not one JSON object. Write one object a line, as pandas "
                "does with to_json(orient='records', lines=True)."
            ) from error
    return records
