"""Progress on stderr: bars on a terminal, a few plain lines in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from assay.text import log_line, printable

Update = Callable[[str, float | None, str], None]
"""Takes a task's title, the share of it that is done (None if unknown) and a message."""

SECONDS_BETWEEN_LINES = 5.0


@contextmanager
def show_progress(enabled: bool) -> Iterator[Update]:
    if not enabled:
        yield lambda title, fraction, message: None
    elif sys.stderr.isatty():
        with _bars() as update:
            yield update
    else:
        yield _lines()


def write_line(text: str, stream: TextIO) -> None:
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        # A reader such as `head` has seen enough. The exit code must not change, now or at the last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _lines() -> Update:
    last: dict[str, tuple[float, str]] = {}

    def update(title: str, fraction: float | None, message: str) -> None:
        line = log_line(f"{title}: {message}" + (f" ({fraction:.0%})" if fraction and fraction < 1 else ""))
        now = time.monotonic()
        if title not in last or (now - last[title][0] >= SECONDS_BETWEEN_LINES and line != last[title][1]):
            last[title] = now, line
            write_line(line, sys.stderr)

    return update


@contextmanager
def _bars() -> Iterator[Update]:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[message]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}

    def update(title: str, fraction: float | None, message: str) -> None:
        if title not in tasks:
            tasks[title] = bars.add_task(printable(title), total=None, message="")
        total = None if fraction is None else 1
        bars.update(tasks[title], total=total, completed=fraction, message=printable(message))

    with bars:
        yield update
