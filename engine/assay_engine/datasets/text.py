"""Bytes to text, for CSV and JSON Lines."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import charset_normalizer

from assay_engine.datasets.blobs import Blob, reading
from assay_engine.errors import InputError

_SAMPLE_BYTES = 2**20
# What Excel and Notepad write. A wider choice would trade a clear message for garbled names.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def text_encoding(blob: Blob, stated: str | None) -> str:
    if stated:
        return stated
    sample = blob.head(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        # An even cut at a line's end splits no character in any of the encodings.
        end = max(sample.rfind(b"\n"), sample.rfind(b"\r"), 0)
        sample = sample[: end + end % 2]
    match = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=32, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(
            f"{blob.name} is not a table in a supported format (CSV, TSV, Parquet, xlsx, JSON Lines). "
            "If it is text in another encoding, name that with --encoding."
        )
    return match.encoding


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
