"""What the store refuses. Each message is meant for the user."""

import errno


class StoreError(Exception):
    pass


class NotFoundError(StoreError):
    """No such thing in this project. Another project's things give the same answer."""

    def __init__(self, what: str, name: str) -> None:
        super().__init__(f"There is no {what} {name!r}.")


class ConflictError(StoreError):
    """The request makes sense, but not in the present state."""


class BacklogError(StoreError):
    """The project has too many unfinished jobs."""


class UnavailableError(StoreError):
    """The database or the blob store cannot be used."""


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    driver = getattr(error, "orig", None)
    return (
        getattr(driver, "sqlite_errorname", None) == "SQLITE_FULL"
        or getattr(driver, "sqlstate", None) == "53100"
    )
