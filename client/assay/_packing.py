"""An upload is one file: pack what is not, so that the same content always has the same hash."""

import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from assay._sidecars import find_sidecars
from assay.errors import InputError

CHUNK_BYTES = 1 << 20


def existing(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    return path


def pack_data(path: Path, scratch: Path) -> Path:
    """The file itself, or one in `scratch` that stands for the folder or pipe."""
    if existing(path).is_file():
        return path
    if not path.is_dir():
        # A pipe can be read once only, but hashing and retries each need a reading.
        with path.open("rb") as pipe, (scratch / path.name).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        return scratch / path.name
    members = {file.relative_to(path).as_posix(): file for file in _files_under(path, frozenset())}
    if not members:
        raise InputError(f"The folder {path} holds no files.")
    return write_zip(members, scratch / f"{path.resolve().name}.zip")


def pack_model(path: Path, scratch: Path) -> Path:
    """The model itself, or a zip in `scratch` of it and its external data."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the .onnx file: its external data is sent along.")
    path = pack_data(path, scratch)
    if sidecars := find_sidecars(path):
        return write_zip({path.name: path, **sidecars}, scratch / f"{path.name}.zip")
    return path


def write_zip(members: Mapping[str, Path], target: Path) -> Path:
    with zipfile.ZipFile(target, "w") as archive:
        for name in sorted(members):
            with members[name].open("rb") as source, open_member(archive, name) as member:
                shutil.copyfileobj(source, member, CHUNK_BYTES)
    return target


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """With no trace of when or where it was written, and stored: deflating is slower than sending."""
    # A file's name need not be UTF-8, but a member's must.
    info = zipfile.ZipInfo(name.encode(errors="backslashreplace").decode())
    info.create_system = 3
    return archive.open(info, "w", force_zip64=True)


def _files_under(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Hidden entries (.git, .env) are not data and stay. Links are followed: data sets often use them."""
    real = folder.resolve()
    if real in above:
        raise InputError(f"{folder} links to a folder above itself. Remove the link.")
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir():
            yield from _files_under(path, above | {real})
        else:
            raise InputError(f"{path} is a broken link or a special file. Restore it or remove it.")
