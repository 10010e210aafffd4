"""Retrying while the database or the blob store restarts."""

import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy.exc import OperationalError

from assay_store.errors import UnavailableError, is_disk_full

T = TypeVar("T")


def with_retries(seconds: float, call: Callable[[], T]) -> T:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except (OperationalError, UnavailableError) as error:
            if is_disk_full(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.5)
