"""Measure again before failing: time the baseline's engine and the new one in turns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import PairedProfiles
from perfwatch.engine.run import Confirmation, Run
from perfwatch.engine.stored import RunSummary
from perfwatch.errors import InputError, PerfwatchError, UnavailableError, explained
from perfwatch.gate.series.points import Pair
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.child import tasks
from perfwatch.runners.child.isolation import run_isolated
from perfwatch.runners.protocol import Job
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.judge.compare import replay_up_to
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.measure.outputs import with_baselines_outputs
from perfwatch.usecases.measure.rebuild import rebuild_baseline
from perfwatch.usecases.workspace import Workspace


class Suspicion(NamedTuple):
    baseline: Run
    baseline_run_id: str
    slower: bool  # by more than the threshold; noise is left for the second measurement to settle
    threshold: float
    anchors: Sequence[str]  # older runs, where pairing with one is due


def suspect(workspace: Workspace, run: Run) -> Suspicion | None:
    """What the gate says of a run that is not stored yet. None where timing it again could change nothing."""
    fresh = RunSummary.of(run, derive(run.measurement))
    with workspace.history() as history:
        fresh = replace(fresh, series=history.current(run.series))
        try:
            ancestors = Ancestors(workspace, history, run.commit, None)
        except (InputError, UnavailableError):
            return None  # `compare` reports it; the measurement is still worth storing
        stored = [
            one
            for one in history.runs([run.commit.sha])
            if one.series == fresh.series and not one.is_foreign(ancestors.in_ci)
        ]
        [replay] = replay_up_to(ancestors, [*stored, fresh], {}).values()
        judged = replay.judged[-1]
        case = next((case for case in judged.cases if not case.is_unchanged), None)
        if fresh.disturbed or not (case and judged.latency) or case.latency_rule.level == "off":
            return None
        base_id = case.base.run.run_id
        slower = judged.latency.objects or judged.latency.accepted
        # Only what later commits build on is worth a second pair.
        is_kept = fresh.can_be_baseline(ancestors.in_ci) and not (judged.measured.off_main or case.upgrades)
        anchors = [point.run.run_id for point in replay.chain.anchors(case.base)] if is_kept else []
        return Suspicion(history.load(base_id), base_id, slower, case.latency_rule.threshold, anchors)


def confirmed(
    workspace: Workspace,
    run: Run,
    job: Job,
    request: Request,
    head: tasks.Measured,
    say: Callable[[str], None],
) -> Run:
    """The run, with a confirmation where one is called for. No failure here costs the run itself."""
    try:
        suspicion = suspect(workspace, run)
    except PerfwatchError as error:
        say(f"not checked against a baseline: {error.for_log}")
        return run
    if suspicion is None:
        return run
    base, limit_s = suspicion.baseline.measurement, job.machine.timeout_s
    run = replace(run, measurement=with_baselines_outputs(job, run.measurement, base, say))

    def paired(base_key: str) -> Run:
        engines = tasks.EnginesToTime(job, head, base, base_key, suspicion.threshold, profiles=True)
        [timed] = run_isolated(tasks.time_pair, engines, limit_s, say)
        if timed.health.disturbances and not suspicion.slower:
            return run  # the pair was only a bonus
        passes = Pair.of(timed.base_ms, timed.head_ms).ratio <= 1 + suspicion.threshold
        anchor = (
            _anchor(workspace, suspicion.anchors, job, head, say) if passes else None
        )  # red should not wait
        return with_pair(run, suspicion.baseline_run_id, timed, anchor)

    # A changed engine is paired even where it looks no slower, since noise can hide a loss.
    if not suspicion.slower and base.build.engine_hash == run.measurement.build.engine_hash:
        return run
    if suspicion.slower:
        say(f"looks slower than at {suspicion.baseline.commit.sha[:7]}; checking")
    reason = None
    cached = EngineCache(job.cache_dir).find(base.build.cache_key or "")
    if cached and (suspicion.slower or cached.hash == base.build.engine_hash):
        try:
            return paired(cached.key)
        except PerfwatchError as error:
            say(f"not paired: {error.for_log}")
            reason = _first_line(error)
    if not suspicion.slower:
        return run
    try:
        key = rebuild_baseline(workspace, suspicion.baseline, job, request, say)
        if cached and key == cached.key:
            raise UnavailableError(str(reason))
        return paired(key)
    except (PerfwatchError, OSError) as error:
        reason = _first_line(error)
        say(f"the baseline cannot be built: {explained(error).for_log}")
    try:
        again = list(run_isolated(tasks.time_again, (job, head), limit_s, say))
    except PerfwatchError as error:
        say(f"could not be timed again: {error.for_log}")
        return run
    return _with(run, Confirmation(head_ms=tuple(timed.head_ms[0] for timed in again), reason=reason), again)


def with_pair(run: Run, base_run_id: str, timed: tasks.Timed, anchor: Confirmation | None = None) -> Run:
    """The run, with all that timing it in turns with that one gave."""
    measurement = replace(run.measurement, timing=timed.timing or run.measurement.timing)
    if timed.layers_ms:
        base_ms, head_ms = timed.layers_ms
        profiles = PairedProfiles(base_run_id=base_run_id, base_ms=base_ms, head_ms=head_ms)
        measurement = replace(measurement, paired_profiles=profiles)
    pair = Confirmation(head_ms=timed.head_ms, base_ms=timed.base_ms, base_run_id=base_run_id, anchor=anchor)
    return _with(replace(run, measurement=measurement), pair, [timed])


def _anchor(
    workspace: Workspace, run_ids: Sequence[str], job: Job, head: tasks.Measured, say: Callable[[str], None]
) -> Confirmation | None:
    """A pair with the first of these runs whose engine is in the cache."""
    cache = EngineCache(job.cache_dir)
    for run_id in run_ids:
        try:
            with workspace.history() as history:
                old = history.load(run_id)
            cached = cache.find(old.measurement.build.cache_key or "")
            if not cached or cached.hash != old.measurement.build.engine_hash:
                continue
            say(f"pairing with {old.commit.sha[:7]} too, so that small errors do not add up")
            engines = tasks.EnginesToTime(job, head, old.measurement, cached.key)
            [timed] = run_isolated(tasks.time_pair, engines, job.machine.timeout_s, say)
        except PerfwatchError as error:
            say(f"not paired with an older engine: {error.for_log}")
            continue
        pair = Confirmation(head_ms=timed.head_ms, base_ms=timed.base_ms, base_run_id=run_id)
        return None if timed.health.disturbances else pair
    return None


def _with(run: Run, confirmation: Confirmation, timings: Sequence[tasks.Timed]) -> Run:
    """The confirmation decides, so what disturbed it disturbs the run."""
    measurement = run.measurement
    if disturbances := tuple(dict.fromkeys(one for timed in timings for one in timed.health.disturbances)):
        measurement = replace(measurement, health=replace(measurement.health, disturbances=disturbances))
    return replace(run, measurement=measurement, confirmation=confirmation)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")[:300]
