"""Clearing up after dead processes, and after the retention period."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import select

from assay_store.errors import ConflictError, NotFoundError
from assay_store.jobs import IS_UNFINISHED, cancel_job, delete_job
from assay_store.references import collect_all
from assay_store.scratch import clear_dead
from assay_store.store import Store
from assay_store.tables import Now, jobs, uploads
from assay_store.uploads import delete_upload

log = logging.getLogger("assay.sweep")

BATCH = 200
"""Deletions of each kind in one sweep, so that a shutdown never waits long for it."""
SWEEPS_PER_COLLECTION = 60
"""Finding unwanted blobs reads all their rows, and only a crash or a failed removal leaves any."""


def cancel_abandoned(store: Store, *, own: bool = False) -> None:
    """Nobody else may run an embedded command's jobs, so they end when it does."""
    owned = select(jobs.c.project_id, jobs.c.id, jobs.c.owner).where(IS_UNFINISHED, jobs.c.owner.is_not(None))
    for project_id, job_id, owner in store.rows(owned):
        if (own and owner == store.owner) or not store.scratch.with_name(owner).exists():
            with suppress(NotFoundError):
                cancel_job(store, project_id, job_id)


def expire(store: Store) -> None:
    if store.settings.retention_days is None:
        return
    cutoff = Now() - store.settings.retention_days * 86400
    for job in store.rows(
        select(jobs.c.project_id, jobs.c.id).where(jobs.c.finished_at < cutoff).limit(BATCH)
    ):
        with suppress(NotFoundError):
            delete_job(store, job.project_id, job.id)
    for upload in store.rows(select(uploads).where(uploads.c.used_at < cutoff).limit(BATCH)):
        with suppress(NotFoundError, ConflictError):
            delete_upload(store, upload.project_id, upload.kind, upload.id)


@contextmanager
def sweeping(store: Store) -> Iterator[None]:
    stop = threading.Event()

    def loop() -> None:
        sweeps = 0
        while not sweeps or not stop.wait(store.settings.sweep_seconds):
            try:
                clear_dead(store.scratch)
                cancel_abandoned(store)
                expire(store)
                if sweeps % SWEEPS_PER_COLLECTION == 0 or store.removal_failed.is_set():
                    store.removal_failed.clear()
                    collect_all(store)
            except Exception:
                log.exception("sweep failed")
            sweeps += 1

    thread = threading.Thread(target=loop, name="assay-sweep", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
