"""Status polls. A long one holds no thread, and one query serves them all."""

import asyncio
from contextlib import suppress
from functools import partial

from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import SQLAlchemyError

from assay.schemas.resources import Job
from assay_app.batching import Batched
from assay_store.jobs import find_jobs, own_job, still_unfinished
from assay_store.store import Store

LOOK_SECONDS = 0.025


class Polls:
    def __init__(self, store: Store) -> None:
        self.closing = False
        """Set at shutdown, to answer every long poll at once."""
        self._store = store
        self._jobs = Batched(partial(find_jobs, store))
        self._waiting: dict[asyncio.Event, str] = {}
        self._watcher: asyncio.Task[None] | None = None

    async def job(self, project_id: str, job_id: str, wait: float = 0) -> Job:
        job = own_job(await self._jobs.get(job_id), project_id, job_id)
        if job.finished or not wait:
            return job
        await self._wait(job_id, wait)
        return await self.job(project_id, job_id)

    async def _wait(self, job_id: str, seconds: float) -> None:
        ended = asyncio.Event()
        self._waiting[ended] = job_id
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)
        finally:
            del self._waiting[ended]

    async def _watch(self) -> None:
        while waiting := dict(self._waiting):
            unfinished = set(waiting.values())
            with suppress(SQLAlchemyError):
                unfinished = await run_in_threadpool(still_unfinished, self._store, unfinished)
            for ended, job_id in waiting.items():
                if self.closing or job_id not in unfinished:
                    ended.set()
            # Many waiters make a longer query, which must not crowd out other calls.
            await asyncio.sleep(LOOK_SECONDS * (1 + len(unfinished) / 50))
