"""A total or a layer through the history, a line a series; and the gate's verdict on a point of it."""

from perfwatch.errors import InputError, UnavailableError
from perfwatch.gate.explain.changes import explain_changes
from perfwatch.gate.explain.profiles import too_far_apart
from perfwatch.gate.explain.provenance import compare_provenance
from perfwatch.gate.judge import side
from perfwatch.gate.rules.suspects import suspects
from perfwatch.gate.series.timeline import Timeline
from perfwatch.gate.verdict import Check, Comparison, Result
from perfwatch.metrics import rules_of
from perfwatch.runs.stored import RunSummary, Void
from perfwatch.usecases.judge.ancestors import Ancestors, Start, default_start
from perfwatch.usecases.judge.commands import with_accept_command_at, with_commands
from perfwatch.usecases.judge.compare import CompareRequest
from perfwatch.usecases.judge.finish import finish
from perfwatch.usecases.trends.follow import follow_layer
from perfwatch.usecases.trends.timeline import load_timelines
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.trend.lines import Line, total_line
from perfwatch.views.trend.standing import SeriesStatus

_MOST_NAMED = 10


def load_lines(
    workspace: Workspace,
    model: str | None = None,
    gpu: str | None = None,
    total: str | None = None,
    layer: str | None = None,
    may_be_empty: bool = False,
) -> list[Line]:
    """Empty for an empty history. With `layer`, only the series that ever had it.

    Unless `may_be_empty`, raises InputError where the history has runs, but none of that model or GPU.
    """
    with workspace.history() as history:
        timelines = load_timelines(workspace, history, model, gpu)
        present = [] if timelines or may_be_empty else list(map(str, history.labels().values()))
    if present:
        wanted = "".join(f" {word} {name}" for word, name in (("of", model), ("on", gpu)) if name is not None)
        more = f"; and {len(present) - _MOST_NAMED} more" if len(present) > _MOST_NAMED else ""
        raise InputError(
            f"No run{wanted} in {workspace.db_path}. It has: {'; '.join(present[:_MOST_NAMED])}{more}."
        )
    if layer is None or not timelines:
        return [total_line(timeline, total) for timeline in timelines]
    return follow_layer(workspace, timelines, layer)


def load_voided(
    workspace: Workspace, model: str | None, gpu: str | None
) -> list[tuple[Void, RunSummary | None]]:
    with workspace.history() as history:
        voids, (model, gpu) = history.voids(), history.current_names(model, gpu)
    return [
        (void, run)
        for void, run in voids
        if model in (None, run and run.series.model) and gpu in (None, run and run.series.gpu)
    ]


def describe_empty(workspace: Workspace) -> str:
    return (
        f"No runs in {workspace.db_path}. Make one with `perfwatch run` or `perfwatch ingest`, "
        "or fetch them with `perfwatch pull --all`."
    )


def judge_point(workspace: Workspace, timeline: Timeline, position: int) -> Comparison:
    """The verdict that `compare` gives it."""
    commit = timeline.points[position].commit
    with workspace.history() as history:
        try:
            start = default_start(workspace, history, commit)
        except UnavailableError:  # the history is away from its repository
            earlier = (point.sha for point in reversed(timeline.points[:position]) if point.sha != commit.sha)
            start = Start(next(earlier, None), on_main=True)
        ancestors = Ancestors(workspace, history, commit, None, start)
        comparison = finish(ancestors, timeline.series, timeline.replay, position)
        comparison = with_commands(comparison, ancestors, CompareRequest())
    return with_accept_command_at(comparison, workspace, timeline.points[position].sha)


def load_standing(workspace: Workspace, line: Line, most: int | None = None) -> SeriesStatus:
    """Of the line's series, whatever the line shows. Failures are looked for in the `most` latest points."""
    timeline = line.timeline
    result = judge_point(workspace, timeline, len(timeline.points) - 1).result if timeline.points else None
    failed = {
        at: failed_on_outputs(judge_point(workspace, timeline, at).result)
        for at in suspects(timeline.replay)
        if most is None or at >= len(timeline.points) - most
    }
    return SeriesStatus(line if line.is_latency else total_line(timeline), result, failed)


def failed_on_outputs(result: Result) -> list[str]:
    failed = (check.rule for check in result.checks if check.status == "fail")
    return [rule for rule in failed if rule in rules_of("outputs")]


def compare_over_drift(workspace: Workspace, timeline: Timeline, drift: Check, start: int) -> Comparison:
    """The latest point beside the one that its drift is measured from, since no single commit shows it."""
    first, last = timeline.points[start], timeline.points[-1]
    with workspace.history() as history:
        base, head = history.engine(first.run), history.engine(last.run)
    changes = explain_changes(base, head)
    input_changes, input_summary = compare_provenance(base.measurement, head.measurement, changes)
    doubt = too_far_apart(base, changes)
    result = Result(
        **timeline.series._asdict(),
        dimensions=last.run.dimensions,
        verdict="fail" if drift.status == "fail" else "pass",
        base=side(first),
        head=side(last),
        checks=(drift,),
        changes=changes,
        input_changes=input_changes,
        input_summary=input_summary,
        notes=(doubt,) if doubt else (),
    )
    return Comparison(result, base, head)
