"""Every layer of a series at a bounded number of its commits, for the page that follows them."""

from collections.abc import Collection, Sequence
from itertools import chain, zip_longest

from perfwatch.history.layer_times import all_times
from perfwatch.usecases.trends.lineage import KINDS, Lineage, first_alike, layer_lists
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.html.layers import LayerHistory
from perfwatch.views.trend.lines import Line

# Beside the runs that other pages link to. Matching two lists of layers costs what a comparison does.
_MOST_POINTS = 300
_MOST_TIMES = 150_000  # points times layers
_MOST_MATCHED = 100_000  # lists times layers, in the whole report
_MOST_LISTS = 60
_LEAST = 10


def load_layer_history(
    workspace: Workspace, line: Line, linked: Collection[str], series_count: int
) -> LayerHistory:
    """The points whose runs are `linked` are always shown. At least one point must have layer times."""
    points = line.timeline.points
    layer_count = max(point.run.totals.layers or 1 for point in points)
    most_points = min(max(_MOST_TIMES // layer_count, _LEAST), _MOST_POINTS)
    most_lists = min(max(_MOST_MATCHED // series_count // layer_count, _LEAST), _MOST_LISTS)
    needed = [at for at, point in enumerate(points) if point.run.run_id in linked and point.run.totals.layers]
    wanted = list(dict.fromkeys([*needed, *_most_telling_first(line, most_points)]))
    with workspace.history() as history:
        alike = first_alike(history, [run for at in sorted(wanted) for run in points[at].counted])
        positions, taken = [], set[str]()
        for index, at in enumerate(wanted):
            own = {alike[run.run_id].run_id for run in points[at].counted if run.run_id in alike}
            if points[at].run.run_id in alike and (
                index < len(needed) or own <= taken or len(taken) < most_lists
            ):
                positions.append(at)
                taken |= own
        positions.sort()
        runs = [run for at in positions for run in points[at].counted if run.run_id in alike]
        lists = layer_lists(
            history, list({alike[run.run_id].run_id: alike[run.run_id] for run in runs}.values())
        )
        index_of = {listed.run.run_id: index for index, listed in enumerate(lists)}
        list_of = {run.run_id: index_of[alike[run.run_id].run_id] for run in runs}
        times = all_times(history, {run_id: lists[at].profile_rows for run_id, at in list_of.items()})
    lineage = Lineage(workspace, lists, len(lists), most_leaps=most_lists)
    layers = [(at, place) for at, listed in enumerate(lineage.lists) for place in range(len(listed.names))]
    types = sorted({name for listed in lineage.lists for name in listed.types if name})
    return LayerHistory(
        positions=positions,
        list_of=list_of,
        times=times,
        names=[listed.names for listed in lineage.lists],
        tracks=lineage.tracks(reversed(layers)),
        kinds={
            kind: {at: kinds[kind] for at, kinds in enumerate(lineage.kinds) if kind in kinds}
            for kind in KINDS
            if any(kinds.get(kind) for kinds in lineage.kinds)
        },
        types={name: lineage.of_type(name) for name in types},
    )


def _most_telling_first(line: Line, most: int) -> list[int]:
    """Alternately: the latest, both sides of the steps, and some spread over the whole history."""
    points = line.timeline.points
    timed = [at for at, point in enumerate(points) if point.run.totals.layer_sum_ms]
    # By the largest power of two in each one's index, so that a new run changes few of the chosen.
    spread = [at for _, at in sorted(enumerate(timed), key=lambda pair: -(pair[0] & -pair[0] or 1 << 62))]
    steps: Sequence[int] = [
        at for step in reversed(line.timeline.replay.steps) for at in (step.position, step.previous)
    ]
    mixed = chain.from_iterable(zip_longest(timed[: -most - 1 : -1], steps[:most], spread[:most]))
    return [at for at in dict.fromkeys(mixed) if at is not None and points[at].run.totals.layer_sum_ms][:most]
