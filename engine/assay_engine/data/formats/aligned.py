"""Text whose columns are separated by spaces."""

import csv
import re
from collections import Counter

_MARGINS = re.compile(rb"(?<=[\r\n])[ \t]+|(?<![ \t])[ \t]+(?=[\r\n])")
_ANY_GAP, _WIDE_GAP = re.compile(rb"[ \t]+"), re.compile(rb"[ \t]{2,}|\t")


def without_alignment(content: bytes, first_lines: list[str]) -> tuple[bytes, str]:
    """The text and its delimiter, by the reading under which most of the first lines agree in width.

    Any run of spaces separates cells; or each space does, so cells may be empty; or only wider gaps do,
    so cells may hold spaces.
    """
    sample = "".join(first_lines).encode()
    agreement = {
        _ANY_GAP: _agreement(_with_tabs(sample, _ANY_GAP), "\t"),
        None: _agreement(sample, " "),
        _WIDE_GAP: _agreement(_with_tabs(sample, _WIDE_GAP), "\t"),
    }
    gap = max(agreement, key=agreement.__getitem__)
    return (content, " ") if gap is None else (_with_tabs(content, gap), "\t")


def _with_tabs(content: bytes, gap: re.Pattern[bytes]) -> bytes:
    parts = (b"\n%b\n" % content).split(b'"')
    parts[::2] = [gap.sub(b"\t", _MARGINS.sub(b"", unquoted)) for unquoted in parts[::2]]
    return b'"'.join(parts)[1:]


def _agreement(sample: bytes, delimiter: str) -> int:
    rows = csv.reader(sample.decode().splitlines(), delimiter=delimiter)
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
