"""Users' text made harmless for a terminal, a CI log and Markdown. The service's reports use it too."""

import re

# Controls drive terminals and are not allowed in XML; the overrides reorder what a reader sees.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# GitHub Actions and Azure Pipelines obey such sequences when they appear in a log.
_LOG_COMMAND = re.compile(r"(?m)^(\s*:)(?=:)|(#)(?=#(?:vso)?\[)")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )")
# Hosts turn these into mentions, links and emoji even when escaped. An invisible word joiner stops that.
_AUTOLINK = re.compile(r"@|#(?=\d)|:(?=//|\w+:)|www(?=\.)", re.IGNORECASE)


def printable(text: str) -> str:
    """One line, with each control character spelt out."""
    return _UNPRINTABLE.sub(lambda found: " " if found[0] in "\t\r\n" else ascii(found[0])[1:-1], text)


def log_line(text: str) -> str:
    """`printable`, and no command to a CI runner."""
    return _LOG_COMMAND.sub(r"\1\2 ", printable(text))


def markdown_text(text: str) -> str:
    """What Markdown shows as it is, even in a table: no link, mention, emphasis or tag."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _AUTOLINK.sub("\\g<0>\u2060", printable(text).strip()))
