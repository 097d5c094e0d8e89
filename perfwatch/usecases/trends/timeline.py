"""The whole history as a timeline for each series, for tables, plots and the report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from perfwatch.errors import UnavailableError
from perfwatch.gate.series.split import split_series
from perfwatch.gate.series.timeline import Timeline
from perfwatch.history.origin import in_ci
from perfwatch.history.store import History
from perfwatch.runs.stored import RunSummary
from perfwatch.settings.rules import RuleSetting
from perfwatch.usecases.judge.ancestors import default_start
from perfwatch.usecases.judge.replays import replay_all
from perfwatch.usecases.workspace import Workspace


def load_timelines(
    workspace: Workspace,
    history: History,
    model: str | None = None,
    gpu: str | None = None,
    overrides: Mapping[str, RuleSetting] = {},
) -> list[Timeline]:
    """Along HEAD's line of commits."""
    runs, ci = history.runs(None, *history.current_names(model, gpu)), in_ci()
    line, last_on_main = _line(workspace, history, runs)
    numbers = {sha: number for number, sha in enumerate(line)}
    by_number, others = defaultdict(list), defaultdict(list)
    for run in runs:
        if run.commit.sha in numbers and run.can_be_baseline(ci):
            by_number[numbers[run.commit.sha]].append(run)
        else:
            others[run.series].append(run)
    measured = split_series([same for _, same in sorted(by_number.items())])
    for commits in measured.values():
        for at, commit in enumerate(commits):
            if numbers[commit.sha] > numbers.get(last_on_main or "", len(line)):
                commits[at] = replace(commit, off_main=True)
    replays = replay_all(workspace, history, {series: [] for series in others} | measured, overrides)
    return [
        Timeline(series, replay, [numbers[point.sha] for point in replay.points], others[series])
        for series, replay in replays.items()
    ]


def _line(workspace: Workspace, history: History, runs: Sequence[RunSummary]) -> tuple[list[str], str | None]:
    """Commit ids, the oldest first; and where HEAD is on another branch, the last of them on main."""
    head = workspace.repository and workspace.repository.find_commit("HEAD")
    line = list(workspace.ancestry(history, head.sha))[::-1] if head else []
    if head and not {run.commit.sha for run in runs}.isdisjoint(line):
        with suppress(UnavailableError):
            if not (start := default_start(workspace, history, head)).on_main:
                return line, start.sha
        return line, None
    # A history opened away from its repository has only the clock to go by.
    by_time = sorted(runs, key=lambda run: (run.commit.committed_at or run.recorded_at, run.recorded_at))
    return list(dict.fromkeys(run.commit.sha for run in by_time)), None
