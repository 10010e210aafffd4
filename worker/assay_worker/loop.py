"""The threads that claim jobs. Each sleeps until woken or a sweep is due, then works until none is left."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from assay.schemas.routing import Queue
from assay_store.leases import claim_job
from assay_store.store import Store
from assay_worker.children import Children
from assay_worker.supervisor import Supervisor

log = logging.getLogger("assay.worker")

Wake = Callable[[Queue, str], None]


def _work(queue: Queue, supervisor: Supervisor, alarm: threading.Event) -> None:
    store = supervisor.store
    while True:
        alarm.clear()
        if supervisor.stopping.is_set():
            return
        try:
            if claim := claim_job(store, queue):
                supervisor.run(claim)
                continue
        except Exception:
            # A job that this leaves claimed comes round again when its lease ends.
            log.exception("worker could not use the database")
        alarm.wait(store.settings.sweep_seconds)


@contextmanager
def working(store: Store, children: Mapping[Queue, Children], device: str) -> Iterator[Wake]:
    """Serve the queues in `children`. On the way out, running jobs are handed back at no cost to them."""
    stopping = threading.Event()
    slots = [
        (queue, threading.Event())
        for queue in children
        for _ in range(store.settings.table_slots if queue == "tables" else 1)
    ]
    threads = [
        threading.Thread(
            target=_work,
            args=(queue, Supervisor(store, children[queue], device, stopping), alarm),
            name=f"assay-{queue}",
            daemon=True,
        )
        for queue, alarm in slots
    ]

    def wake(woken: Queue, job_id: str) -> None:
        for queue, alarm in slots:
            if queue == woken:
                alarm.set()

    for thread in threads:
        thread.start()
    try:
        yield wake
    finally:
        stopping.set()
        for _, alarm in slots:
            alarm.set()
        for thread in threads:
            thread.join()
