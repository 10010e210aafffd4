"""The console's files. They hold no data, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter(include_in_schema=False)

# Stated here, since the system's own table can be wrong and browsers refuse a module of another type.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    path.name: path for path in (Path(__file__).parent / "static").iterdir() if path.suffix in _MEDIA_TYPES
}


@router.get("/")
def console() -> FileResponse:
    return console_file("index.html")


@router.get("/console/{name}")
def console_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404, "The console has no such file.")
    return FileResponse(_FILES[name], media_type=_MEDIA_TYPES[_FILES[name].suffix])
