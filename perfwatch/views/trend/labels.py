"""Words on a plot's steps and tool changes. The most telling come first, and none overlaps another."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from perfwatch.views.palette import SLOWER_COLOR
from perfwatch.views.text import printable, shorten
from perfwatch.views.trend.lines import Line, describe_change

_MOST_LABELS = 6  # of each sort, in a panel
_MOST_RULES = 60
_GREY = "#555555"
_TEXT: dict[str, Any] = {
    "fontsize": 8,
    "zorder": 6,
    "textcoords": "offset points",
    "bbox": {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1},
}
_SIDES = ((-6, "right"), (6, "left"))
_ABOVE = [{"position": (x, y), "ha": side, "va": "bottom"} for y in (6, 17) for x, side in _SIDES]
_BELOW = [{"position": (x, y), "ha": side, "va": "top"} for y in (-7, -18) for x, side in _SIDES]
_AT_TOP = [{"position": (x // 2, y), "ha": side, "va": "top"} for y in (-2, -14) for x, side in _SIDES[::-1]]


def label_events(axes: Axes, lines: Sequence[Line]) -> None:
    points = axes.transData.transform([(mark.number, mark.value) for line in lines for mark in line.marks])
    taken: list[Bbox] = []

    def write(text: str, places: Iterable[dict[str, Any]], **style: Any) -> None:
        """In the free place that hides the fewest points, and nowhere if none is free."""
        label = axes.annotate(text, xytext=(0, 0), **_TEXT, **style)
        frame, free = axes.get_window_extent(), []
        for place in places:
            label.set(**place)
            box = label.get_window_extent()
            inside = frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1)
            if inside and not any(box.padded(2).overlaps(other) for other in taken):
                free.append((box.padded(5).count_contains(points), place, box))
        if free:
            _, place, box = min(free, key=lambda option: option[0])
            label.set(**place)
            taken.append(box)
        else:
            label.remove()

    shifts = [(line, shift) for line in lines for shift in line.shifts]
    rank = {"open": 0, "accepted": 1}
    shifts.sort(key=lambda pair: (rank.get(pair[1].state, 2), -_size(pair[1].before, pair[1].after)))
    for line, shift in shifts[:_MOST_LABELS]:
        if shift.state in rank or len(shifts) <= _MOST_LABELS:
            text = f"{line.quantity.change(shift.before, shift.after)} at {shift.where}"
            text += f" ({shift.commits:,} commits)" if shift.commits > 1 else ""
            places = _BELOW + _ABOVE if shift.state == "down" else _ABOVE + _BELOW
            color = SLOWER_COLOR if shift.state == "open" else _GREY
            write(text, places, xy=(shift.mark.number, shift.mark.value), color=color)

    changes: dict[int, dict[str, None]] = {}
    for mark in (mark for line in lines for mark in line.marks if mark.changes):
        changes.setdefault(mark.number, {}).update(dict.fromkeys(map(describe_change, mark.changes)))
    # Where there are too many, a tool's change says more than a layer's new name.
    numbers = sorted(changes, key=lambda number: (list(changes[number]) == ["renamed"], -number))
    for index, number in enumerate(numbers[:_MOST_RULES]):
        axes.axvline(number, color=_GREY, linestyle=":", linewidth=0.9, zorder=1)
        if index < 2 * _MOST_LABELS:
            text = shorten(printable(", ".join(changes[number])), 60)
            write(text, _AT_TOP, xy=(number, 1), xycoords=("data", "axes fraction"), color=_GREY)


def _size(before: float, after: float) -> float:
    return abs(after - before) / max(before, after)
