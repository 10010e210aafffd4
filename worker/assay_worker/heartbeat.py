"""Keeping a job's lease alive, on a thread of its own so that a long transfer cannot starve it."""

import threading
from contextlib import suppress
from typing import Self

from sqlalchemy.exc import SQLAlchemyError

from assay.schemas.resources import Progress
from assay_store.leases import Claim, renew
from assay_store.store import Store

BEAT_SECONDS = 0.5
"""Also how soon progress shows and a cancel takes effect."""


class Heartbeat:
    def __init__(self, store: Store, claim: Claim) -> None:
        self.progress = Progress(fraction=0, message="Starting")
        self.lost = False
        """The job was cancelled, deleted or given to another worker."""
        self._done = threading.Event()
        self._thread = threading.Thread(
            target=self._beat, args=(store, claim), name="assay-lease", daemon=True
        )

    def _beat(self, store: Store, claim: Claim) -> None:
        while not self.lost and not self._done.wait(min(BEAT_SECONDS, store.settings.lease_seconds / 4)):
            # The job can go on during an outage: if another worker gets the job, our result is refused.
            with suppress(SQLAlchemyError):
                self.lost = not renew(store, claim, self.progress)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()
