"""The threads that claim jobs. Each sleeps until woken or a sweep is due, then works until none is left."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from assay.kinds import Queue
from assay_store.leases import claim_job
from assay_store.store import Store
from assay_worker.children import Children
from assay_worker.supervisor import Supervisor

log = logging.getLogger("assay.worker")

Wake = Callable[[Queue, str], None]


def _work(queue: Queue, supervisor: Supervisor, wake_up: threading.Event) -> None:
    store = supervisor.store
    while True:
        wake_up.clear()
        if supervisor.stopping.is_set():
            return
        try:
            if claim := claim_job(store, queue):
                supervisor.run(claim)
                continue
        except Exception:
            # If a job stays claimed, another worker takes it when its lease ends.
            log.exception("worker could not use the database")
        wake_up.wait(store.settings.sweep_seconds)


@contextmanager
def working(store: Store, children: Mapping[Queue, Children], device: str) -> Iterator[Wake]:
    """Serve the queues in `children`. On exit, running jobs are queued again, and no crash is counted."""
    stopping = threading.Event()
    slots = [
        (queue, threading.Event())
        for queue in children
        for _ in range(store.settings.table_slots if queue == "tables" else 1)
    ]
    threads = [
        threading.Thread(
            target=_work,
            args=(queue, Supervisor(store, children[queue], device, stopping), wake_up),
            name=f"assay-{queue}",
            daemon=True,
        )
        for queue, wake_up in slots
    ]

    def wake(woken: Queue, job_id: str) -> None:
        for queue, wake_up in slots:
            if queue == woken:
                wake_up.set()

    for thread in threads:
        thread.start()
    try:
        yield wake
    finally:
        stopping.set()
        for _, wake_up in slots:
            wake_up.set()
        for thread in threads:
            thread.join()
