"""A console log's lines, without the colours and timestamps that terminals and CI systems add."""

import re
from typing import NamedTuple

_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\([A-Z])")
_TIMESTAMP = re.compile(
    r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?(?: \d\d[OE]\+?)? ?"
)
_OWN_TIMESTAMP = re.compile(r"^\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] ?")
_LEVEL = re.compile(r"\[([IWEVF])\](?: |$)")
_BANNER = re.compile(r"^(.{0,200}?)&&&& (?:RUNNING|PASSED|FAILED) ", re.MULTILINE)
_MAX_PREFIX = 250
MAX_LINES = 5_000_000


class LogLine(NamedTuple):
    level: str  # I, W, E, V or F; empty for banners and the later lines of a message
    text: str


def log_lines(text: str) -> list[LogLine]:
    """Verbose messages, which can be most of a log, are reduced to their level."""
    if text.count("\n") > MAX_LINES:
        raise ValueError(f"it is too large: over the limit of {MAX_LINES:,} lines")
    if "\x1b" in text:
        text = _TERMINAL_CODE.sub("", text)
    text = text.replace("\xa0", " ")  # as in a copy from a web page
    prefix = _line_prefix(text)
    lines = []
    for line in text.split("\n"):  # splitlines would also break at the separators inside layer names
        if tagged := _LEVEL.search(line, 0, _MAX_PREFIX):
            if tagged[1] != "V":
                lines.append(LogLine(tagged[1], line[tagged.end() :]))
            elif not lines or lines[-1].level != "V":
                lines.append(LogLine("V", ""))
        else:
            added = prefix.match(line + " ")
            lines.append(LogLine("", line[added.end() :] if added else line))
    if "&&&& " in text and not any(line.level == "I" for line in lines):  # a filter has cut the tags off
        return [line if line.level else LogLine("I", _OWN_TIMESTAMP.sub("", line.text)) for line in lines]
    return lines


def _line_prefix(text: str) -> re.Pattern[str]:
    """Whatever stands before trtexec's banner stands before every line, with other digits."""
    start = text.find("&&&& ")
    banner = _BANNER.search(text, text.rfind("\n", 0, start) + 1) if start >= 0 else None
    if not banner or not banner[1].strip():
        return _TIMESTAMP
    pieces = re.findall(r"\d+| +|[^\d ]+", banner[1].strip(" "))
    shape = (r"\d+" if piece.isdigit() else " +" if piece[0] == " " else re.escape(piece) for piece in pieces)
    return re.compile(f" *{''.join(shape)} ?")
