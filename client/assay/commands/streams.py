"""Results go to stdout, everything else to stderr."""

import sys

from assay._progress import write_line
from assay.text import log_line


def say(text: str) -> None:
    write_line(text.rstrip("\n"), sys.stdout)


def complain(text: str) -> None:
    write_line("\n".join(map(log_line, text.splitlines())), sys.stderr)
