"""Results go to stdout, everything else to stderr."""

import os
import sys

import typer

from assay._progress import printable


def say(text: str) -> None:
    try:
        typer.echo(text.rstrip("\n"))
    except BrokenPipeError:
        # A reader such as `head` has seen enough. The exit code must not change, now or at the last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(text: str) -> None:
    typer.echo("\n".join(map(printable, text.splitlines())), err=True)
