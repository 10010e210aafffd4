"""A blob lives exactly as long as something refers to it.

A writer holds the blob's row from before it stores the bytes until it has committed its reference. The
collector removes the bytes while it has that row locked. So no race or crash loses or leaks bytes.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import and_, delete, exists, func, select, update
from sqlalchemy.exc import DBAPIError, IntegrityError

from assay.schemas.report import FileInfo
from assay_store.database import upsert
from assay_store.errors import NotFoundError, UnavailableError
from assay_store.store import Store
from assay_store.tables import Now, blobs, job_files, uploads

HOLD_SECONDS = 3600
"""Longer than storing the largest upload takes; after it, the holder is taken for dead."""

UNWANTED = and_(
    (blobs.c.holds == 0) | (blobs.c.held_until < Now()),
    *(
        ~exists().where(table.c.project_id == blobs.c.project_id, table.c.sha256 == blobs.c.sha256)
        for table in (uploads, job_files)
    ),
)


def blob_key(project_id: str, sha256: str) -> str:
    return f"{project_id}/{sha256}"


def describe(file: Path, name: str) -> FileInfo:
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256")
    return FileInfo(name=name, size=file.stat().st_size, sha256=digest.hexdigest())


@contextmanager
def stored(store: Store, project_id: str, file: Path, sha256: str) -> Iterator[None]:
    """Store `file`. It is removed again unless the block commits a reference to it."""
    until = Now() + HOLD_SECONDS
    with store.database.begin() as connection:
        connection.execute(
            upsert(connection, blobs)
            .values(project_id=project_id, sha256=sha256, holds=1, held_until=until)
            .on_conflict_do_update(blobs.primary_key, set_={"holds": blobs.c.holds + 1, "held_until": until})
        )
    try:
        store.blobs.put(blob_key(project_id, sha256), file)
        yield
    finally:
        # What an outage leaves undone here, a sweep does once the hold has lapsed.
        with suppress(DBAPIError, UnavailableError):
            with store.database.begin() as connection:
                connection.execute(
                    update(blobs)
                    .filter_by(project_id=project_id, sha256=sha256)
                    .values(holds=blobs.c.holds - 1)
                )
            collect(store, project_id, [sha256])


def collect(store: Store, project_id: str, hashes: Iterable[str]) -> None:
    """Remove those of the blobs that nothing refers to. A blob keeps its row until its bytes are gone."""
    try:
        for sha256 in hashes:
            with suppress(IntegrityError), store.database.begin() as connection:
                unwanted = delete(blobs).filter_by(project_id=project_id, sha256=sha256).where(UNWANTED)
                if connection.execute(unwanted).rowcount:
                    store.blobs.delete(blob_key(project_id, sha256))
    except (UnavailableError, OSError) as error:
        store.removal_failed.set()
        raise UnavailableError(
            "The blob store did not remove the bytes. The service keeps trying until it does."
        ) from error


def collect_all(store: Store, **filters: str) -> None:
    # In random order, so that a blob that cannot be removed does not hold up the others at every try.
    unwanted = select(blobs.c.project_id, blobs.c.sha256).filter_by(**filters).where(UNWANTED)
    for project_id, sha256 in store.rows(unwanted.order_by(func.random())):
        collect(store, project_id, [sha256])


@contextmanager
def deleting(store: Store, project_id: str) -> Iterator[None]:
    """A client takes "not found" on a repeated delete for success, so finish the earlier one first."""
    try:
        yield
    except NotFoundError:
        collect_all(store, project_id=project_id)
        raise
