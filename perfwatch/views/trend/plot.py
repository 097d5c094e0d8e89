"""Lines as a PNG or SVG: a panel a model, a line a series."""

import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from perfwatch.gate.series.points import Point
from perfwatch.gate.series.steps import State
from perfwatch.views.palette import SLOWER_COLOR
from perfwatch.views.text import counted, printable, shorten
from perfwatch.views.trend.labels import label_events
from perfwatch.views.trend.lines import Line, Quantity, describe_state, series_labels
from perfwatch.views.verdict.wording import short_commit

MOST_PANELS = 60
# Okabe and Ito's. Markers differ too, so that no line is known by its colour alone.
_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
_MARKERS = "ox+*1"  # no square, diamond or triangle: those are, or resemble, the marks of steps
_GREY = "#666666"
_STEP_STYLES: dict[State, dict[str, Any]] = {
    "open": {"marker": "^", "markersize": 10, "color": SLOWER_COLOR, "markeredgecolor": "white"},
    "accepted": {"marker": "s", "markersize": 8, "color": "white", "markeredgecolor": "black"},
    "mended": {"marker": "^", "markersize": 5.5, "color": "white", "markeredgecolor": _GREY},
    "up": {"marker": "^", "markersize": 7.5, "color": _GREY, "markeredgecolor": "white"},
    "down": {"marker": "v", "markersize": 7.5, "color": _GREY, "markeredgecolor": "white"},
}
_MEASURED: dict[str, Any] = {
    "marker": "o",
    "markersize": 3,
    "markeredgewidth": 0,
    "linewidth": 0.8,
    "alpha": 0.3,
}
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "perfwatch",
    "font.size": 9,
    "figure.constrained_layout.h_pad": 0.1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
}
_MOST_DOTS = 80  # joined by a line; more become a cloud around their baseline
_MOST_MINOR_STEPS = 40
_LOG_RATIO = 8


def plot(lines: Sequence[Line], output: Path) -> list[str]:
    """Write PNG or SVG, by the suffix, and return any warnings. At least one line must have a mark."""
    is_svg, notes = output.suffix.lower() == ".svg", []
    output.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(record=True) as caught, matplotlib.style.context(["default", _STYLE]):
        warnings.simplefilter("always")
        trend_figure(lines).savefig(output, dpi=130, metadata={"Date": None} if is_svg else None)
    if not is_svg and any("Glyph" in str(warning.message) for warning in caught):
        notes.append("The font lacks some characters of these names. An SVG keeps them.")
    if (models := len({line.series.model for line in lines if line.marks})) > MOST_PANELS:
        notes.append(f"Drew the first {MOST_PANELS} of {models} models. Choose another with --model.")
    return notes


def trend_figure(lines: Sequence[Line]) -> Figure:
    drawn = sorted((line for line in lines if line.marks), key=lambda line: line.series.model)
    panels = [list(same) for _, same in groupby(drawn, lambda line: line.series.model)][:MOST_PANELS]
    columns = 1 if len(panels) <= 4 else 2 if len(panels) <= 16 else 3
    rows = math.ceil(len(panels) / columns)
    size = ((10, 15, 21)[columns - 1], 1.2 + rows * (3.6 if rows == 1 else 2.9))
    figure = Figure(figsize=size, layout="constrained")
    FigureCanvasAgg(figure)
    labels = series_labels(drawn)
    styles = {label: index for index, label in enumerate(sorted(set(labels.values())))}
    all_axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(panels))]
    points = {mark.number: mark.point for line in drawn for mark in line.marks}
    for axes, panel in zip(all_axes, panels, strict=True):
        _panel(axes, panel, [labels[line.series] for line in panel], styles)
        _commit_axis(axes, points, 7 if columns == 1 else 5)
    _key(figure, drawn, sum(len(line.timeline.others) for line in lines))
    # Labels are placed by where they land on the canvas, so the layout must be final first.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes, panel in zip(all_axes, panels, strict=True):
        label_events(axes, panel)
    return figure


