"""Streaming a request's body to one file, in constant memory."""

import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from assay.schemas.limits import Limits
from assay_engine.errors import InputError, check_limit

WRITE_BYTES = 2**20
NAME_LENGTH = 255


@dataclass
class Part:
    name: str
    start: int
    end: int


class Parts:
    """Writes a form's files one after another. Starlette's parser would keep every small one in memory."""

    def __init__(self, file: BinaryIO, boundary: bytes, limits: Limits) -> None:
        self.files: list[Part] = []
        self.complete = False
        self._file, self._limits = file, limits
        self._headers = bytearray()
        self._parser = MultipartParser(
            boundary,
            {
                "on_part_begin": self._headers.clear,
                "on_header_field": lambda data, start, end: self._headers.extend(data[start:end].lower()),
                "on_header_value": lambda data, start, end: self._headers.extend(data[start:end]),
                "on_header_end": lambda: self._headers.extend(b"\n"),
                "on_headers_finished": self._begin,
                "on_part_data": self._append,
                "on_end": lambda: setattr(self, "complete", True),
            },
        )

    def write(self, data: bytes) -> None:
        self._parser.write(data)

    def _begin(self) -> None:
        header = bytes(self._headers).partition(b"content-disposition")[2].partition(b"\n")[0]
        name = parse_options_header(header)[1].get(b"filename")
        if name is None:
            raise InputError("Every part of the form must be a file. With curl, write -F file=@PATH.")
        self.files.append(Part(name.decode(errors="replace"), self._file.tell(), self._file.tell()))
        check_limit(self._limits, "archive_members", len(self.files), "files in this upload")

    def _append(self, data: bytes, start: int, end: int) -> None:
        self.files[-1].end += self._file.write(data[start:end])


async def receive(request: Request, folder: Path, limits: Limits) -> tuple[Path, str]:
    """The uploaded file and its name, which may be empty. Several files become one zip."""
    path = folder / "body"
    media_type, options = parse_options_header(request.headers.get("Content-Type"))
    with path.open("wb") as file:
        if media_type.lower() != b"multipart/form-data":
            await _pour(request, file)
            name = parse_options_header(request.headers.get("Content-Disposition"))[1].get(b"filename", b"")
            return path, base_name(name.decode(errors="replace"))
        try:
            parts = Parts(file, options.get(b"boundary", b""), limits)
            await _pour(request, parts)
        except FormParserError as error:
            raise HTTPException(400, "The multipart form is malformed. Nothing was stored.") from error
    if not parts.complete or not parts.files:
        raise HTTPException(400, "The multipart form holds no whole file. Nothing was stored.")
    if len(parts.files) == 1:
        return path, base_name(parts.files[0].name)
    top = PureWindowsPath(parts.files[0].name)
    stem = top.parts[0] if len(top.parts) > 1 else top.stem
    return await run_in_threadpool(_zip, path, parts.files), base_name(f"{stem}.zip")


async def _pour(request: Request, sink: BinaryIO | Parts) -> None:
    pending = bytearray()
    async for chunk in request.stream():
        pending += chunk
        if len(pending) >= WRITE_BYTES:
            await run_in_threadpool(sink.write, bytes(pending))
            pending.clear()
    await run_in_threadpool(sink.write, bytes(pending))


def _zip(body: Path, parts: list[Part]) -> Path:
    if len({part.name for part in parts} - {""}) < len(parts):
        raise InputError("The files of one upload need names, and no two the same.")
    path = body.with_suffix(".zip")
    with body.open("rb") as source, zipfile.ZipFile(path, "w") as archive:
        for part in sorted(parts, key=lambda part: part.name):
            source.seek(part.start)
            info = zipfile.ZipInfo(part.name)
            info.file_size = part.end - part.start
            with archive.open(info, "w") as member:
                for offset in range(part.start, part.end, WRITE_BYTES):
                    member.write(source.read(min(WRITE_BYTES, part.end - offset)))
    return path


def base_name(name: str) -> str:
    """Without the sender's folders, whichever way their slashes lean."""
    return name.replace("\\", "/").rpartition("/")[2][-NAME_LENGTH:]
