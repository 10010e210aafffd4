"""What an endpoint can reach from its request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Query, Request

from assay.schemas.routing import Queue
from assay_app.waiting import Waiters
from assay_store.keys import Caller
from assay_store.store import Store

Cursor = Annotated[str | None, Query(max_length=100, description="The `next_cursor` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=500, description="Items on a page.")]


@dataclass(frozen=True)
class Service:
    store: Store
    wake: Callable[[Queue, str], None]
    """Tells the workers of a new job."""
    checks: Sequence[Callable[[], None]] = ()
    """What must work for this process to be ready, besides the store."""
    waiters: Waiters = field(default_factory=Waiters)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def caller_of(request: Request) -> Caller:
    """Fails on a route that the gate left open, so that none can serve data by mistake."""
    caller: Caller = request.state.caller
    return caller


def project_of(request: Request) -> tuple[Store, str]:
    """The first two arguments of every call to the store."""
    return service_of(request).store, caller_of(request).project_id


def given(**filters: str | None) -> dict[str, str]:
    return {name: value for name, value in filters.items() if value is not None}
