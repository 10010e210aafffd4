"""Blobs in an S3-compatible bucket."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from assay_store.blobs import CHUNK_BYTES
from assay_store.errors import UnavailableError

log = logging.getLogger("assay.blobs")

SILENCE = timedelta(seconds=60)
"""After this long without a byte, the bucket is taken to be down."""


@contextmanager
def _reachable(*also: type[Exception]) -> Iterator[None]:
    failures: tuple[type[Exception], ...] = (BaseError, *also)
    try:
        yield
    except failures as error:
        # Only the operator needs the bucket's address and its answer.
        log.error("blob store failed", extra={"details": {"reason": str(error).partition("\n")[0]}})
        raise UnavailableError("The blob store cannot be used now.") from error


class BucketBlobs:
    def __init__(self, url: str) -> None:
        self.bucket = S3Store.from_url(
            url,
            # Not every provider has the bulk call, and we remove one blob at a time.
            disable_bulk_delete=True,
            client_options={
                # The default of 30 s would have to cover a whole download, however large.
                "timeout": timedelta(hours=1),
                "read_timeout": SILENCE,
                "connect_timeout": timedelta(seconds=3),
                # The endpoint's own scheme decides.
                "allow_http": True,
            },
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        )

    def put(self, key: str, file: Path) -> None:
        # What is not found here is the bucket itself.
        with _reachable(FileNotFoundError):
            self.bucket.put(key, file, max_concurrency=4)

    def fetch(self, key: str, folder: Path) -> Path:
        copy = folder / Path(key).name
        with copy.open("wb") as file:
            file.writelines(self.stream(key))
        return copy

    def stream(self, key: str) -> Iterator[bytes]:
        with _reachable():
            answer = self.bucket.get(key)

        def chunks() -> Iterator[bytes]:
            with _reachable():
                yield from map(bytes, answer.stream(CHUNK_BYTES))

        return chunks()

    def delete(self, key: str) -> None:
        with _reachable(), suppress(FileNotFoundError):
            # Some providers answer 404 for a key that is gone already.
            with suppress(FileNotFoundError):
                self.bucket.delete(key)
            self.bucket.head(key)
            raise UnavailableError("The blob store kept what it was asked to delete.")

    def check(self) -> None:
        with _reachable(FileNotFoundError):
            self.bucket.list_with_delimiter("readiness")
