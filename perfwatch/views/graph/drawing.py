"""The choices that shape a picture, and the colours that follow from them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from perfwatch.engine.layer import Layer
from perfwatch.gate.verdict import Change
from perfwatch.views.palette import KIND_COLORS, UNKNOWN_COLOR, heat_color, precision_color
from perfwatch.views.text import milliseconds

ColorBy = Literal["type", "precision", "time"]


class Drawing(Struct, frozen=True, kw_only=True):
    color_by: ColorBy = "type"
    legend: bool = True

    layer_names: bool = True
    latency: bool = True
    details: bool = False  # a layer's window, tactic and costs
    metadata: bool = False
    regions: bool = False  # tensors are nodes, not edges
    region_names: bool = False
    tensor_formats: bool = True
    constants: bool = False

    query: str | None = None  # a regular expression: only the matches and their neighbours
    beam: tuple[str, int] | None = None  # only what lies within so many hops of a layer or tensor

    changes: tuple[Change, ...] | None = None  # against a baseline
    # Graphviz attributes for the layer at a position. They replace `color_by` and its legend.
    layer_style: Callable[[int], Mapping[str, str]] | None = None
    highlighted: frozenset[int] = frozenset()


class Coloring(NamedTuple):
    color: Callable[[Layer], str]
    legend: dict[str, str]  # a colour for each caption
    paleness: float = 0.65  # of a fill, under the outline in full colour


def choose_coloring(layers: Sequence[Layer], color_by: ColorBy) -> Coloring:
    if color_by == "time":
        return _by_time(layers)
    if color_by == "precision":
        precisions = sorted({layer.precision or "unknown" for layer in layers})
        legend = {precision: precision_color(precision) for precision in precisions}
        return Coloring(lambda layer: precision_color(layer.precision), legend)
    kinds = {layer.kind for layer in layers}
    legend = {kind: color for kind, color in KIND_COLORS.items() if kind in kinds}
    return Coloring(lambda layer: KIND_COLORS[layer.kind], legend)


def _by_time(layers: Sequence[Layer]) -> Coloring:
    slowest_ms = max((layer.latency_ms or 0 for layer in layers), default=0)

    def color(layer: Layer) -> str:
        return UNKNOWN_COLOR if layer.latency_ms is None else heat_color(layer.latency_ms / (slowest_ms or 1))

    steps = (0, 0.25, 0.5, 0.75, 1) if slowest_ms else ()
    legend = {f"{milliseconds(step * slowest_ms)} ms": heat_color(step) for step in steps}
    if any(layer.latency_ms is None for layer in layers):
        legend["not timed"] = UNKNOWN_COLOR
    return Coloring(color, legend, paleness=0)
