"""Requests with retries, and the service's refusals as exceptions.

Every call is safe to repeat: uploads are keyed by their content and jobs by an idempotency key.
"""

import random
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from assay.errors import (
    AssayError,
    AuthenticationError,
    InputError,
    NotFoundError,
    ServiceError,
    UnreachableError,
)
from assay.schemas.resources import Problem

T = TypeVar("T")

# About 75 s of pauses in all: enough for a service to restart under a waiting client.
ATTEMPTS = 10
# An address that has never answered is more likely mistyped than restarting.
FIRST_CONTACT_ATTEMPTS = 4
LONGEST_BACKOFF = 15.0
LONGEST_RETRY_AFTER = 60.0
TRANSIENT = frozenset({408, 429, 502, 503, 504})
# Reads outlast a long poll, and the storing of a large upload.
TIMEOUT = httpx.Timeout(300, connect=10)


class Connection:
    def __init__(self, url: str, api_key: str | None) -> None:
        address = _parse_url(url)
        is_local = address.host in ("127.0.0.1", "::1", "localhost")
        if is_local and not api_key:
            from assay.home import local_key

            api_key = local_key()
        if not api_key:
            raise AuthenticationError("A service URL needs an API key: set ASSAY_API_KEY.")
        key = api_key.strip()
        # Checked here because the HTTP library would quote the key in its own complaint.
        if not (key.isascii() and key.isprintable()):
            raise AuthenticationError("The API key holds characters that no key has. Check ASSAY_API_KEY.")
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._has_answered = False
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=TIMEOUT,
            # A proxy from the environment could not reach a local service, and would see its key.
            trust_env=not is_local,
            # Redirects are not followed, so plain HTTP never needs the certificates, which are slow to load.
            verify=address.scheme == "https",
        )

    def close(self) -> None:
        self._http.close()

    def fetch(self, record: type[T], method: str, path: str, **request: Any) -> T:
        body = self.call(method, path, httpx.Response.read, **request)
        try:
            return TypeAdapter(record).validate_json(body)
        except ValidationError as error:
            raise ServiceError(
                f"{self.url} did not answer as an Assay service does. Check the URL."
            ) from error

    def call(
        self,
        method: str,
        path: str,
        receive: Callable[[httpx.Response], T],
        *,
        body: Callable[[], Iterable[bytes]] | None = None,
        params: Mapping[str, str | float | None] | None = None,
        attempts: int = ATTEMPTS,
        **request: Any,
    ) -> T:
        """Send a request until `receive` has read a whole answer. Each attempt calls `body` anew."""
        query = {name: value for name, value in (params or {}).items() if value is not None}
        for attempt in count(1):
            retry_after = None
            try:
                with self._http.stream(
                    method, path, params=query, content=body and body(), **request
                ) as answer:
                    self._has_answered = True
                    # A repeated delete finds nothing when only the first one's answer was lost.
                    if answer.is_success or (
                        method == "DELETE" and attempt > 1 and answer.status_code == 404
                    ):
                        return receive(answer)
                    failure = self._refusal(answer)
                    if answer.status_code not in TRANSIENT:
                        break
                    retry_after = answer.headers.get("Retry-After")
            except httpx.RequestError as error:
                failure = UnreachableError(f"No answer from {self.url}: {str(error) or type(error).__name__}")
            if attempt >= (attempts if self._has_answered else min(attempts, FIRST_CONTACT_ATTEMPTS)):
                break
            time.sleep(_pause(attempt, retry_after))
        raise failure

    def _refusal(self, answer: httpx.Response) -> AssayError:
        status = answer.status_code
        try:
            detail = Problem.model_validate_json(answer.read()).detail
        except ValidationError:
            detail = f"{self.url} answered {status} {answer.reason_phrase}."
            if answer.has_redirect_location:
                detail += f" It points to {answer.headers['Location']}: give the service's own URL."
        if status in (401, 403):
            return AuthenticationError(detail)
        if status == 404:
            return NotFoundError(detail)
        return ServiceError(detail) if status >= 500 or status in TRANSIENT else InputError(detail)


def _parse_url(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL as error:
        raise InputError(f"The service URL is not valid: {error}") from error
    if address.scheme not in ("http", "https") or not address.host:
        raise InputError("The service URL must start with http:// or https://, as in http://127.0.0.1:8000.")
    return address


def _pause(attempt: int, retry_after: str | None) -> float:
    if retry_after and retry_after.isdecimal():
        return min(float(retry_after), LONGEST_RETRY_AFTER)
    # The jitter keeps the clients of a restarted service from all returning at once. It has its own
    # generator, so as not to disturb the seeded one of the user's program.
    return min(0.25 * 2.0**attempt, LONGEST_BACKOFF) * random.SystemRandom().uniform(0.8, 1.2)
