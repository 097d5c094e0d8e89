"""Numbers, names and tables as terminal text."""

import re
import shutil
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from os.path import commonprefix

UNKNOWN = "-"
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_SPARKS = "▁▂▃▄▅▆▇█"
_OUR_SIGNS = str.maketrans("", "", _SPARKS + "→─…▲▼≥")
_NARROWEST_CUT = 12
_WORD = re.compile(r"\d{1,8}|[^\W\d_]{1,8}|.|$", re.DOTALL)
_MOST_DIFFERENCES = 4


def printable(text: str) -> str:
    """Keep a name on one line, unable to steer a terminal or a CI runner."""
    if not text.isprintable():
        text = re.sub(_UNPRINTABLE, lambda found: found[0].encode("unicode_escape").decode(), text)
    text = text.replace("##[", "## [")
    return "\\" + text.lstrip() if text.lstrip().startswith("::") else text


def log_lines(message: str) -> str:
    """A message of several lines. The bar keeps a quoted line from being read as a CI runner's command."""
    return "\n  | ".join(map(printable, message.split("\n")))


def is_plain(text: str) -> bool:
    """Each character is one column wide. Such text, the usual kind, is spared wcwidth's slow import."""
    return text.isascii() or text.translate(_OUR_SIGNS).isascii()


def columns(text: str) -> int:
    """The width on a terminal, where a CJK character takes two and an accent none."""
    if is_plain(text):
        return len(text)
    import wcwidth

    return wcwidth.width(text, control_codes="ignore")


def shorten(text: str, width: int) -> str:
    """At most `width` characters and columns. Cut from the middle: generated names differ at both ends."""
    if len(text) <= width and columns(text) <= width:
        return text
    tail = (width - 1) // 3
    head = width - 1 - tail
    start, end = text[:head], text[max(len(text) - tail, 0) :]
    if not is_plain(start + end):
        from wcwidth import clip

        start = clip(start, 0, head, fillchar="", control_codes="ignore")
        end = clip(end, max(columns(end) - tail, 0), columns(end), fillchar="", control_codes="ignore")
    return f"{start}…{end}"


def short_names(names: Iterable[str], width: int) -> dict[str, str]:
    """Each name in at most `width` columns, and no two alike. Any view that cuts a list of names uses this.

    Names that `shorten` would make alike keep the words in which they differ. Where even those do not
    fit, they are numbered.
    """
    labels = {name: shorten(name, width) for name in names}
    kept: dict[str, list[range]] = {}
    for _ in range(2):  # the room for those words may come from what set a name apart from another
        for name, spans in [found for group in _alike(labels) for found in _differences(group, [])]:
            if labels[name] != name:
                kept[name] = [*kept.get(name, ()), *spans]
                labels[name] = _keeping(name, kept[name], width)
    uses, number = Counter(labels.values()), 0
    for name, label in labels.items():
        if uses[label] > 1 and label != name:
            while labels[name] in uses:
                number += 1
                labels[name] = f"{shorten(label, max(width - len(str(number)) - 2, 1))}({number})"
    return labels


def _alike(labels: dict[str, str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name, label in labels.items():
        groups.setdefault(label, []).append(name)
    return [names for names in groups.values() if len(names) > 1]


def _differences(names: list[str], spans: list[range]) -> Iterator[tuple[str, list[range]]]:
    """For each name, the places of the words that set it apart from the others."""
    if len(names) == 1 or len(spans) == _MOST_DIFFERENCES:
        yield from ((name, spans) for name in names)
        return
    shared = commonprefix(names)  # noqa: RUF071 (these are no paths)
    by_word: dict[tuple[int, str], list[str]] = {}
    for name in names:
        words = _WORD.finditer(name, max(len(shared) - 8, 0))
        word = next(word for word in words if word.end() > len(shared) or not word[0])
        by_word.setdefault((word.start(), word[0]), []).append(name)
    for (start, text), some in by_word.items():
        yield from _differences(some, [*spans, range(start, start + len(text))])


def _keeping(name: str, spans: list[range], width: int) -> str:
    """The spans, with as much as fits of what leads up to them, and of the name's two ends."""

    def cut(room: int) -> str:
        around = [(span.start - (room + 2) // 3, span.stop + room // 9) for span in spans]
        text, done = "", 0
        for start, stop in sorted([(0, room // 3), *around, (len(name) - room // 4, len(name))]):
            text += ("…" + name[start:stop]) if start > done + 1 else name[done : max(stop, 0)]
            done = max(done, stop)
        return text

    room = bisect_right(range(3 * width), width, key=lambda room: columns(cut(room)))
    return shorten(cut(max(room - 1, 0)), width)


def terminal_width() -> int:
    """The terminal's columns, or a generous number for a log or a pipe."""
    return shutil.get_terminal_size((100 if sys.stdout.isatty() else 120, 24)).columns


def milliseconds(value: float | None, signed: bool = False) -> str:
    return UNKNOWN if value is None else f"{value:{'+' if signed else ''}.4f}"


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def counted(number: int, noun: str) -> str:
    """`1 run`, `1,200 runs`."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def percent_change(base: float | None, head: float | None) -> str:
    return f"{(head - base) / abs(base):+.1%}" if base and head is not None else UNKNOWN


def sparkline(values: Sequence[float]) -> str:
    """Bars over a range of at least 10%, so that noise does not look like a cliff."""
    if not values:
        return ""
    low = min(values)
    span = max(max(values) - low, abs(low) * 0.1) or 1
    return "".join(_SPARKS[round((value - low) / span * (len(_SPARKS) - 1))] for value in values)


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    right: Collection[int] = (),
    width: int | None = None,
) -> str:
    """Align columns; those in `right` hold numbers. Text columns are cut, widest first, to fit `width`."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(columns, column)) for column in zip(*lines, strict=True)]
    if width is not None:
        _narrow(widths, [index for index in range(len(widths)) if index not in right], width)
        for index, size in enumerate(widths):
            labels = short_names((line[index] for line in lines if columns(line[index]) > size), size)
            for line in lines:
                line[index] = labels.get(line[index], line[index])
    lines.insert(1, ["─" * size for size in widths])
    return "\n".join(
        "  ".join(
            _pad(cell, size, index in right)
            for index, (cell, size) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def _pad(cell: str, width: int, right: bool) -> str:
    padding = " " * (width - columns(cell))
    return padding + cell if right else cell + padding


def _narrow(widths: list[int], cuttable: list[int], limit: int) -> None:
    for index in cuttable:
        widths[index] = min(widths[index], limit)
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - limit):
        widest = max(cuttable, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_CUT:
            return
        widths[widest] -= 1
