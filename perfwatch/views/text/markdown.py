"""Text that stays text in GitHub's Markdown.

A backslash stops neither a mention nor a link, which GitHub finds after rendering. A code span does.
"""

import re

from perfwatch.views.text import printable, shorten

NAME_WIDTH = 80
_PROSE_WIDTH = 1200
_QUOTED_LINES = 12
_QUOTED_WIDTH = 200
# A phrase in backticks, else a word; each with the punctuation that a sentence may put around it.
_TOKEN = re.compile(r"(\(?)(?:`([^`]+)`|(\S+?))([.,;:)]*)(?=\s|$)")
# An underscore between two letters or digits starts no emphasis.
_ACTIVE = re.compile(r"[\\`*~\[\]<>&|@#$:]|(?<![a-z0-9])_|_(?![a-z0-9])|www\b|gh-\d", re.IGNORECASE)
_LIST_MARK = re.compile(r"^(\d*)([-+=.)])(?=[-=\s]|$)")


def code(text: str, width: int = NAME_WIDTH) -> str:
    text = shorten(printable(text), width).strip() or " "
    fence = "`" * (_longest_ticks(text) + 1)
    pad = " " if "`" in (text[0], text[-1]) else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def prose(text: str) -> str:
    """A sentence that may quote users' names. Each word that Markdown could act on becomes code."""

    def inert(token: re.Match[str]) -> str:
        opening, phrase, word, closing = token.groups()
        if phrase or _ACTIVE.search(word):
            return opening + code(phrase or word, _PROSE_WIDTH) + closing
        return token[0]

    line = _TOKEN.sub(inert, shorten(printable(text), _PROSE_WIDTH).strip())
    return _LIST_MARK.sub(r"\1\\\2", line)


def paragraph(text: str) -> str:
    """Prose, with any further lines (a program's output) quoted below it."""
    first, *rest = text.strip().split("\n")
    if not rest:
        return prose(first)
    quoted = "\n".join(shorten(printable(line), _QUOTED_WIDTH) for line in rest[-_QUOTED_LINES:])
    return f"{prose(first)}\n\n{fenced(quoted)}"


def fenced(lines: str, language: str = "text") -> str:
    lines = "\n".join(map(printable, lines.split("\n")))  # a CI runner reads its commands in code blocks too
    fence = "`" * max(3, _longest_ticks(lines) + 1)
    return f"{fence}{language}\n{lines}\n{fence}"


def row(*cells: str) -> str:
    """A table's row. Even inside code, a bare pipe would end its cell."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
