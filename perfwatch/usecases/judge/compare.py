"""Judge a commit's stored runs against their baselines."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.errors import UnavailableError
from perfwatch.gate.policy import Overrides
from perfwatch.gate.series.points import by_environment
from perfwatch.gate.series.replay import WINDOW, Measured, Replay
from perfwatch.gate.series.split import split_series
from perfwatch.gate.verdict import Comparison, Judgement, Result
from perfwatch.history.origin import in_ci
from perfwatch.history.store import History
from perfwatch.runs.run import Commit, Series
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.edits import is_at_hand, without_past_trials
from perfwatch.usecases.judge import missing
from perfwatch.usecases.judge.ancestors import Ancestors, default_start
from perfwatch.usecases.judge.commands import with_commands
from perfwatch.usecases.judge.finish import finish
from perfwatch.usecases.judge.notices import notices_between
from perfwatch.usecases.judge.replays import replay_all
from perfwatch.usecases.workspace import Workspace


class CompareRequest(NamedTuple):
    """What to compare. The revisions are git's."""

    base: str | None = None
    head: str = "HEAD"
    model: str | None = None
    gpu: str | None = None
    require_baseline: bool = False
    overrides: Overrides = {}


def compare(workspace: Workspace, request: CompareRequest) -> Judgement:
    _ = workspace.settings, workspace.accepted  # a bad file is bad input, whatever the history holds
    head, base = workspace.commits(request.head, request.base or request.head)
    with workspace.history() as history:
        model, gpu = history.current_names(request.model, request.gpu)
        runs = [
            run
            for run in history.runs([head.sha], model, gpu, with_parts=True)
            if not run.is_foreign(in_ci())
        ]
        runs = without_past_trials(workspace, runs)
        unread = missing.unread_records(history, head, runs, model, gpu)
        if not runs:
            start = base.sha if request.base else None
            with suppress(UnavailableError):
                start = start or default_start(workspace, history, head).sha
            why = unread or [_no_run_at_head(workspace, history, head, model, gpu)]
            return Judgement.of([], why, notices_between(workspace, start, head.sha))
        ancestors = Ancestors(workspace, history, head, base if request.base else None)
        replays = replay_up_to(ancestors, runs, request.overrides)
        comparisons = [
            finish(ancestors, series, replay, len(replay.points) - 1, request.require_baseline)
            for series, replay in replays.items()
        ]
        comparisons = [with_commands(comparison, ancestors, request) for comparison in comparisons]
        results, notes = missing.missing_runs(ancestors, list(replays), model, gpu)
        results += missing.missing_shapes(ancestors, runs)
        results += (Result.unjudged(why, model, gpu) for why in unread)
        notes += missing.unknown_names(workspace, history)
    notices = notices_between(workspace, ancestors.start.sha, head.sha)
    return Judgement.of([*comparisons, *map(Comparison, results)], notes, notices)


def _no_run_at_head(
    workspace: Workspace, history: History, head: Commit, model: str | None, gpu: str | None
) -> str:
    wanted = "".join(f" {word} {name}" for word, name in (("of", model), ("on", gpu)) if name)
    present = sorted({str(run.label) for run in history.runs([head.sha]) if not run.is_foreign(in_ci())})
    others = f" That commit has: {'; '.join(present)}." if present else ""
    return (
        f"No run{wanted} at {head.sha[:7]} in {workspace.db_path}. "
        f"Make one with `perfwatch run` or `perfwatch ingest`.{others}"
    )


def replay_up_to(
    ancestors: Ancestors, runs: Sequence[RunSummary], overrides: Overrides
) -> dict[Series, Replay]:
    """The series that these runs of the head are of. Each replay ends with the point to judge."""
    by_device = defaultdict(list)
    for run in runs:
        by_device[run.series[:2]].append(run)
    measured = {}
    for own in by_device.values():
        before = ancestors.window({run.series for run in own})
        for series, (*earlier, last) in split_series([*before, own]).items():
            if any(last.runs[0] is run for run in own):
                measured[series] = _line(ancestors, earlier[-WINDOW:], last)
    return replay_all(ancestors.workspace, ancestors.history, measured, overrides)


def _line(ancestors: Ancestors, earlier: list[Measured], head: Measured) -> list[Measured]:
    latest, runs = head.runs[-1], [run for run in head.runs if not run.is_edit]
    # Each dirty run may be of other code, so only the last counts, and only while the edit is there.
    if not runs or is_at_hand(ancestors.workspace, latest):
        runs.append(latest)
    last = by_environment(runs)[-1]
    runs = [run for run in runs if run in last or run.can_be_baseline(ancestors.in_ci)]
    if earlier and earlier[-1].sha == head.sha:  # BASE is the head's own commit
        earlier[-1] = replace(earlier[-1], runs=[run for run in runs if run not in last] or last)
        runs = last
    elif earlier and not ancestors.counts(earlier[-1].runs[0]):
        earlier[-1] = replace(earlier[-1], moves_baseline=False)
    return [*earlier, replace(head, runs=runs, off_main=not ancestors.start.on_main)]
