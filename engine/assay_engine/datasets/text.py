"""Bytes to text, for CSV and JSON Lines."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import charset_normalizer

from assay_engine.datasets.blobs import Blob, reading
from assay_engine.datasets.header import Request
from assay_engine.errors import InputError

_BLOCK_BYTES = 2**18
_BLOCKS = 1024
# What Excel and Notepad write. A wider choice would trade a clear message for garbled names.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def text_encoding(blob: Blob, request: Request) -> str:
    if request.options.encoding:
        return request.options.encoding
    sample = _telling_block(blob, _BLOCKS if request.max_rows is None else 1)
    matches = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=32, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    # Not the library's own ranking, which at times prefers garbled Windows-1252 to valid UTF-8.
    fitting = {name for match in matches for name in match.could_be_from_charset}
    if not fitting:
        raise InputError(
            f"{blob.name} is not a table in a supported format (CSV, TSV, Parquet, xlsx, JSON Lines). "
            "If it is text in another encoding, name that with --encoding."
        )
    return min(fitting, key=_ENCODINGS.index)


def _telling_block(blob: Blob, blocks: int) -> bytes:
    """The first block of whole lines with more than ASCII in it, which all the encodings share."""
    with reading(blob.name), blob.open() as stream:
        for _ in range(blocks):
            block = stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES)
            if len(block) < _BLOCK_BYTES or not block.isascii():
                break
    if len(block) < _BLOCK_BYTES:
        return block
    # An even cut at a line's end splits no character in any of the encodings.
    end = max(block.rfind(b"\n"), block.rfind(b"\r"), 0)
    return block[: end + end % 2]


def encoding_notes(name: str, encoding: str, stated: str | None) -> list[str]:
    if stated or encoding != "cp1252":
        return []
    return [f"{name} is not UTF-8 and was read as Windows-1252. If names look wrong, set --encoding."]


@contextmanager
def open_text(blob: Blob, encoding: str) -> Iterator[io.TextIOWrapper]:
    with reading(blob.name), io.TextIOWrapper(blob.open(), encoding, newline="") as text:
        try:
            yield text
        except UnicodeError as error:
            raise InputError(
                f"{blob.name} is not {encoding.replace('_', '-')} text throughout. Name its encoding with "
                "--encoding (Excel on Windows writes cp1252), or save it as UTF-8."
            ) from error
