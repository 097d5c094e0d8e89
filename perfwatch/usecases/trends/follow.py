"""Follow a layer, or a kind of work, through a series' engines."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from perfwatch.errors import InputError
from perfwatch.gate.series.timeline import Timeline
from perfwatch.history.layer_times import summed_times
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.trends.lineage import KINDS, Lineage, Track, first_alike, layer_lists
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.trend.lines import LayerTime, Line, Place, describe_kind, describe_type, layer_line


class _SeriesLayers(NamedTuple):
    timeline: Timeline
    lineage: Lineage
    runs: Sequence[tuple[RunSummary, int]]  # each with its layer list, the main line's latest last

    @property
    def latest_first(self) -> list[int]:
        return list(dict.fromkeys(at for _, at in reversed(self.runs)))


class _FollowedLayer(NamedTuple):
    name: str
    track: Track
    group: str | None = None  # in words, where it is more than one layer


def follow_layer(workspace: Workspace, timelines: Sequence[Timeline], text: str) -> list[Line]:
    """`text` is a layer's name at any commit, a kind of work, a part of names, or a layer type."""
    if not text.strip():
        raise InputError("--layer is empty. Give a layer's name, a part of it, or a kind such as attention.")
    all_series = [_series(workspace, timeline) for timeline in timelines]
    for find in _readings(text):
        if lines := [_line(workspace, series, found) for series in all_series if (found := find(series))]:
            return lines
    raise InputError(
        f"No run has a layer named {text!r}, or one of that kind or type. List the names with "
        '`perfwatch sql "SELECT DISTINCT name, type FROM layers"`.'
    )


def _readings(text: str) -> Iterator[Callable[[_SeriesLayers], _FollowedLayer | None]]:
    """The first that finds anything holds for every series."""
    yield lambda series: _by_name(series, text, text.__eq__)
    text = text.strip()
    yield lambda series: _by_kind(series, text)
    # Whole words come first, so that `Conv_9` does not find `Conv_95`.
    patterns = rf"(?<!\w){re.escape(text)}(?!\w)", re.escape(text)
    for flags in (re.ASCII, re.ASCII | re.IGNORECASE):
        for pattern in patterns:
            yield partial(_by_name, text=text, fits=re.compile(pattern, flags).search)
        yield lambda series: _by_kind(series, text.lower()) or _by_type(series, text)


def _series(workspace: Workspace, timeline: Timeline) -> _SeriesLayers:
    on_line = [run for point in timeline.points for run in point.runs]
    with workspace.history() as history:
        alike = first_alike(history, [*on_line, *reversed(timeline.others)])
        lists = layer_lists(history, list({first.run_id: first for first in alike.values()}.values()))
    index = {layers.run.run_id: at for at, layers in enumerate(lists)}
    lineage = Lineage(workspace, lists, sum(run.run_id in index for run in on_line))
    runs = [
        (run, index[alike[run.run_id].run_id]) for run in (*timeline.others, *on_line) if run.run_id in alike
    ]
    return _SeriesLayers(timeline, lineage, runs)


def _by_name(series: _SeriesLayers, text: str, fits: Callable[[str], object]) -> _FollowedLayer | None:
    lists = series.lineage.lists
    layers = [
        (at, position)
        for at in series.latest_first
        for position, name in enumerate(lists[at].names)
        if fits(name)
    ]
    if not layers:
        return None
    # Numbered names pass from layer to layer, so the latest bearer is the one that is meant.
    (start, position), rivals = layers[0], layers[1:2]
    if not any(at == start for at, _ in rivals):
        return _FollowedLayer(lists[start].names[position], series.lineage.follow(start, position))
    tracks, joined = series.lineage.tracks(layers), {}
    for at in range(len(lists)):
        if places := [track[at] for track in tracks if at in track]:
            positions = tuple(sorted({position for place in places for position in place.positions}))
            joined[at] = Place(positions, fused=any(place.fused for place in places))
    return _FollowedLayer(text, joined, f"all layers named {text}")


def _by_kind(series: _SeriesLayers, kind: str) -> _FollowedLayer | None:
    if kind not in KINDS:
        return None
    positions = {at: kinds[kind] for at, kinds in enumerate(series.lineage.kinds) if kind in kinds}
    return _group(kind, positions, describe_kind(kind))


def _by_type(series: _SeriesLayers, text: str) -> _FollowedLayer | None:
    types = sorted({name for layers in series.lineage.lists for name in layers.types if name})
    name = text if text in types else next((name for name in types if name.lower() == text.lower()), None)
    return _group(name, series.lineage.of_type(name), describe_type(name)) if name else None


def _group(name: str, positions: Mapping[int, Sequence[int]], words: str) -> _FollowedLayer | None:
    track = {at: Place(tuple(some)) for at, some in positions.items()}
    return _FollowedLayer(name, track, words) if any(positions.values()) else None


def _line(workspace: Workspace, series: _SeriesLayers, found: _FollowedLayer) -> Line:
    runs = [(run, at) for run, at in series.runs if at in found.track]
    with workspace.history() as history:
        ms = summed_times(history, {str(run.engine_id): found.track[at].positions for run, at in runs})
    names = {
        at: tuple(series.lineage.lists[at].names[position] for position in place.positions)
        for at, place in found.track.items()
    }
    times = {
        # An engine that was profiled, and has no layer of a kind, takes no time for it.
        run.run_id: LayerTime(
            names[at],
            ms.get(run.run_id) if names[at] or not run.totals.layer_sum_ms else 0.0,
            found.track[at].fused,
        )
        for run, at in runs
    }
    return layer_line(series.timeline, found.name, times, found.group)
