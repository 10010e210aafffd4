"""The text of a CSV or JSON Lines file, by the line or in blocks for Arrow."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa

from assay_engine.datasets.arrow import arrow_buffer
from assay_engine.datasets.blobs import Blob, reading
from assay_engine.datasets.decoding import decoded
from assay_engine.errors import InputError

_READ_BYTES = 2**16
_SAMPLE_BYTES = 2**18
_SAMPLES = 1024
_LONGEST_LINE = 2**22
# What Excel and Notepad write. A wider choice would trade a clear message for garbled names.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]

_Cut = Callable[[bytearray, int], int]


def last_line_end(text: bytes | bytearray, before: int) -> int:
    after_feed = text.rfind(b"\n", 0, before) + 1
    return text.rfind(b"\r", after_feed, before) + 1 or after_feed


def _telling_sample(blob: Blob, tries: int) -> bytes:
    """The first block of whole lines with more than ASCII in it, which all the encodings share."""
    with reading(blob.name), blob.open() as stream:
        for _ in range(tries):
            sample = stream.read(_SAMPLE_BYTES) + stream.readline(_SAMPLE_BYTES)
            if len(sample) < _SAMPLE_BYTES:
                return sample
            if not sample.isascii():
                break
    # An even cut at a line's end splits no character, but in UTF-16 that byte may lie within an emoji.
    sample = sample[: last_line_end(sample, len(sample)) // 2 * 2]
    return sample[:-2] if sample.endswith(b"\xd8") else sample


def encoding_of(blob: Blob, *, whole: bool) -> str:
    if (match := decoded(_telling_sample(blob, _SAMPLES if whole else 1), _ENCODINGS)) is None:
        raise InputError(
            f"{blob.name} is not a table in a supported format (CSV, TSV, Parquet, xlsx, JSON Lines). "
            "If it is text in another encoding, name that with --encoding."
        )
    return match.encoding


@dataclass(frozen=True)
class Text:
    blob: Blob
    encoding: str

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        with self._open_bytes() as stream, io.TextIOWrapper(stream, self.encoding, newline="") as text:
            yield text

    def blocks(
        self, size: int, *, skip: int = 0, cut: _Cut = last_line_end, end: bytes = b""
    ) -> Iterator[pa.Buffer]:
        """The text as UTF-8 without its first `skip` bytes, in blocks that stop at a `cut` and gain `end`."""
        # One buffer serves every block: fresh memory would cost more than the parsing.
        pending, held = bytearray(), 0
        with self._open_bytes() as stream:
            chunks: Iterator[bytes] = iter(partial(stream.read, min(size, _READ_BYTES)), b"")
            if codecs.lookup(self.encoding).name != "utf-8":
                chunks = map(str.encode, codecs.iterdecode(chunks, self.encoding))
            for chunk in chunks:
                piece, skip = chunk[skip:], max(0, skip - len(chunk))
                pending[held : held + len(piece)] = piece
                held += len(piece)
                if held < size:
                    continue
                if whole := cut(pending, held):
                    yield _checked(arrow_buffer(memoryview(pending)[:whole], end))
                    pending[: held - whole] = pending[whole:held]
                    held -= whole
                elif held > _LONGEST_LINE:
                    raise InputError(f"A row of {self.blob.name} holds more than a megabyte.")
            if held:
                yield _checked(arrow_buffer(memoryview(pending)[:held], end))

    @contextmanager
    def _open_bytes(self) -> Iterator[IO[bytes]]:
        with reading(self.blob.name), self.blob.open() as stream:
            try:
                yield stream
            except (UnicodeError, pa.ArrowInvalid) as error:
                raise InputError(
                    f"{self.blob.name} is not {self.encoding.replace('_', '-')} text throughout. Name its "
                    "encoding with --encoding (Excel on Windows writes cp1252), or save it as UTF-8."
                ) from error


def _checked(block: pa.Buffer) -> pa.Buffer:
    """Raises ArrowInvalid unless it is UTF-8."""
    ends = pa.py_buffer(np.array([0, block.size], np.int32))
    pa.StringArray.from_buffers(1, ends, block).validate(full=True)
    return block
