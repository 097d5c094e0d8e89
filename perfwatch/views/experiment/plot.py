"""Time against error, as a PNG or SVG: a panel a series, a numbered point a variant."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from perfwatch.gate.experiment.findings import Experiment, Findings
from perfwatch.views.experiment import wording
from perfwatch.views.palette import FASTER_COLOR, SLOWER_COLOR
from perfwatch.views.text import printable, shorten

_MOST_PANELS = 30
_LINEAR_BELOW = 1e-4  # so that an error of 0 has a place
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9, "legend.frameon": False}
_GREY = "#666666"
_MARKS: dict[str, dict[str, Any]] = {
    "": {"marker": "s", "color": "black"},
    "best": {"marker": "*", "color": FASTER_COLOR, "markersize": 15},
    "quicker": {"marker": "o", "color": FASTER_COLOR},
    "wrong": {"marker": "X", "color": SLOWER_COLOR, "markersize": 9},
    "not advised": {"marker": "D", "color": SLOWER_COLOR, "markerfacecolor": "white"},
}
_LIMIT: dict[str, Any] = {"marker": "|", "markevery": [0], "color": _GREY, "linewidth": 0.6, "zorder": 1}
_OTHER_MARK: dict[str, Any] = {"marker": "o", "color": _GREY, "markerfacecolor": "white"}


def plot(experiment: Experiment, output: Path) -> bool:
    """False where nothing was measured."""
    drawn = [found for found in experiment.results if found.variants[0].status == "measured"][:_MOST_PANELS]
    if not drawn:
        return False
    output.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(), matplotlib.style.context(["default", _STYLE]):
        warnings.filterwarnings("ignore", "Glyph")  # the table has the names too
        heights = [max(4, 0.22 * len(wording.named_variants(found))) for found in drawn]
        figure = Figure(figsize=(10, sum(heights)), layout="constrained")
        FigureCanvasAgg(figure)
        panels = figure.subplots(len(drawn), squeeze=False, height_ratios=heights)
        for found, axes in zip(drawn, panels.flat, strict=True):
            _panel(axes, found)
        figure.savefig(output, dpi=130, metadata={"Date": None} if output.suffix.lower() == ".svg" else None)
    return True


def _panel(axes: Axes, found: Findings) -> None:
    timed = [
        (name, variant)
        for name, variant in wording.named_variants(found)
        if variant.latency_ms and variant.ratio
    ]
    errors = [max(variant.output_error or 0, variant.error_limit or 0) for _, variant in timed]
    right = 2 * max(*errors, 100 * _LINEAR_BELOW)
    unknown, base_ms = 3 * right, found.variants[0].latency_ms or 0  # a column of their own
    top_ms = 1.12 * max((variant.ratio_high or 1) * base_ms for _, variant in timed)
    handles, spots = [], dict[tuple[float, int], list[tuple[int, float]]]()
    for number, (name, variant) in enumerate(timed, 1):
        standing, ms = wording.standing(found, variant), variant.latency_ms or 0
        mark = {"markersize": 7, "linestyle": "none", **_MARKS.get(standing, _OTHER_MARK)}
        error = unknown if variant.output_error is None else variant.output_error
        ends = [(bound or 1) * base_ms for bound in (variant.ratio_low, variant.ratio_high)]
        axes.plot([error, error], ends, color=mark["color"], linewidth=1)
        axes.plot(error, ms, **mark)
        if standing == "wrong" and variant.error_limit:
            axes.plot([variant.error_limit, error], [ms, ms], **_LIMIT)
        # Points that lie on each other share a label.
        place = 0 if error < _LINEAR_BELOW / 5 else float(f"{error:.0e}"), round(20 * ms / top_ms)
        spots.setdefault(place, []).append((number, error))
        label = f"{number}  {shorten(printable(name), 48)}"
        if standing:
            label += f" ({standing})"
        handles.append(Line2D([], [], label=label, **mark))
    for (first, error), *others in spots.values():
        numbers = ", ".join(str(number) for number in (first, *(number for number, _ in others)))
        spot = error, timed[first - 1][1].latency_ms or 0
        axes.annotate(numbers, spot, xytext=(9, 3), textcoords="offset points")
    if any(variant.accuracy == "fail" and variant.error_limit for _, variant in timed):
        handles.append(Line2D([], [], label="from its limit", **_LIMIT))
    axes.axhline(base_ms, color=_GREY, linewidth=0.8, linestyle=":")
    axes.set_xscale("symlog", linthresh=_LINEAR_BELOW)
    ticks = [0, *(tick for power in range(-4, 31) if (tick := 10.0**power) <= right)]
    has_unknown = any(variant.output_error is None for _, variant in timed)
    axes.set_xticks([*ticks, unknown] if has_unknown else ticks)
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: "not compared" if x > right else f"{100 * x:g}%")
    )
    axes.set(xlim=(-_LINEAR_BELOW / 5, 2 * unknown if has_unknown else right), ylim=(0, top_ms))
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(xlabel="Output error", ylabel="Time, ms")
    axes.set_title(shorten(printable(str(found.label)), 110), loc="left")
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1))
