"""Files to the service and back, streamed, and checked against their hashes."""

import hashlib
import uuid
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import httpx
from rich import filesize

from assay._http import Connection
from assay._packing import CHUNK_BYTES
from assay._progress import Update
from assay.errors import InputError, ServiceError
from assay.schemas.report import FileInfo
from assay.schemas.resources import Page, Upload
from assay.text import printable


def upload(connection: Connection, route: str, file: Path, update: Update) -> Upload:
    """Send the file, unless the project already holds it under this name."""
    name = printable(file.name)
    with file.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        size = stream.tell()
    held = connection.fetch(Page[Upload], "GET", route, params={"sha256": sha256, "name": name, "limit": 1})
    if held.items:
        return held.items[0]
    changed = InputError(f"{file} changed while it was being sent. Try again once it is complete.")

    def chunks() -> Iterator[bytes]:
        with file.open("rb") as stream:
            while chunk := stream.read(min(CHUNK_BYTES, size - stream.tell())):
                update(name, (stream.tell() - len(chunk)) / size, f"uploading {filesize.decimal(size)}")
                yield chunk
            if stream.tell() < size:
                raise changed

    headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
    stored = connection.fetch(Upload, "POST", route, params={"name": name}, headers=headers, body=chunks)
    if stored.sha256 != sha256:
        raise changed
    return stored


def artefact_path(folder: Path, name: str) -> Path:
    """Where an artefact goes: in the folder, whatever name the service gave it."""
    # Windows' rules are the stricter: both kinds of slash, and drives.
    if name in ("", "..") or PureWindowsPath(name).name != name or not name.isprintable():
        raise ServiceError(f"The service named an artefact {name!r}, which is not a plain file name.")
    return folder / name


def download(connection: Connection, route: str, file: FileInfo | Upload, target: Path) -> Path:
    """`target` is replaced whole or not at all."""
    partial = target.with_name(f".assay-{uuid.uuid4().hex}.part")

    def receive(answer: httpx.Response) -> str:
        digest = hashlib.sha256()
        with partial.open("wb") as stream:
            for chunk in answer.iter_bytes():
                digest.update(chunk)
                stream.write(chunk)
        return digest.hexdigest()

    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if connection.call("GET", route, receive) != file.sha256:
            raise ServiceError(
                f"{file.name} arrived damaged: it does not have the hash that the service recorded."
            )
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
