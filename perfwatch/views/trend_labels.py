"""Words on a plot's steps and tool changes. The most telling come first, and none overlaps another."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from perfwatch.views.palette import SLOWER_COLOR
from perfwatch.views.text import printable, shorten
from perfwatch.views.trend import Line, describe_change

_MOST_LABELS = 6  # of each sort, in a panel
_MOST_RULES = 60
_GREY = "#555555"
_BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
_Place = tuple[tuple[int, int], str, str]  # an offset in points, and the alignments
_ABOVE: tuple[_Place, ...] = (((-7, 5), "right", "bottom"), ((7, 7), "left", "bottom"))
_BELOW: tuple[_Place, ...] = (((-7, -6), "right", "top"), ((7, -8), "left", "top"))
_AT_TOP: tuple[_Place, ...] = tuple(
    ((x, y), side, "top") for y in (-2, -14) for x, side in ((3, "left"), (-3, "right"))
)


def label_events(axes: Axes, lines: Sequence[Line]) -> None:
    taken: list[Bbox] = []
    shifts = [(line, shift) for line in lines for shift in line.shifts]
    rank = {"open": 0, "accepted": 1}
    shifts.sort(key=lambda pair: (rank.get(pair[1].state, 2), -_size(pair[1].before, pair[1].after)))
    for line, shift in shifts[:_MOST_LABELS]:
        if shift.state in rank or len(shifts) <= _MOST_LABELS:
            text = f"{line.quantity.change(shift.before, shift.after)} at {shift.where}"
            text += f" ({shift.commits:,} commits)" * (shift.commits > 1)
            places = _BELOW + _ABOVE if shift.state == "down" else _ABOVE + _BELOW
            color = SLOWER_COLOR if shift.state == "open" else _GREY
            _place(axes, taken, text, places, xy=(shift.mark.number, shift.mark.value), color=color)

    changes: dict[int, dict[str, None]] = {}
    for mark in (mark for line in lines for mark in line.marks if mark.changes):
        # A layer's names are too long for a plot.
        words = (
            c.what if c.what in ("fused", "split", "renamed") else describe_change(c) for c in mark.changes
        )
        changes.setdefault(mark.number, {}).update(dict.fromkeys(words))
    for index, number in enumerate(sorted(changes, reverse=True)[:_MOST_RULES]):
        axes.axvline(number, color=_GREY, linestyle=":", linewidth=0.9, zorder=1)
        if index < 2 * _MOST_LABELS:
            text = shorten(printable(", ".join(changes[number])), 60)
            _place(
                axes, taken, text, _AT_TOP, xy=(number, 1), xycoords=("data", "axes fraction"), color=_GREY
            )


def _size(before: float, after: float) -> float:
    return abs(after - before) / max(before, after)


def _place(axes: Axes, taken: list[Bbox], text: str, places: Iterable[_Place], **style: Any) -> None:
    """Write the text in the first of the places that is free and inside the panel, if any is."""
    frame = axes.get_window_extent()
    for offset, across, upright in places:
        label = axes.annotate(
            text,
            xytext=offset,
            textcoords="offset points",
            ha=across,
            va=upright,
            fontsize=8,
            bbox=_BACKING,
            zorder=6,
            **style,
        )
        box = label.get_window_extent()
        inside = frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1)
        if inside and not any(box.padded(2).overlaps(other) for other in taken):
            taken.append(box)
            return
        label.remove()
