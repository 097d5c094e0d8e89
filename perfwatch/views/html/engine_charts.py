"""An engine's charts as shapes. Every place is a share of its chart, from the top left."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import squarify

from perfwatch.engine.layer import Layer
from perfwatch.views.html.page import byte_size
from perfwatch.views.palette import KIND_COLORS, UNKNOWN_COLOR, text_color
from perfwatch.views.text import columns as width_of
from perfwatch.views.text import counted, milliseconds, short_names

_MOST_COLUMNS = 300
_MOST_SLICES = 12
_MOST_TILES = 300
_SMALLEST_TILE = 0.0005
_TREEMAP_ASPECT = 1.6
_LABEL_WIDTHS = (16, 32)
_SHORTEST_LABEL = 9
_BINS = 24
_MOST_STEPS = 5


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Tick(NamedTuple):
    at: float
    text: str


class Column(NamedTuple):
    box: Box
    figures: str
    color: str | None = None
    position: int | None = None  # of the layer that it stands for


class ColumnChart(NamedTuple):
    columns: list[Column]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    layers_a_column: int = 1


class Slice(NamedTuple):
    label: str
    color: str
    layers: int
    ms: float | None
    share: float  # of the time; of the layers where there is none


class Tile(NamedTuple):
    box: Box
    labels: tuple[str, ...]  # the shortest first: the style sheet shows the longest that fits
    ms: float
    share: float
    color: str
    ink: str
    position: int | None  # None for the small layers of a kind, taken together


def round_steps(top: float, whole: bool = False) -> list[float]:
    """0 and round multiples, the last of which is `top` or above."""
    power = 10.0 ** math.floor(math.log10(top / _MOST_STEPS))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * _MOST_STEPS >= top)
    step = max(step, 1) if whole else step
    return [step * index for index in range(math.ceil(top / step) + 1)]


def time_by_layer(layers: Sequence[Layer]) -> ColumnChart | None:
    return _by_layer(layers, [layer.latency_ms for layer in layers], lambda ms: f"{milliseconds(ms)} ms")


def size_by_layer(layers: Sequence[Layer], sizes: Sequence[int | None]) -> ColumnChart | None:
    power = min(int(math.log(max(filter(None, sizes), default=1), 1024)), 3)
    return _by_layer(layers, sizes, byte_size, 1024**power, (" B", " KiB", " MiB", " GiB")[power])


def _by_layer(
    layers: Sequence[Layer],
    values: Sequence[float | None],
    text: Callable[[float], str],
    unit: int = 1,
    suffix: str = "",
) -> ColumnChart | None:
    """In execution order. Where layers must share a column, it shows the largest."""
    if not any(values):
        return None
    steps = round_steps(max(filter(None, values)) / unit)
    together = math.ceil(len(layers) / _MOST_COLUMNS)
    columns = []
    for first in range(0, len(layers), together):
        position = max(range(first, min(first + together, len(layers))), key=lambda at: values[at] or 0)
        if value := values[position]:
            height, layer = value / unit / steps[-1], layers[position]
            box = Box(first / len(layers), 1 - height, together * 0.85 / len(layers), height)
            columns.append(Column(box, text(value), KIND_COLORS[layer.kind], position))
    along = [at for at in round_steps(len(layers), whole=True) if at < len(layers)]
    return ColumnChart(
        columns,
        [Tick((at + 0.425) / len(layers), f"{at:,.0f}") for at in along],
        [Tick(1 - step / steps[-1], f"{step:,g}{suffix}") for step in steps],
        together,
    )


def distribution(layers: Sequence[Layer]) -> ColumnChart | None:
    """How many layers take how long, on a log scale. Those that took no time are left out."""
    logs = [math.log10(layer.latency_ms) for layer in layers if layer.latency_ms]
    if not logs:
        return None
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1
    a_decade = max(_BINS // (high - low), 1)
    bins = a_decade * (high - low)
    counts = Counter(min(int((log - low) * a_decade), bins - 1) for log in logs)
    steps = round_steps(max(counts.values()), whole=True)
    columns = []
    for index, number in sorted(counts.items()):
        start_ms, end_ms = (10 ** (low + edge / a_decade) for edge in (index, index + 1))
        box = Box(index / bins, 1 - number / steps[-1], 1 / bins, number / steps[-1])
        columns.append(Column(box, f"{start_ms:.3g} to {end_ms:.3g} ms: {counted(number, 'layer')}"))
    powers = range(low, high + 1, math.ceil((high - low) / 5))
    return ColumnChart(
        columns,
        [Tick((power - low) / (high - low), f"{10.0**power:g}") for power in powers],
        [Tick(1 - step / steps[-1], f"{step:,.0f}") for step in steps],
    )


def breakdown(
    layers: Sequence[Layer], label: Callable[[Layer], str | None], color: Callable[[Layer], str]
) -> list[Slice]:
    """The largest share first. Empty where no layer has a label."""
    if not any(map(label, layers)):
        return []
    whole_ms = _time(layers)
    groups: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        groups[label(layer) or "unknown"].append(layer)

    def as_slice(name: str, members: Sequence[Layer], fill: str) -> Slice:
        share = _time(members) / whole_ms if whole_ms else len(members) / len(layers)
        return Slice(name, fill, len(members), _time(members) if whole_ms else None, share)

    slices = [
        as_slice(name, members, color(max(members, key=lambda layer: layer.latency_ms or 0)))
        for name, members in groups.items()
    ]
    slices.sort(key=lambda part: -part.share)
    if len(slices) > _MOST_SLICES:
        rest = slices[_MOST_SLICES - 1 :]
        members = [layer for part in rest for layer in groups[part.label]]
        slices[_MOST_SLICES - 1 :] = [as_slice(f"{len(rest)} others", members, UNKNOWN_COLOR)]
    return slices


def treemap(layers: Sequence[Layer]) -> list[Tile]:
    """Layers by their time, those of a kind together."""
    whole_ms = _time(layers)
    timed = [at for at, layer in enumerate(layers) if (layer.latency_ms or 0) > whole_ms * 1e-9]
    timed.sort(key=lambda at: -(layers[at].latency_ms or 0))
    large = {at for at in timed[:_MOST_TILES] if (layers[at].latency_ms or 0) >= whole_ms * _SMALLEST_TILE}
    by_color: dict[str, list[int]] = defaultdict(list)
    for at in timed:
        by_color[KIND_COLORS[layers[at].kind]].append(at)
    kinds = sorted(
        ((_time(layers[at] for at in some), color) for color, some in by_color.items()), reverse=True
    )
    short = [short_names((layers[at].name for at in sorted(large)), width) for width in _LABEL_WIDTHS]

    def labels(position: int) -> tuple[str, ...]:
        name = layers[position].name
        # So few characters tell no long names apart, but the layer's number does.
        return name if width_of(name) <= _SHORTEST_LABEL else f"#{position}", *(some[name] for some in short)

    tiles = []
    areas = divide([ms for ms, _ in kinds], Box(0, 0, _TREEMAP_ASPECT, 1))
    for (_, color), area in zip(kinds, areas, strict=True):
        parts: list[tuple[tuple[str, ...], float, int | None]] = [
            (labels(at), layers[at].latency_ms or 0, at) for at in by_color[color] if at in large
        ]
        if small := [layers[at] for at in by_color[color] if at not in large]:
            others = (f"{len(small):,} more", f"{len(small):,} smaller", f"{len(small):,} smaller layers")
            parts.append((others, _time(small), None))
        for (names, ms, position), box in zip(parts, divide([part[1] for part in parts], area), strict=True):
            place = box._replace(x=box.x / _TREEMAP_ASPECT, width=box.width / _TREEMAP_ASPECT)
            tiles.append(Tile(place, names, ms, ms / whole_ms, color, text_color(color), position))
    return tiles


def divide(sizes: Sequence[float], box: Box) -> list[Box]:
    """A box for each size, in their order. Sizes are positive, and lay out best the largest first."""
    tiles = squarify.squarify(squarify.normalize_sizes(sizes, box.width, box.height), *box)
    return [Box(tile["x"], tile["y"], tile["dx"], tile["dy"]) for tile in tiles]


def _time(layers: Iterable[Layer]) -> float:
    return math.fsum(layer.latency_ms or 0 for layer in layers)
