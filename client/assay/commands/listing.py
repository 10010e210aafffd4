"""Lists as aligned columns that `cut` and `awk` can read, or as JSON."""

import json as json_module
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import typer

from assay.commands.streams import say
from assay.schemas.base import Record
from assay.text import log_line

Limit = Annotated[int, typer.Option(min=1, metavar="N", help="List at most so many.")]
Json = Annotated[bool, typer.Option("--json", help="Print the list as JSON.")]


def show_list(records: Sequence[Record], header: list[str], rows: list[list[str]], *, json: bool) -> None:
    if json:
        say(json_module.dumps([record.model_dump(mode="json") for record in records], indent=2))
    else:
        say(aligned([header, *rows]))


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(log_line("  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%dT%H:%M}"
