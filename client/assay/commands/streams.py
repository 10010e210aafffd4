"""Results go to stdout, everything else to stderr."""

import sys

from assay._progress import printable, write_line


def say(text: str) -> None:
    write_line(text.rstrip("\n"), sys.stdout)


def complain(text: str) -> None:
    write_line("\n".join(map(printable, text.splitlines())), sys.stderr)
