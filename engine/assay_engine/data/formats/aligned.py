"""Text whose columns are separated by spaces."""

import csv
import re
from collections import Counter
from itertools import pairwise

import numpy as np

_MARGINS = re.compile(rb"(?<=[\r\n])[ \t]+|(?<![ \t])[ \t]+(?=[\r\n])")
_ANY_GAP, _WIDE_GAP = re.compile(rb"[ \t]+"), re.compile(rb"[ \t]{2,}|\t")


def without_alignment(content: bytes, first_lines: list[str]) -> tuple[bytes, str]:
    """The text and its delimiter, by the reading under which most of the first lines agree in width.

    Any run of spaces separates cells; or each space does, so cells may be empty; or only wider gaps do,
    so cells may hold spaces. Lines that are all equally long are cut by position instead.
    """
    if _fixed_width_rows(first_lines) and (cut := _cut_at_fixed_widths(content.decode())):
        return cut.encode(), "\t"
    sample = "".join(first_lines).encode()
    agreement = {
        _ANY_GAP: _agreement(_with_tabs(sample, _ANY_GAP), "\t"),
        None: _agreement(sample, " "),
        _WIDE_GAP: _agreement(_with_tabs(sample, _WIDE_GAP), "\t"),
    }
    gap = max(agreement, key=agreement.__getitem__)
    return (content, " ") if gap is None else (_with_tabs(content, gap), "\t")


def _fixed_width_rows(lines: list[str]) -> list[int]:
    """Which lines are the table, if all between its titles and footers are equally long."""
    filled = [index for index, line in enumerate(lines) if line.strip()]
    lengths = [len(lines[index].rstrip("\r\n")) for index in filled]
    if len(filled) < 3:
        return []
    usual, count = Counter(lengths).most_common(1)[0]
    first = lengths.index(usual)
    is_table = set(lengths[first : first + count]) == {usual} and count > max(2, len(filled) // 2)
    return filled[first : first + count] if is_table else []


def _cut_at_fixed_widths(text: str) -> str | None:
    """With tabs between the columns, as `DataFrame.to_string` needs. None if splitting at spaces will do."""
    lines = re.split(r"\r\n?|\n", text)
    indices = _fixed_width_rows(lines)
    rows = [lines[index] for index in indices]
    word_counts = {len(row.split()) for row in rows}
    if len(word_counts) < 2 or any('"' in row or "\t" in row for row in rows):
        return None
    # A header that is shorter than the rows is not aligned with them.
    if any(len(line.split()) in word_counts for line in lines[: indices[0]]):
        return None
    used = np.array(rows).view(np.uint32).reshape(len(rows), -1) != ord(" ")
    spans = np.flatnonzero(np.diff(used.any(axis=0), prepend=False, append=False)).reshape(-1, 2).tolist()
    # A span with no name or no value is one word of a longer cell, except for pandas' row index.
    columns = [
        (start, end)
        for start, end in spans
        if (used[0, start:end].any() and used[1:, start:end].any())
        or (not start and all(row[:end].strip().isdecimal() for row in rows[1:]))
    ]
    if len(columns) < max(2, min(word_counts)):
        return None
    right_aligned = all(used[0, end - 1] for _, end in columns[1:])
    cuts = [end for _, end in columns[:-1]] if right_aligned else [start for start, _ in columns[1:]]
    for index, row in zip(indices, rows, strict=True):
        lines[index] = "\t".join(row[start:end].strip() for start, end in pairwise([0, *cuts, len(row)]))
    return "\n".join(lines)


def _with_tabs(content: bytes, gap: re.Pattern[bytes]) -> bytes:
    parts = (b"\n%b\n" % content).split(b'"')
    parts[::2] = [gap.sub(b"\t", _MARGINS.sub(b"", unquoted)) for unquoted in parts[::2]]
    return b'"'.join(parts)[1:]


def _agreement(sample: bytes, delimiter: str) -> int:
    rows = csv.reader(sample.decode().splitlines(), delimiter=delimiter)
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
