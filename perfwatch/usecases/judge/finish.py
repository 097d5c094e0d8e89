"""The one function that finishes a verdict, for `compare`, `history`, `report`, `bisect` and the action."""

from collections.abc import Iterator

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.gate.judge import judge
from perfwatch.gate.series.points import Point
from perfwatch.gate.series.replay import Judged, Replay
from perfwatch.gate.verdict import Comparison, Outcome, Result
from perfwatch.runs.run import Series
from perfwatch.usecases.edits import is_at_hand
from perfwatch.usecases.judge import absence
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.judge.inner_engines import with_inner_engines
from perfwatch.usecases.judge.predecessors import with_predecessors
from perfwatch.usecases.judge.steps_between import with_outputs_since


def finish(
    ancestors: Ancestors, series: Series, replay: Replay, position: int, require_baseline: bool = False
) -> Comparison:
    """The rules' findings on one point, with all that the history lacks taken into account."""
    judged = replay.judged[position] = with_predecessors(ancestors, replay.judged[position])
    point, base = judged.point, judged.cases[-1].base if judged.cases else None
    if point.run.is_edit and not is_at_hand(ancestors.workspace, point.run):
        why = (
            f"{point.sha[:7]} was only measured with uncommitted changes, which are not in this "
            "work tree. Measure the commit itself."
        )
        return Comparison(replace(Result.unjudged(why, None, None), **series._asdict()))
    parent = next((other for other in reversed(replay.points[:position]) if other.sha != point.sha), None)
    instead: tuple[Outcome, str] | None = None
    if gap := absence.gap_before(ancestors, series, parent or base):
        instead = "unjudged", gap.describe()
    elif base is None:
        instead = absence.explain_absence(ancestors, series)

    def engine_of(other: Point) -> Engine:
        engine = ancestors.history.engine(other.run)
        if base and ancestors.named and other is point:
            return with_outputs_since(ancestors, base, point, engine)
        return engine

    comparison = judge(replay, position, engine_of, instead)
    result = replace(comparison.result, **series._asdict())
    result = replace(result, notes=(*result.notes, *_notes(ancestors, series, judged, result)))
    if result.verdict == "new":
        result = _unless_baseline_is_needed(ancestors, judged, result, require_baseline)
    cut_short = base is None and result.verdict == "unjudged" and ancestors.line.cut_short
    comparison = comparison._replace(result=result, is_edit=point.run.is_edit, cut_short=cut_short)
    return with_inner_engines(ancestors.workspace, ancestors.history, comparison)


def _unless_baseline_is_needed(
    ancestors: Ancestors, judged: Judged, new: Result, is_required: bool
) -> Result:
    if any(check.rule == "series" and check.accepted for check in new.checks):
        return new
    if why := absence.on_another_device(ancestors, judged):
        return replace(new, verdict="unjudged", reason=why, notes=(why, *new.notes))
    return replace(new, verdict="unjudged") if is_required else new


def _notes(ancestors: Ancestors, series: Series, judged: Judged, result: Result) -> Iterator[str]:
    point, start, base = judged.point, ancestors.start.sha, result.base.commit if result.base else None
    if base == point.sha:
        same = judged.cases[0].base.runs == point.runs
        yield "BASE and HEAD are the same runs." if same else "Judged against this commit's own earlier runs."
    elif base and base != start and ancestors.start.on_main:
        yield f"Main was last measured at {base[:7]}, so this commit answers for all that came since."
    elif base and base != start:
        yield f"{str(start)[:7]} has no usable run, so the baseline is its ancestor {base[:7]}."
    elif base and len(earlier := judged.cases[0].earlier) > 1 and not ancestors.counts(earlier[-1].run):
        yield (
            f"{base[:7]} was measured for a pull request, so `latency` is compared with the runs "
            f"up to {earlier[-2].sha[:7]}."
        )
    for gap in absence.gaps_of(ancestors, series) if base else ():
        if gap.commit:
            yield f"The baseline leaves out {gap.source}, which cannot be read."
    if point.run.origin.is_trial:
        yield "Measured with another file or setup than the commit's settings give."
    elif point.run.is_edit:
        yield "Measured with uncommitted changes."
    if len(point.runs) > len(point.counted):
        yield f"This commit's {len(point.runs)} runs disagree, so the latest decides."
    elif len(point.runs) > 1:
        yield f"The median of {len(point.runs)} runs of this commit."
    if point.run.series.shapes != series.shapes:
        yield f"The run does not say its input shapes, so it is taken to be at {series.shapes}."
