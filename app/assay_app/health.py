"""/healthz, /readyz and /metrics."""

from typing import Literal

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from assay.schemas.base import Record
from assay_app.context import service_of
from assay_app.problems import documented
from assay_app.routers import api_router

router = api_router(tag="operations")


class Health(Record):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def health() -> Health:
    """The process answers. Needs no key."""
    return Health()


@router.get("/readyz", responses=documented(503))
def readiness(request: Request) -> Health:
    """The database, blob store, disk and broker all work; a 503 names the one that does not. Needs no key."""
    for check in service_of(request).checks:
        check()
    return Health()


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses={200: {"content": {"text/plain": {"example": 'assay_jobs{queue="tables",state="queued"} 2.0'}}}}
    | documented(401, 429),
)
def metrics(request: Request) -> Response:
    """Queue depth, job time and failures of the whole service, for Prometheus. Any key may read them."""
    from assay_app.metrics import exposition

    return PlainTextResponse(exposition(service_of(request).store), media_type="text/plain; version=0.0.4")
