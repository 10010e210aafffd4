"""/v1/session: the console's sign-in. The browser keeps a token that lapses, never the key."""

from fastapi import HTTPException, Request, Response
from pydantic import Field

from assay.schemas.base import Record
from assay_app.context import caller_of, service_of
from assay_app.gate import COOKIE
from assay_app.routers import api_router
from assay_store import keys

router = api_router("/v1/session", "session")


class Session(Record):
    project: str = Field(examples=["default"])


@router.post("")
def sign_in(request: Request, response: Response) -> Session:
    """Trade the API key for a cookie, which lasts 12 hours or until the key is revoked."""
    if not request.headers.get("Authorization", "").lower().startswith("bearer "):
        raise HTTPException(403, "Signing in takes the API key: a session cannot renew itself.")
    token = keys.open_session(service_of(request).store, caller_of(request))
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, token, keys.SESSION_SECONDS, secure=secure, httponly=True, samesite="strict")
    return get_session(request)


@router.get("")
def get_session(request: Request) -> Session:
    """The project that the key or cookie belongs to."""
    return Session(project=caller_of(request).project)


@router.delete("", status_code=204)
def sign_out(request: Request, response: Response) -> None:
    """End the cookie's session."""
    keys.close_session(service_of(request).store, request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE)
