"""Telling a remark, such as a source or a footnote, from a row of data."""

import re
from collections.abc import Sequence

from assay_engine.data.names import is_number, quoted
from assay_engine.data.table.numbers import MISSING

MOST_FOOTER_ROWS = 50

_CAPTION = re.compile(
    r"((data )?sources?|(foot)?notes?|n\.?b\.?|quellen?|hinweis|anmerkung(en)?|fuente|fonte|notas?|bron)\s*:"
    r"|©|copyright\s|(#+|%|\*+|†|//)\s+\S|\(\d+ rows?\b",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"(#(?!N/A)|[%|*†]|//).*\s|(generated|exported|printed|downloaded|updated)\b.*\d", re.I)
_PROSE_WORDS = 3


def filled(row: Sequence[str]) -> list[str]:
    return [text for cell in row if (text := cell.strip())]


def is_word(cell: str) -> bool:
    return not is_number(cell) and not re.fullmatch(MISSING, cell.strip(), re.IGNORECASE)


def is_captioned(row: Sequence[str]) -> bool:
    """Whether the row begins as a remark does: `Source:`, `© `, `# `."""
    return bool(_CAPTION.match(" ".join(row).strip()))


def is_remark(row: Sequence[str]) -> bool:
    """A captioned row, or a comment or sentence that is alone in its row."""
    cells = filled(row)
    alone = len(cells) == 1 and (_COMMENT.match(cells[0]) or len(cells[0].split()) >= _PROSE_WORDS)
    return bool(alone) or is_captioned(cells)


def has_values(row: Sequence[str]) -> bool:
    """Whether a row of any length holds several numbers. In a sentence, a space follows each comma."""
    return sum(is_number(cell) and not cell.startswith(" ") for cell in row) > 1


def fits_columns(row: Sequence[str], data: Sequence[Sequence[str]]) -> bool:
    """Whether the cells after the first that is filled are values like those of `data`, so the row is data.

    One number among numbers or one known value shows it. So does a full row with no cell of the wrong type.
    """
    others = [index for index, cell in enumerate(row) if cell.strip()][1:]
    well_typed = len(others) == len(row) - 1 > 0
    for index in others:
        cell = row[index]
        values = [other[index] for other in data if index < len(other) and other[index].strip()]
        numeric = sum(map(is_number, values)) > sum(map(is_word, values))
        continues_sentence = cell.startswith(" ") and not any(value.startswith(" ") for value in values)
        if cell in values or (numeric and is_number(cell) and not continues_sentence):
            return True
        grouped = 4 * len(set(values)) <= len(values)
        well_typed &= not (continues_sentence or (is_word(cell) and (numeric or grouped)))
    return well_typed


def footer_notes(rows: Sequence[Sequence[str]], file: str, data_rows: int) -> list[str]:
    """Only a caption such as `Source:` is quoted: a row that is taken for a footer could be one person's."""
    if not rows:
        return []
    which = "the last row was" if len(rows) == 1 else f"the last {len(rows):,} rows were"
    caption = _CAPTION.match(" ".join(filled(rows[0])))
    shown = f" that starts with {quoted(caption[0])}" if caption and caption[0].endswith(":") else ""
    return [
        f"{file}: below data row {data_rows:,}, {which} skipped as a footer{shown}. "
        "--footer-rows sets how many are."
    ]
