"""/docs: Swagger UI, from files that are installed with the service."""

from importlib.resources import files
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import FileResponse

from assay_app.gate import HEADERS

router = APIRouter(prefix="/docs", include_in_schema=False)

# Swagger UI sets styles from its script.
POLICY = {
    "Content-Security-Policy": HEADERS["Content-Security-Policy"] + "; style-src 'self' 'unsafe-inline'"
}


@router.get("")
def page() -> FileResponse:
    return FileResponse(str(files("assay_app") / "static" / "docs.html"), headers=POLICY)


@router.get("/{name}")
def asset(name: Literal["docs.js", "swagger-ui-bundle.js", "swagger-ui.css"]) -> FileResponse:
    return FileResponse(str(files("assay_app" if name == "docs.js" else "fastapi_offline") / "static" / name))
