"""Where bytes are kept: a folder, or an S3-compatible bucket."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from assay_store.errors import UnavailableError
from assay_store.settings import Settings

CHUNK_BYTES = 2**20


class Blobs(Protocol):
    """A missing key raises `FileNotFoundError`, except from `delete`."""

    def put(self, key: str, file: Path) -> None:
        """Store the file whole or not at all. It may be moved away."""

    def fetch(self, key: str, folder: Path) -> Path:
        """A file to read only; a copy goes into `folder` if one is needed."""

    def stream(self, key: str) -> Iterator[bytes]: ...

    def delete(self, key: str) -> None: ...

    def check(self) -> None:
        """Raise unless the store can be used now."""


class FolderBlobs:
    """Beside the scratch folder, so that storing is a rename and fetching is free."""

    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(exist_ok=True)

    def put(self, key: str, file: Path) -> None:
        target = self.root / key
        if not target.exists():
            target.parent.mkdir(mode=0o700, exist_ok=True)
            with file.open("rb+") as written:
                os.fsync(written.fileno())
            file.replace(target)

    def fetch(self, key: str, folder: Path) -> Path:
        return (self.root / key).resolve(strict=True)

    def stream(self, key: str) -> Iterator[bytes]:
        file = (self.root / key).open("rb")

        def chunks() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(CHUNK_BYTES), b"")

        return chunks()

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def check(self) -> None:
        if not os.access(self.root, os.W_OK):
            raise UnavailableError("The blob folder cannot be written.")


def open_blobs(settings: Settings) -> Blobs:
    if settings.blob_url is None:
        return FolderBlobs(settings.home / "blobs")
    from assay_store.bucket import BucketBlobs

    return BucketBlobs(settings.blob_url)
