"""An upload or a file inside one: its bytes, its format, and the limit on what it may inflate to."""

import gzip
import io
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Literal

from assay.schemas.limits import Limits
from assay_engine.errors import InputError, check_limit
from assay_engine.job import InputFile

Format = Literal["text", "gzip", "zip", "parquet", "xls"]

_FORMATS: dict[bytes, Format] = {
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"PAR1": "parquet",
    b"\xd0\xcf\x11\xe0": "xls",
}
_REFUSED = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "a pickle, which can run code when it is loaded. Save a table as CSV or Parquet, arrays as .npz"
    ),
    (b"\x93NUMPY",): "a single .npy array. Save examples and labels together: np.savez(path, x=x, y=y)",
    (b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd", b"BZh91AY"): (
        "compressed in a format that is not supported. Use zip or gzip"
    ),
    (b"\x89PNG", b"\xff\xd8\xff"): "a single image. Send a folder or zip with one sub-folder a class",
    (b"\x89HDF", b"ARROW1", b"%PDF-", b"SQLite f"): "not in a supported format. Save it as CSV or Parquet",
    (b"version https://git-lfs",): "a Git LFS pointer, not the data. Run `git lfs pull` first",
}
_DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)


@dataclass
class Budget:
    """The bytes that one upload has inflated or decoded to, over all the files in it."""

    limits: Limits
    spent: int = 0

    def spend(self, size: int) -> None:
        self.spent += size
        check_limit(self.limits, "inflated_bytes", self.spent, "bytes once unpacked")


@dataclass(frozen=True)
class Blob:
    name: str
    open: Callable[[], IO[bytes]]
    """A new seekable stream at each call."""
    budget: Budget

    @property
    def limits(self) -> Limits:
        return self.budget.limits

    def head(self, size: int) -> bytes:
        with reading(self.name), self.open() as stream:
            return stream.read(size)

    def read(self) -> bytes:
        with reading(self.name), self.open() as stream:
            if isinstance(stream, io.BufferedReader):  # A file on disk, whose size is already limited.
                return stream.read()
            # In pieces, so that the limit on inflated bytes can stop it.
            shutil.copyfileobj(stream, content := io.BytesIO())
        return content.getvalue()


def upload_blob(file: InputFile, limits: Limits) -> Blob:
    return Blob(file.name or "the data set", lambda: file.path.open("rb"), Budget(limits))


def recognise(blob: Blob) -> Format:
    """By the first bytes, since an upload need not have a suffix."""
    head = blob.head(32)
    if not head:
        raise InputError(f"{blob.name} is empty.")
    for starts, what in _REFUSED.items():
        if head.startswith(starts):
            raise InputError(f"{blob.name} is {what}.")
    return next((found for start, found in _FORMATS.items() if head.startswith(start)), "text")


def gunzipped(blob: Blob) -> Blob:
    """Each inflated byte counts against the limit once, however often the blob is opened."""
    counted = 0

    class Inflating(gzip.GzipFile):
        def read(self, size: int | None = -1) -> bytes:
            nonlocal counted
            data = super().read(size)
            new = max(0, self.tell() - counted)
            counted += new
            blob.budget.spend(new)
            return data

    def open_stream() -> Any:
        compressed = blob.open()
        stream = Inflating(fileobj=compressed)
        stream.myfileobj = compressed  # type: ignore[assignment]  # Closed along with the stream.
        return stream

    return Blob(blob.name, open_stream, blob.budget)


def in_memory(blob: Blob) -> Blob:
    """For a member whose format is read out of order: seeking back in a zip starts inflating afresh."""
    data = blob.read()
    return Blob(blob.name, lambda: io.BytesIO(data), blob.budget)


@contextmanager
def reading(name: str, *others: type[Exception]) -> Iterator[None]:
    """Turn what a library raises on damaged bytes into a refusal."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *others)
    try:
        yield
    except MemoryError:
        raise
    except damage as error:
        raise InputError(f"{name} is damaged or cut short: {str(error)[:200] or 'it ends early'}") from error
