"""From text to S-expressions that know their lines."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(r"""\r\n?|\n|;[^\r\n]*|[()]|"[^"\r\n]*"|\|[^|\r\n]*\||[^\s();]+""")
DEEPEST = 200
"""Terms are read by recursion."""


class PropertyError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Term(NamedTuple):
    line: int
    word: str
    """A symbol or a number; of a list, the symbol that it starts with."""
    arguments: "list[Term] | None" = None
    """None unless it is a list."""

    @property
    def shown(self) -> str:
        return repr(self.word[:40])


def commands(text: str) -> Iterator[Term]:
    line = 1
    opened: list[tuple[int, list[Term]]] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] in "\r\n":
            line += 1
        elif token == "(":
            opened.append((line, []))
            if len(opened) > DEEPEST:
                raise PropertyError(line, f"brackets are nested more than {DEEPEST} deep.")
        elif token[0] == ";":
            continue
        elif not opened:
            raise PropertyError(
                line, f"found {token[:40]!r} where a command such as (assert …) should start."
            )
        elif token != ")":
            opened[-1][1].append(Term(line, token.strip("|")))
        elif len(opened) > 1:
            closed = _list(*opened.pop())
            opened[-1][1].append(closed)
        else:
            yield _list(*opened.pop())
    if opened:
        raise PropertyError(opened[0][0], "this bracket is never closed.")


def _list(line: int, items: list[Term]) -> Term:
    if not items or items[0].arguments is not None:
        raise PropertyError(line, "a bracket must start with a command or an operator.")
    return Term(line, items[0].word, items[1:])
