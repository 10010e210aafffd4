"""Results go to stdout, everything else to stderr."""

import os
import sys
from typing import TextIO

from assay._progress import write_line
from assay.errors import InputError
from assay.text import log_line


def say(text: str) -> None:
    if error := _write(text.rstrip("\n"), sys.stdout):
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def complain(text: str) -> None:
    """If stderr cannot be written, the exit code still reports the failure."""
    _write("\n".join(map(log_line, text.splitlines())), sys.stderr)


def _write(text: str, stream: TextIO) -> OSError | None:
    try:
        write_line(text, stream)
    except OSError as error:
        # Otherwise Python's last flush fails too, and changes the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None
