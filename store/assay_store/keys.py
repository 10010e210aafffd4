"""Projects, their API keys, and browser sessions. Only digests of the secrets are stored."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from filelock import FileLock
from sqlalchemy import Row, bindparam, delete, func, insert, select, update

from assay.home import key_file, local_key
from assay_store.database import upsert
from assay_store.errors import ConflictError, NotFoundError
from assay_store.store import Store
from assay_store.tables import Now, keys, new_id, projects, sessions

KEY_PREFIX = "assay_"
SESSION_SECONDS = 12 * 3600

_CALLERS = (
    select(keys.c.id, projects.c.id, projects.c.name)
    .join_from(keys, projects)
    .where(keys.c.revoked_at.is_(None))
)
_DIGESTS = bindparam("digests", expanding=True, type_=keys.c.digest.type)
_BY_KEY = _CALLERS.add_columns(keys.c.digest).where(keys.c.digest.in_(_DIGESTS))
_BY_SESSION = (
    _CALLERS.add_columns(sessions.c.digest)
    .join(sessions)
    .where(sessions.c.digest.in_(_DIGESTS), sessions.c.expires_at > Now())
)


@dataclass(frozen=True)
class Caller:
    key_id: str
    project_id: str
    project: str


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def create_key(store: Store, project: str, name: str = "") -> str:
    """A new key, and the project too if it is new. The secret cannot be shown again."""
    secret = f"{KEY_PREFIX}{secrets.token_hex(32)}"
    with store.database.begin() as connection:
        connection.execute(
            upsert(connection, projects).values(id=new_id("project"), name=project).on_conflict_do_nothing()
        )
        project_id = connection.scalar(select(projects.c.id).filter_by(name=project))
        connection.execute(
            insert(keys).values(id=new_id("key"), project_id=project_id, name=name, digest=_digest(secret))
        )
    return secret


def list_keys(store: Store) -> list[Row[*tuple[Any, ...]]]:
    columns = keys.c.id, projects.c.name.label("project"), keys.c.name, keys.c.created_at, keys.c.revoked_at
    return store.rows(select(*columns).join_from(keys, projects).order_by(keys.c.id))


def revoke_key(store: Store, key_id: str) -> None:
    with store.database.begin() as connection:
        revoke = update(keys).filter_by(id=key_id).values(revoked_at=func.coalesce(keys.c.revoked_at, Now()))
        if not connection.execute(revoke).rowcount:
            raise NotFoundError("key", key_id)


def authenticate(store: Store, offered: Collection[str], *, session: bool = False) -> dict[str, Caller]:
    """Who holds each of the secrets that is a live key, or a live session's token."""
    secret_of = {_digest(secret): secret for secret in offered}
    rows = store.rows(_BY_SESSION if session else _BY_KEY, {"digests": list(secret_of)})
    return {secret_of[digest]: Caller(*caller) for *caller, digest in rows}


def ensure_local_key(store: Store) -> str:
    """The key in the data folder, made anew if it is missing or revoked."""
    file = key_file(store.settings.home)
    with FileLock(store.settings.home / "assay.lock"):
        secret = local_key(store.settings.home)
        if secret and not secret.startswith(KEY_PREFIX):
            raise ConflictError(f"{file} is not Assay's. Set ASSAY_HOME to a folder of its own.")
        if secret is None or not authenticate(store, [secret]):
            secret = create_key(store, "default", "local")
            file.touch(mode=0o600)
            file.write_text(secret + "\n")
    return secret


def open_session(store: Store, caller: Caller) -> str:
    token = secrets.token_hex(32)
    with store.database.begin() as connection:
        connection.execute(delete(sessions).where(sessions.c.expires_at < Now()))
        connection.execute(
            insert(sessions).values(
                digest=_digest(token), key_id=caller.key_id, expires_at=Now() + SESSION_SECONDS
            )
        )
    return token


def close_session(store: Store, token: str) -> None:
    with store.database.begin() as connection:
        connection.execute(delete(sessions).filter_by(digest=_digest(token)))
