"""Matching what a user typed to what a file holds."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from assay_engine.errors import InputError

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
_TYPOGRAPHY = str.maketrans("‘’“”‐‑–—−", "''\"\"-----")
_LISTED = 12
_NUMBER = re.compile(r"[-+−($£€ ]*[.,]?\d[\d.,'\s]*(e[-+]?\d+)?[ %)€]*", re.IGNORECASE)


def tidy(text: str) -> str:
    """The text as it looks: composed, without invisible marks, runs of spaces or quotes round it."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    text = " ".join(text.strip("\x00").split())
    # After `, ` a CSV parser no longer takes a quote for one.
    return text[1:-1].strip() if text.count('"') == 2 and text[0] == text[-1] == '"' else text


def fold(text: str) -> str:
    """The text without what differs between keyboards: case, full-width letters, curly quotes, dashes."""
    text = tidy(text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return text.casefold()


def name_key(name: str) -> str:
    """Equal for `Age Group`, `age_group` and `AGE-GROUP`."""
    return re.sub(r"[ _-]+", " ", fold(name))


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(texts: Sequence[str]) -> str:
    more = f" and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else ""
    return ", ".join(map(quoted, texts[:_LISTED])) + more


def is_number(cell: str) -> bool:
    """In any notation."""
    return bool(_NUMBER.fullmatch(cell.strip()))


def holds_values(names: Sequence[str]) -> bool:
    """Whether some column names are numbers that do not count up in even steps, as positions and years do."""
    numbers = [text for name in names if is_number(text := re.sub(r" \(\d+\)$", "", name.strip()))]
    if not all(number.isdecimal() and len(number) < 6 for number in numbers):
        return True
    steps = {int(second) - int(first) for first, second in pairwise(numbers)}
    return len(numbers) == 1 < len(names) or len(steps) > 1 or min(steps, default=1) < 1


def column_listing(names: Sequence[str]) -> str:
    """Messages are stored, and in a file without a header the names are the first row of data."""
    if holds_values(names):
        return "not shown, since they look like data (for a file without a header, give --header-row 0)"
    return listing(names)


def find_name(wanted: str, names: Sequence[str], where: str, what: str = "column") -> int:
    """The position of the one name that the user means."""
    found = [index for index, name in enumerate(names) if name == wanted]
    if not found:
        keys, key = [name_key(name) for name in names], name_key(wanted)
        found = [index for index, other in enumerate(keys) if other == key]
    if len(found) > 1:
        raise InputError(f"{where} has {len(found)} {what}s called {quoted(wanted)}. Rename all but one.")
    if found:
        return found[0]
    near = [names[keys.index(other)] for other in difflib.get_close_matches(key, keys, cutoff=0.65)]
    hint = f" Did you mean {' or '.join(map(quoted, near))}?" if near else ""
    if what == "column" and not near and (len(names) == 1 or re.search("[,;|]", "".join(names))):
        hint = " If the file was misread, set --delimiter or --header-row."
    shown = column_listing(names) if what == "column" else listing(names)
    raise InputError(f"{where} has no {what} {quoted(wanted)}.{hint} Its {what}s are {shown}.")
