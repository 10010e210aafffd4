"""Long polls. They hold no thread, and one query serves them all."""

import asyncio
from contextlib import suppress

from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import DBAPIError

from assay_store.jobs import still_unfinished
from assay_store.store import Store

LOOK_SECONDS = 0.025


class Waiters:
    def __init__(self) -> None:
        self.closing = False
        """Set at shutdown, to answer every poll at once."""
        self._waiting: dict[asyncio.Event, str] = {}
        self._watcher: asyncio.Task[None] | None = None

    async def wait(self, store: Store, job_id: str, seconds: float) -> None:
        ended = asyncio.Event()
        self._waiting[ended] = job_id
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch(store))
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)
        finally:
            del self._waiting[ended]

    async def _watch(self, store: Store) -> None:
        while waiting := dict(self._waiting):
            unfinished = set(waiting.values())
            with suppress(DBAPIError):
                unfinished = await run_in_threadpool(still_unfinished, store, unfinished)
            for ended, job_id in waiting.items():
                if self.closing or job_id not in unfinished:
                    ended.set()
            # Many waiters make a longer query, which must not crowd out other calls.
            await asyncio.sleep(LOOK_SECONDS * (1 + len(unfinished) / 50))