def _panel(axes: Axes, lines: Sequence[Line], labels: Sequence[str], styles: Mapping[str, int]) -> None:
    quantity = next((line for line in lines if line.quantity.name == "latency_ms"), lines[0]).quantity
    title = shorten(printable(lines[0].series.model), 40)
    if lines[0].layer_times is not None:
        title += f": {shorten(printable(lines[0].group or quantity.name), 44)}"
    samples: list[Line2D] = []
    for line, label in zip(lines, labels, strict=True):
        index = styles[label] if len(styles) <= len(_COLORS) else len(samples)
        color, marker = _COLORS[index % len(_COLORS)], _MARKERS[index % len(_MARKERS)]
        _draw(axes, line, color, marker)
        text = shorten(printable(label), 84)
        if line.quantity.title != quantity.title:
            text += " (sum of layer times)"
        if line.is_corrected:
            text += " (corrected)"
        if line.is_lower_bound:
            text += " (lower bound)"
        samples.append(Line2D([], [], color=color, marker=marker, markersize=5, label=text))
    across = max(1, min(len(samples), 90 // (max(len(str(sample.get_label())) for sample in samples) + 8)))
    axes.legend(handles=samples, loc="lower left", bbox_to_anchor=(0, 1), ncols=across, borderaxespad=0.1)
    axes.set_title(title, loc="left", fontweight="bold", pad=10 + 14 * math.ceil(len(samples) / across))
    _value_axis(axes, lines, quantity)


def _draw(axes: Axes, line: Line, color: str, marker: str) -> None:
    numbers, values = [mark.number for mark in line.marks], [mark.value for mark in line.marks]
    floors, baselines, limits = zip(*(mark.span for mark in line.marks), strict=True)
    has_band = any(mark.band for mark in line.marks)
    if has_band:
        # A band reaches back to the commit before, so a step's point stands out of the band that judged it.
        axes.fill_between(numbers, floors, limits, step="pre", color=color, alpha=0.16, linewidth=0)
    if line.is_corrected:
        measured = [mark.measured.value for mark in line.marks]
        axes.plot(
            numbers, measured, color=color, **_MEASURED, linestyle="-" if len(values) <= _MOST_DOTS else ""
        )
    if len(values) <= _MOST_DOTS:
        axes.plot(numbers, values, color=color, marker=marker, markersize=5, linewidth=1.4)
    elif has_band:
        size, alpha = (2.5, 0.6) if len(values) < 1000 else (1.4, 0.25)
        axes.plot(numbers, values, "o", color=color, markersize=size, markeredgewidth=0, alpha=alpha)
        axes.plot(numbers, baselines, color=color, linewidth=1.1, drawstyle="steps-pre")
        outside = [mark for mark in line.marks if not mark.span[0] <= mark.value <= mark.span[2]]
        spikes = [mark.number for mark in outside], [mark.value for mark in outside]
        axes.plot(*spikes, "o", color=color, markersize=3, markeredgewidth=0)
    else:
        axes.plot(numbers, values, color=color, linewidth=1.4, drawstyle="steps-post")

    for state, style in _STEP_STYLES.items():
        shifts = [shift for shift in line.shifts if shift.state == state]
        if state not in ("open", "accepted"):  # a noisy history has hundreds, which would hide the line
            shifts.sort(key=lambda shift: -abs(shift.after - shift.before))
            del shifts[_MOST_MINOR_STEPS:]
        places = [shift.mark.number for shift in shifts], [shift.mark.value for shift in shifts]
        axes.plot(*places, linestyle="none", zorder=5 if state == "open" else 4, **style)
        for shift in shifts:
            if shift.commits > 1 and state in ("open", "accepted"):
                span = shift.previous.number, shift.mark.number
                axes.axvspan(*span, color=SLOWER_COLOR if state == "open" else _GREY, alpha=0.07, linewidth=0)


def _value_axis(axes: Axes, lines: Sequence[Line], quantity: Quantity) -> None:
    values = [mark.value for line in lines for mark in line.marks]
    low, high = min(values), max(values)
    is_log = quantity.unit == "ms" and low > 0 and high / low > _LOG_RATIO
    axes.set_ylabel(f"{quantity.heading}, log scale" if is_log else quantity.heading)
    axes.margins(y=0.16)
    if is_log:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        bottom, top = axes.get_ylim()
        # At least 10% of range, so that noise does not look like a cliff.
        least = max(abs(high) * 0.1, 4 if quantity.unit == "count" else 0) or 1
        missing = max(least - (top - bottom), 0) / 2
        floor = -0.04 * (top + missing) if low >= 0 else -math.inf
        axes.set_ylim(max(bottom - missing, floor), top + missing)
        locator = MaxNLocator(8, integer=quantity.unit == "count", steps=[1, 2, 5, 10])
        bottom, top = axes.get_ylim()
        ticks = (
            tick * quantity.scale
            for tick in locator.tick_values(bottom / quantity.scale, top / quantity.scale)
        )
        axes.set_yticks([tick for tick in ticks if bottom <= tick <= top])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: quantity.tick(value)))
    axes.grid(axis="y", color="#E6E6E6", linewidth=0.7)
    axes.set_axisbelow(True)


def _commit_axis(axes: Axes, points: Mapping[int, Point], most_gaps: int) -> None:
    """The same in every panel, so that what one commit did to each model lines up."""
    first, last = min(points), max(points)
    ticks = [last]
    for number in sorted(points, reverse=True):
        if ticks[-1] - number >= max((last - first) / (most_gaps + 0.2), 1):
            ticks.append(number)
    dates = [points[number].commit.committed_at for number in ticks]
    texts = [
        short_commit(points[number].sha) + (f"\n{date:%Y-%m-%d}" if date else "")
        for number, date in zip(ticks, dates, strict=True)
    ]
    axes.set_xticks(ticks, texts, fontsize=8)
    margin = (last - first) * 0.04 or 1
    axes.set_xlim(first - margin, last + margin)


def _key(figure: Figure, lines: Sequence[Line], others: int) -> None:
    states = {shift.state for line in lines for shift in line.shifts}
    samples: list[Artist] = [
        Line2D([], [], linestyle="none", label=describe_state(state, lines[0].quantity), **style)
        for state, style in _STEP_STYLES.items()
        if state in states
    ]
    if any(mark.band for line in lines for mark in line.marks):
        samples.insert(0, Patch(color=_GREY, alpha=0.25, linewidth=0, label="noise band"))
    if any(line.is_corrected for line in lines):
        samples.insert(0, Line2D([], [], color=_GREY, label="as measured", **_MEASURED))
    if any(mark.changes for line in lines for mark in line.marks):
        what = "tools changed" if lines[0].layer_times is None else "tools or layer changed"
        samples.append(Line2D([], [], color=_GREY, linestyle=":", label=what))
    note = f"Not drawn: {counted(others, 'run')} off the main line. `perfwatch history` lists them."
    key = figure.legend(handles=samples, loc="outside lower center", ncols=len(samples) or 1)
    key.set_title(note if others else "")
    key.get_title().set(color=_GREY, fontsize=8)
