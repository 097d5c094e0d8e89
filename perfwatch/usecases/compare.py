"""Judge a commit's stored runs against their baselines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.run import Commit, Run, Series
from perfwatch.engine.stored import RunSummary
from perfwatch.errors import InputError, UnavailableError
from perfwatch.gate import acceptance, latency
from perfwatch.gate.case import Case, Subject
from perfwatch.gate.judge import judge, judge_alone
from perfwatch.gate.points import Point, points_of_commit
from perfwatch.gate.policy import Policy
from perfwatch.gate.verdict import Comparison, Judgement, Result
from perfwatch.history.origin import in_ci
from perfwatch.history.store import History
from perfwatch.settings.accepted import Acceptance
from perfwatch.settings.project import Settings
from perfwatch.settings.rules import Rule
from perfwatch.usecases.baselines import Baselines, NoBaseline, describe_gap
from perfwatch.usecases.workspace import Workspace


class Request(NamedTuple):
    """What to compare. The revisions are git's."""

    base: str | None = None
    head: str = "HEAD"
    model: str | None = None
    gpu: str | None = None
    require_baseline: bool = False
    overrides: Mapping[str, Rule] = {}


def compare(workspace: Workspace, request: Request) -> Judgement:
    _ = workspace.settings, workspace.accepted  # a bad file is bad input, whatever the history holds
    head = workspace.commit(request.head)
    base = workspace.commit(request.base) if request.base else None
    with workspace.history() as history:
        model, gpu = history.current_names(request.model, request.gpu)
        request = request._replace(model=model, gpu=gpu)
        by_series: dict[Series, list[RunSummary]] = defaultdict(list)
        for run in history.runs(commits=[head.sha], model=model, gpu=gpu):
            if not run.is_foreign(in_ci()):
                by_series[run.series].append(run)
        if not by_series:
            return _no_run_at_head(workspace, history, head, request)
        baselines = Baselines(workspace, history, head, base)
        comparisons = [
            _compare_series(workspace, history, baselines, runs, request)
            for _, runs in sorted(by_series.items(), key=str)
        ]
        comparisons += map(Comparison, _missing(workspace, history, baselines, list(by_series), request))
        unread = [
            describe_gap(gap)
            for gap in history.gaps
            if gap.commit == head.sha and gap.run_id not in history.voided
        ]
        comparisons += (
            Comparison(Result(model=model, gpu=gpu, verdict="unjudged", notes=(why,))) for why in unread
        )
    return Judgement.of(comparisons)


def _no_run_at_head(workspace: Workspace, history: History, head: Commit, request: Request) -> Judgement:
    wanted = "".join(f" {word} {name}" for word, name in (("of", request.model), ("on", request.gpu)) if name)
    why = (
        f"No run{wanted} at {head.sha[:7]} in {workspace.db_path}. "
        "Make one with `perfwatch run` or `perfwatch ingest`."
    )
    if present := {
        str(run.series) for run in history.runs(commits=[head.sha]) if not run.is_foreign(in_ci())
    }:
        why += f" That commit has: {'; '.join(sorted(present))}."
    return Judgement.of([], [why])


def _split_head(
    workspace: Workspace, runs: Sequence[RunSummary]
) -> tuple[list[RunSummary], list[RunSummary], list[str]]:
    """The runs to judge, the commit's earlier ones, and a note on the choice."""
    latest, repository = runs[-1], workspace.repository
    clean = [run for run in runs if not run.origin.dirty]
    # Each dirty run may be of other code, so only the last counts, and only while the edit is there.
    if not clean or (
        latest.origin.dirty
        and repository
        and repository.is_dirty()
        and workspace.commit().sha == latest.commit.sha
    ):
        return [latest], clean, ["Measured with uncommitted changes."]
    last_ids = points_of_commit(clean)[-1].run_ids
    last = [run for run in clean if run.run_id in last_ids]
    return [run for run in last if not run.disturbed] or last, [run for run in clean if run not in last], []


