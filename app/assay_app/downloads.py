"""Sending a stored file. It is always a download, never a page."""

from typing import Any
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from assay.schemas.report import FileInfo
from assay.schemas.resources import Upload
from assay_store.errors import NotFoundError
from assay_store.references import blob_key
from assay_store.store import Store

BYTES = "application/octet-stream"
BINARY: dict[str, Any] = {BYTES: {"schema": {"type": "string", "format": "binary"}}}


def download(store: Store, project_id: str, file: FileInfo | Upload) -> StreamingResponse:
    try:
        chunks = store.blobs.stream(blob_key(project_id, file.sha256))
    except FileNotFoundError as error:
        raise NotFoundError("stored file", file.name) from error
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
    }
    return StreamingResponse(chunks, headers=headers, media_type=BYTES)
