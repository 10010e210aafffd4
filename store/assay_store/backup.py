"""The whole store as one zip: rows as JSON Lines, and blobs. It restores into either back end."""

import json
import shutil
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, MetaData, Select, Table, insert, select, text, union

from assay_store.database import migrate, revision_of
from assay_store.errors import ConflictError
from assay_store.references import blob_key, describe
from assay_store.store import Store
from assay_store.tables import REVISION, blobs, job_files, metadata, sessions, uploads

MANIFEST = "assay.json"
BATCH = 200

# Checkpoints change too fast to copy; a restored training job starts again.
_ARTEFACTS = job_files.c.role == "artefact"
_WANTED = union(
    select(uploads.c.project_id, uploads.c.sha256),
    select(job_files.c.project_id, job_files.c.sha256).where(_ARTEFACTS),
)
_QUERIES: dict[Table, Select[*tuple[Any, ...]]] = {
    job_files: select(job_files).where(_ARTEFACTS),
    sessions: select(sessions).limit(0),
}


def _begin(connection: Connection, *, snapshot: bool) -> None:
    if connection.dialect.name == "sqlite":
        connection.execute(text("BEGIN" if snapshot else "BEGIN IMMEDIATE"))
    else:
        connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))


def back_up(store: Store, target: Path) -> None:
    """Safe beside a running service: the rows are one snapshot, and blobs never change."""
    target.touch(mode=0o600, exist_ok=False)
    try:
        with zipfile.ZipFile(target, "w") as archive:
            for key in _write_rows(store, archive):
                _write_blob(store, archive, key)
            archive.writestr(MANIFEST, json.dumps({"revision": REVISION}))
    except BaseException:
        target.unlink()
        raise


def _write_rows(store: Store, archive: zipfile.ZipFile) -> list[str]:
    with store.database.begin() as connection:
        _begin(connection, snapshot=True)
        for table in metadata.sorted_tables:
            member = zipfile.ZipInfo(f"rows/{table.name}.jsonl")
            member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as file:
                for row in connection.execute(
                    _QUERIES.get(table, select(table)).execution_options(yield_per=BATCH)
                ):
                    file.write(json.dumps(row._asdict()).encode() + b"\n")
        return [blob_key(*row) for row in connection.execute(_WANTED)]


def _write_blob(store: Store, archive: zipfile.ZipFile, key: str) -> None:
    try:
        chunks = store.blobs.stream(key)
    except FileNotFoundError as error:
        raise ConflictError(
            f"Blob {key} is missing. If it was deleted just now, run the backup again."
        ) from error
    with archive.open(f"blobs/{key}", "w", force_zip64=True) as file:
        file.writelines(chunks)


def restore(store: Store, source: Path) -> None:
    """Fill a store that was opened without upgrading. Its rows appear at once, after their blobs."""
    try:
        with zipfile.ZipFile(source) as archive, store.database.begin() as connection:
            _begin(connection, snapshot=False)
            _restore(store, archive, connection)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ConflictError(f"{source} is not a whole Assay backup.") from error


def _restore(store: Store, archive: zipfile.ZipFile, connection: Connection) -> None:
    revision = json.loads(archive.read(MANIFEST))["revision"]
    if revision_of(connection):
        raise ConflictError("This store is in use. Restore into a new data folder or an empty database.")
    migrate(connection, revision)
    # The tables as they were when the backup was made.
    then = MetaData()
    then.reflect(connection, only=lambda name, _: name != "alembic_version")
    for table in then.sorted_tables:
        with archive.open(f"rows/{table.name}.jsonl") as lines:
            while batch := [json.loads(line) for line in islice(lines, BATCH)]:
                connection.execute(insert(table), batch)
    migrate(connection)
    connection.execute(blobs.update().values(holds=0))
    for project_id, sha256 in connection.execute(_WANTED).all():
        key = blob_key(project_id, sha256)
        with store.folder() as folder:
            with archive.open(f"blobs/{key}") as member, (folder / "blob").open("wb") as file:
                shutil.copyfileobj(member, file)
            if describe(folder / "blob", key).sha256 != sha256 or not project_id.isidentifier():
                raise zipfile.BadZipFile(key)
            store.blobs.put(key, folder / "blob")
