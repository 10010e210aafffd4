"""Telling a remark, such as a source or a footnote, from a row of data."""

import re
from collections.abc import Sequence

from assay_engine.data.names import listing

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


def is_captioned(row: Sequence[str]) -> bool:
    """Whether the row begins as only a remark does: `Source:`, `© `, `# `."""
    return bool(_CAPTION.match(" ".join(row).strip()))


def is_remark(row: Sequence[str]) -> bool:
    """A captioned row, or a comment or sentence that is alone in its row."""
    cells = filled(row)
    alone = len(cells) == 1 and (_COMMENT.match(cells[0]) or len(cells[0].split()) >= _PROSE_WORDS)
    return bool(alone) or is_captioned(cells)


def footer_notes(rows: Sequence[Sequence[str]], file: str) -> list[str]:
    """Remarks are quoted, so that a mistake shows. Other rows could be one person's, and are only counted."""
    if not rows:
        return []
    remarks = [" ".join(filled(row)) for row in rows if is_remark(row)]
    which = "the last row was" if len(rows) == 1 else f"the last {len(rows):,} rows were"
    shown = f" ({listing(remarks)})" if remarks else ""
    return [f"{file}: {which} skipped as a footer{shown}. --footer-rows sets how many are."]
