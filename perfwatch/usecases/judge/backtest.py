"""What the latency rule would have failed."""

import math
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from perfwatch.errors import InputError
from perfwatch.gate.policy import Overrides, Policy
from perfwatch.gate.series.replay import Measured, Replay
from perfwatch.metrics import Totals
from perfwatch.runs.label import Label
from perfwatch.runs.run import Commit, Series
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.workspace import Workspace


class Backtest(Struct, frozen=True, omit_defaults=True):
    failed: list[int]  # a file's own indices; in the history, positions from 0
    runs: int
    commits: list[str] | None = None  # of the failures, for the history


def backtest_file(workspace: Workspace, path: Path, overrides: Overrides) -> dict[str, Backtest]:
    found = {}
    for name, by_index in _read_series(path).items():
        commits = [Measured(by_index[index]) for index in sorted(by_index)]
        replay = Replay(commits, Policy.of(workspace.settings, name, None, overrides))
        failed = {int(judged.point.sha) for judged in replay.judged if judged.fails}
        found[name] = Backtest(sorted(failed), len(commits))
    return found


def _read_series(path: Path) -> dict[str, dict[int, list[RunSummary]]]:
    from perfwatch.readers.csv_table import parse_number, read_rows

    series: dict[str, dict[int, list[RunSummary]]] = defaultdict(lambda: defaultdict(list))
    for line, row in read_rows(path, ("series", "index", "latency_ms"), ()):
        place, name = f"{path}, line {line}", row["series"]
        index, ms = (parse_number(row[column], f"{place}, {column}") for column in ("index", "latency_ms"))
        if not name or not 0 < ms < math.inf or not index.is_integer():
            raise InputError(
                f"{place}: needs a series, a whole index and a positive latency_ms. Correct or remove it."
            )
        commit, totals = Commit(sha=str(int(index))), Totals(latency_ms=ms)
        run = RunSummary(run_id=str(line), series=Series(name, "", "", None), commit=commit, totals=totals)
        series[name][int(index)].append(run)
    if not series:
        raise InputError(f"{path}: has no rows. Add one for each run below the header.")
    return series


def backtest_history(
    workspace: Workspace, model: str | None, gpu: str | None, overrides: Overrides
) -> dict[Label, Backtest]:
    from perfwatch.usecases.trends.timeline import load_timelines

    with workspace.history() as history:
        timelines = load_timelines(workspace, history, model, gpu, overrides)
        labels = history.labels()
    found = {}
    for timeline in timelines:
        timed = [judged for judged in timeline.replay.judged if judged.point.times_ms]
        failed = [position for position, judged in enumerate(timed) if judged.fails]
        label = labels.get(timeline.series, Label(*timeline.series))
        found[label] = Backtest(failed, len(timed), [timed[at].point.sha for at in failed])
    return found
