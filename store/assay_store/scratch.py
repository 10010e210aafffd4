"""Each process's folder for files in passing. Others clear it up once its lock is free."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

PREFIX = "assay-"
OURS = PREFIX + 16 * "[0-9a-f]"
"""The data folder may be one that its user also keeps a `scratch` in."""


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), thread_local=False, blocking=False)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()


@contextmanager
def own_scratch(home: Path) -> Iterator[Path]:
    folder = home / "scratch" / f"{PREFIX}{secrets.token_hex(8)}"
    with _lock(folder):
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            _remove(folder)


def clear_dead(own: Path) -> None:
    for folder in own.parent.glob(OURS):
        if folder != own:
            with suppress(Timeout), _lock(folder):
                _remove(folder)
