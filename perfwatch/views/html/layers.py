"""A series' layers over its history, as one page. The address says which layer or kind its chart follows."""

from collections.abc import Mapping, Sequence
from math import fsum
from statistics import median
from typing import NamedTuple

from perfwatch.engine.layer import Kind
from perfwatch.gate.series.points import Point
from perfwatch.gate.verdict import Outcome
from perfwatch.views.html.commit_charts import CHART_ASSETS, commits_data, embedded
from perfwatch.views.html.page import MOST_ROWS, PageLinks, render
from perfwatch.views.text import printable
from perfwatch.views.trend.lines import Line, Place, describe_kind, describe_type

Positions = Mapping[int, Sequence[int]]  # by list of layers; absent where unknown


class LayerHistory(NamedTuple):
    """Engines that have the same layers share a list, which is known by its index."""

    positions: Sequence[int]  # of the points that are shown
    list_of: Mapping[str, int]  # by run id
    times: Mapping[str, Sequence[float | None]]  # by run id, each layer's
    names: Sequence[Sequence[str]]  # by list
    tracks: Sequence[Mapping[int, Place]]  # a layer's work, by list. Each layer is on its own in one or more
    kinds: Mapping[Kind, Positions]
    types: Mapping[str, Positions]

    def ms(self, point: Point, positions: Positions) -> float | None:
        sums = []
        for run_id in (run.run_id for run in point.counted if run.run_id in self.times):
            if (some := positions.get(self.list_of.get(run_id, -1))) is not None:
                known = [ms for position in some if (ms := self.times[run_id][position]) is not None]
                if known or not some:  # an engine with no such layer spends 0 ms on them
                    sums.append(fsum(known))
        return median(sums) if sums else None


class HistoryRow(NamedTuple):
    name: str
    href: str | None
    first_ms: float | None
    last_ms: float | None


def layers_page(
    line: Line, history: LayerHistory, verdicts: Mapping[str, Outcome], links: PageLinks, library: str
) -> str:
    points = [line.timeline.points[position] for position in history.positions]
    here, latest_run = PageLinks(layers=""), points[-1].run_ids[0]
    latest = history.list_of[latest_run]

    def row(name: str, href: str | None, positions: Positions) -> HistoryRow:
        return HistoryRow(name, href, history.ms(points[0], positions), history.ms(points[-1], positions))

    def slowest_first(rows: list[HistoryRow]) -> list[HistoryRow]:
        return sorted(rows, key=lambda row: -(row.last_ms or 0))

    own = {
        place.positions[0]: {at: there.positions for at, there in track.items() if not there.fused}
        for track in reversed(history.tracks)
        if (place := track.get(latest)) and place.is_alone
    }
    layers = [row(name, here.layer(latest_run, at), own[at]) for at, name in enumerate(history.names[latest])]
    kinds = slowest_first([row(kind, here.kind(kind), some) for kind, some in history.kinds.items()])
    data = commits_data(line, history.positions, verdicts, links) | _data(history, points)
    return render(
        "layers.html",
        links,
        [*CHART_ASSETS, "layers.js"],
        library,
        label=line.label,
        points=points,
        measured=len(line.timeline.points),
        kinds=kinds,
        types=slowest_first([row(name, here.layer_type(name), some) for name, some in history.types.items()]),
        layers=slowest_first(layers)[:MOST_ROWS],
        layer_count=len(layers),
        data=embedded(data | {"firstKind": kinds[0].name}),
    )


def _data(history: LayerHistory, points: Sequence[Point]) -> dict[str, object]:
    lists, numbers = range(len(history.names)), dict[str, int]()
    named = [[numbers.setdefault(name, len(numbers)) for name in names] for names in history.names]

    def entry(place: Place | None) -> object:
        return place.positions[0] if place and place.is_alone else place

    def runs(point: Point) -> list[object]:
        """The one that stands for the point comes first."""
        run_ids = dict.fromkeys(run.run_id for run in (point.run, *point.counted))
        return [
            (history.list_of[run_id], history.times.get(run_id))
            for run_id in run_ids
            if run_id in history.list_of
        ]

    groups = (("kind", history.kinds, describe_kind), ("type", history.types, describe_type))
    return {
        "names": list(map(printable, numbers)),
        "lists": named,
        "points": list(map(runs, points)),
        "tracks": [[entry(track.get(at)) for at in lists] for track in history.tracks],
        "groups": [
            {"what": what, "name": name, "title": title(name), "positions": list(map(some.get, lists))}
            for what, by_name, title in groups
            for name, some in by_name.items()
        ],
    }