def _compare_series(
    workspace: Workspace, history: History, baselines: Baselines, runs: Sequence[RunSummary], request: Request
) -> Comparison:
    series = runs[0].series
    policy = Policy.of(workspace.settings, series.model, series.gpu, request.overrides)
    judged, earlier_at_head, notes = _split_head(workspace, runs)
    head = _subject(history, Point.of(judged))
    baseline = baselines.find(series, judged, earlier_at_head)
    if isinstance(baseline, NoBaseline):
        outcome = "unjudged" if request.require_baseline else baseline.outcome
        result, base = judge_alone(head, policy, outcome, baseline.why), None
    else:
        base, notes = _subject(history, baseline.point), baseline.notes + notes
        accepted = acceptance.for_series(workspace.accepted, series, history.current)
        in_force = _in_force(workspace, accepted, base.point, policy)
        is_proposal = bool(head.point.confirmations) and baselines.is_proposal(judged[-1].origin)
        result = judge(Case(head, base, policy, baseline.earlier, accepted, in_force, is_proposal))
    if len(judged) > 1:
        notes.append(f"The median of {len(judged)} runs of this commit.")
    return Comparison(
        replace(result, **series._asdict(), notes=(*result.notes, *notes)), base and base.engine, head.engine
    )


def _subject(history: History, point: Point) -> Subject:
    return Subject(point, history.engine(point.run_ids[0]))


def _in_force(
    workspace: Workspace, entries: list[Acceptance], base: Point, policy: Policy
) -> list[Acceptance]:
    """An entry is spent once the baseline contains it."""
    if not entries:
        return []
    at_baseline = workspace.accepted_at(base.sha)
    if at_baseline is None:
        threshold = policy.rules["latency"].threshold
        return [entry for entry in entries if acceptance.is_for_baseline(entry, base, threshold)]
    return [entry for entry in entries if entry not in at_baseline]


def _missing(
    workspace: Workspace, history: History, baselines: Baselines, present: list[Series], request: Request
) -> Iterator[Result]:
    """Models and GPUs that should have a run at the head, and have none."""
    settings = workspace.settings
    at_baseline = baselines.nearest_runs(request.model, request.gpu)
    here = {series.model for series in present}
    listed = {history.current_names(name, None)[0] or name: model for name, model in settings.models.items()}
    gone = {run.series.model for run in at_baseline} - here - set(listed)
    if gone and set((workspace.settings_at(at_baseline[0].commit.sha) or Settings()).models) != set(
        settings.models
    ):
        gone.clear()  # taken out of the settings on purpose

    for model in sorted(gone | here | set(listed)):
        if request.model not in (None, model):
            continue
        own_gpus = listed[model].gpus if model in listed else None
        required = [
            history.current_names(None, gpu)[1] for gpu in (settings.gpus if own_gpus is None else own_gpus)
        ]
        if required and request.gpu and request.gpu not in required:
            continue
        lacking = [
            gpu
            for gpu in required
            if request.gpu in (None, gpu) and (model, gpu) not in {s[:2] for s in present}
        ]
        for gpu in lacking:
            why = f"`gpus` requires a run of {model} on {gpu}, and there is none. Check that GPU's job."
            yield Result(model=model, gpu=gpu, verdict="unjudged", notes=(why,))
        if model not in here and not lacking:
            source = "The settings list" if model in listed else "The baseline has"
            why = (
                f"{source} {model}, but this commit has no run of it. Measure it, "
                "take it out of the settings, or name the others with --model."
            )
            yield Result(model=model, gpu=request.gpu, verdict="unjudged", notes=(why,))


class Suspicion(NamedTuple):
    baseline: Run
    baseline_run_id: str
    slower: bool  # by more than the threshold; noise is left for the second measurement to settle


def suspect(workspace: Workspace, run: Run) -> Suspicion | None:
    """How a run that is not stored yet stands to its default baseline. None if there is none to time."""
    if run.measurement.health.disturbances:
        return None
    with workspace.history() as history:
        series = history.current(run.series)
        policy = Policy.of(workspace.settings, series.model, series.gpu)
        fresh = RunSummary.of(run, "", derive(run.measurement).totals)
        try:
            _, earlier_at_head, _ = _split_head(workspace, [*history.runs(series, [run.commit.sha]), fresh])
            baseline = Baselines(workspace, history, run.commit, None).find(series, [fresh], earlier_at_head)
        except (InputError, UnavailableError):
            return None  # `compare` reports it; the measurement is still worth storing
        if isinstance(baseline, NoBaseline) or policy.rules["latency"].level == "off":
            return None
        base_run = history.load(baseline.point.run_ids[0])
    head = Subject(Point.of([fresh]), derive(run.measurement))
    trace = latency.trace_earlier(
        Case(head, Subject(baseline.point, derive(base_run.measurement)), policy, baseline.earlier)
    )
    if trace is None:
        return None
    limit_ms = latency.band_for(head.point, trace).level_ms * (1 + policy.rules["latency"].threshold)
    return Suspicion(base_run, baseline.point.run_ids[0], (head.point.value(trace.total) or 0) > limit_ms)
