"""What every request passes before a byte of its body is read: the key, the rate limit and the size limit."""

import logging
import math
import secrets
import time
from functools import partial

from fastapi import HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from assay_app.batching import Batched
from assay_app.problems import explain
from assay_store.keys import Caller, authenticate
from assay_store.store import Store

log = logging.getLogger("assay.api")

COOKIE = "assay_session"
GUARDED = ("/v1/", "/metrics")
"""Everything else is a health check or a static page, and holds no data."""
UPLOADS = ("/v1/models", "/v1/datasets")
JSON_BYTES = 4 * 2**20
"""Room for a range on each of the most columns that a table may have."""
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Gate:
    def __init__(self, app: ASGIApp, store: Store) -> None:
        self.app = app
        self._keys = Batched(partial(authenticate, store))
        self._sessions = Batched(partial(authenticate, store, session=True))
        self.limits = store.settings.limits
        self._second = 0
        self._requests: dict[str, int] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        request_id = request.state.request_id = secrets.token_hex(8)
        start, status = time.perf_counter(), None

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                for name, value in (HEADERS | {"X-Request-Id": request_id}).items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            if scope["path"].startswith(GUARDED):
                request.state.caller = await self._admit(request)
            await self.app(scope, self._capped(request, receive), answer)
        except Exception as error:
            if status is not None:
                raise
            await explain(error, request_id)(scope, receive, answer)
        finally:
            _log(request, status, time.perf_counter() - start)

    async def _admit(self, request: Request) -> Caller:
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        caller = None
        if scheme.lower() == "bearer":
            caller = await self._keys.get(key.strip())
        elif token := request.cookies.get(COOKIE):
            if request.method not in ("GET", "HEAD") and not _same_origin(request):
                raise HTTPException(403, "A page of another site may not write here.")
            caller = await self._sessions.get(token)
        if caller is None:
            detail = "The API key is missing, wrong or revoked. Send it as `Authorization: Bearer KEY`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        self._count(caller.project_id)
        return caller

    def _count(self, project_id: str) -> None:
        if (second := math.floor(time.monotonic())) != self._second:
            self._second, self._requests = second, {}
        count = self._requests[project_id] = self._requests.get(project_id, 0) + 1
        if refusal := self.limits.breach("requests_per_second", count, "requests in a second"):
            raise HTTPException(429, refusal, {"Retry-After": "1"})

    def _capped(self, request: Request, receive: Receive) -> Receive:
        """A declared length is refused at once; the bytes that really come are counted too."""
        received = 0

        def check(size: int) -> None:
            if request.scope["path"] not in UPLOADS:
                if size > JSON_BYTES:
                    raise HTTPException(413, f"A request may have at most {JSON_BYTES:,} bytes.")
            elif refusal := self.limits.breach("upload_bytes", size, "bytes in this upload"):
                raise HTTPException(413, refusal)

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        check(int(request.headers.get("Content-Length", 0)))
        return counted


def _same_origin(request: Request) -> bool:
    # Browsers send Sec-Fetch-Site only to HTTPS and to localhost.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    return request.headers.get("Origin", "").partition("://")[2] == request.headers.get("Host")


def _log(request: Request, status: int | None, seconds: float) -> None:
    """The route's pattern stands for its path, and the query is left out: either may hold a user's text."""
    if not log.isEnabledFor(logging.INFO):
        return
    state = request.scope["state"]
    route = getattr(request.scope.get("route"), "path", None)
    details = {"method": request.method, "route": route, "status": status, "seconds": round(seconds, 4)}
    ids = {name: state[name] for name in ("request_id", "job_id") if name in state}
    if caller := state.get("caller"):
        ids["project_id"] = caller.project_id
    log.info("request", extra=ids | {"details": details})
