"""Sort the runs along a line of commits into series."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from perfwatch.backends import EXPORTS_BACKEND
from perfwatch.gate.series.replay import Measured
from perfwatch.runs.run import LOCAL, Series
from perfwatch.runs.stored import RunSummary


def split_series(commits: Sequence[Sequence[RunSummary]]) -> dict[Series, list[Measured]]:
    """`commits` hold each one's runs, the oldest first.

    Unknown shapes start no new series: such a run joins the one that its model has at the time.
    Nor does an unknown number of streams.
    """
    shapes: dict[tuple[str, ...], set[str]] = {}
    workloads: dict[tuple[str, ...], set[str]] = {}
    for runs in reversed(commits):
        workloads |= _known_workloads(runs)
        shapes |= _known_shapes(runs)  # so that the first known ones stand for the time before them
    found: dict[Series, list[Measured]] = defaultdict(list)
    previous: dict[tuple[str, ...], dict[Series, RunSummary]] = defaultdict(dict)  # by model and GPU
    for runs in commits:
        shapes |= _known_shapes(runs)
        workloads |= _known_workloads(runs)
        by_series = defaultdict(list)
        for run in runs:
            series = run.series
            if not run.knows_workload and len(known := workloads.get(series[:2], set())) == 1:
                series = series._replace(backend=next(iter(known)))
            if series.shapes is None and len(known := shapes.get(series[:3], set())) == 1:
                series = series._replace(shapes=next(iter(known)))
            by_series[series].append(run)
        for series, same in by_series.items():
            gone = [run for other, run in previous[series[:2]].items() if other not in by_series]
            is_newcomer = series not in previous[series[:2]]
            found[series].append(Measured(same, gone=gone, is_newcomer=is_newcomer))
        for series in by_series:
            previous[series[:2]] = {
                own_series: same[-1] for own_series, same in by_series.items() if own_series[:2] == series[:2]
            }
    return found


def with_branches_marked(commits: Sequence[Measured], main: str) -> list[Measured]:
    """Main's job answers for the commits that only a branch's job measured, as before a fast-forward."""
    on_main = [at for at, commit in enumerate(commits) if _is_measured_on(main, commit)]
    judged = {commits[at].sha for at in on_main}
    between = range(min(on_main, default=0), max(on_main, default=0))
    return [
        replace(commit, off_main=True)
        if at in between and all(_is_a_branchs(run, main, judged) for run in commit.runs)
        else commit
        for at, commit in enumerate(commits)
    ]


def _is_measured_on(branch: str, commit: Measured) -> bool:
    runs = () if commit.off_main else commit.runs
    return any(run.origin.event != LOCAL and run.origin.branch == branch for run in runs)


def _is_a_branchs(run: RunSummary, main: str, judged_on_main: Collection[str]) -> bool:
    """Made by its job in CI, of its own commit or of the baseline that it lacked."""
    origin = run.origin
    if origin.baseline_of:
        return origin.event != LOCAL and origin.baseline_of not in judged_on_main
    return origin.event != LOCAL and origin.branch not in (main, None)


def _known_workloads(runs: Iterable[RunSummary]) -> dict[tuple[str, ...], set[str]]:
    known: dict[tuple[str, ...], set[str]] = {}
    for run in runs:
        if run.backend_name == EXPORTS_BACKEND.name and run.knows_workload:
            known.setdefault(run.series[:2], set()).add(run.series.backend)
    return known


def _known_shapes(runs: Iterable[RunSummary]) -> dict[tuple[str, ...], set[str]]:
    known: dict[tuple[str, ...], set[str]] = {}
    for run in runs:
        if run.series.shapes:
            known.setdefault(run.series[:3], set()).add(run.series.shapes)
    return known
