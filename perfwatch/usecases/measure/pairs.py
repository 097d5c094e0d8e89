"""What `run` pairs a new run with: its baseline, whenever the setup changed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Health, PairedProfiles
from perfwatch.errors import PerfwatchError, explained
from perfwatch.gate.rules.latency import is_beyond_a_slow_day
from perfwatch.gate.rules.outputs import accepted_tensors, last_moves
from perfwatch.gate.rules.score import looks_worse
from perfwatch.gate.rules.series import slowest_replaced
from perfwatch.gate.series.acceptance import allowed_growth
from perfwatch.gate.series.replay import Replay
from perfwatch.history.store import History
from perfwatch.runners.child.pairing import PairOutcome
from perfwatch.runners.child.side import Side
from perfwatch.runners.protocol import Say
from perfwatch.runs.run import Run
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.judge.compare import replay_up_to
from perfwatch.usecases.judge.predecessors import with_predecessors
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.measure.measurer import Measurer
from perfwatch.usecases.measure.output_evidence import OutputEvidence
from perfwatch.usecases.measure.outputs import with_baselines_outputs
from perfwatch.usecases.workspace import Workspace

_REPEATS = 2  # with the first measurement, there is a majority
_REASON_LENGTH = 300


class Needs(NamedTuple):
    """What the gate needs beside a run's own times."""

    partner: str | None = None  # the run to pair it with
    threshold: float = 0  # the growth that the pair must tell the change from
    anchors: Sequence[str] = ()  # older runs, where pairing with one is due
    looks_slower: bool = False  # so that it is measured again, unless a pair settles that
    scores_worse: bool = False
    predecessors: Sequence[str] = ()  # the last runs of the series that gave way to a new one
    last_moves: Sequence[tuple[str, str]] = ()  # of the outputs: the runs before and after
    parent: str | None = None  # on a branch, the run of the commit before
    accepted: Mapping[str, str | None] = {}  # the keys of outputs that it accepts, and the run of each


def needs_of(workspace: Workspace, run: Run) -> Needs:
    """Asks the gate about a run that is not stored yet."""
    fresh = RunSummary.of(run, derive(run.measurement))
    with workspace.history() as history:
        fresh = replace(fresh, series=history.current(run.series))
        ancestors = Ancestors(workspace, history, run.commit, None)
        stored = history.runs([run.commit.sha], *fresh.series[:2])
        own = [other for other in stored if not other.is_foreign(ancestors.in_ci)]
        replay = replay_up_to(ancestors, [*own, fresh], {})[fresh.series]
        replay.judged[-1] = with_predecessors(ancestors, replay.judged[-1])
        on_branch = next((sha for sha in run.commit.parents[:1] if sha != ancestors.start.sha), None)
        parent = _run_of_other_setup(history, on_branch, fresh)
        judged = replay.judged[-1]
        entries = judged.cases[0].accepted if judged.cases else judged.measured.entries
        as_written = accepted_tensors(workspace.accepted)  # a replay names the commits of its own line
        accepted = {
            key: _run_of_other_setup(history, as_written.get(key), fresh) for key in accepted_tensors(entries)
        }
    needs = Needs() if fresh.disturbed else _needs(replay, fresh.can_be_baseline(ancestors.in_ci))
    rule = replay.policy.rules["score"]
    gone = () if judged.cases else judged.measured.gone
    pasts = [[point.run for point in case.earlier] for case in judged.cases] or [[other] for other in gone]
    return needs._replace(
        scores_worse=any(looks_worse(rule, past, run.measurement.score) for past in pasts),
        predecessors=[other.run_id for other in gone if other.series.gpu == fresh.series.gpu],
        last_moves=last_moves(replay.policy.rules["outputs"], judged.cases[0]) if judged.cases else (),
        parent=parent,
        accepted=accepted,
    )


def _run_of_other_setup(history: History, sha: str | None, fresh: RunSummary) -> str | None:
    """The latest of that commit in the same series."""
    runs = [run for run in history.runs([sha]) if run.series == fresh.series] if sha else []
    return runs[-1].run_id if runs and runs[-1].fingerprint != fresh.fingerprint else None


def _needs(replay: Replay, can_be_baseline: bool) -> Needs:
    judged, threshold = replay.judged[-1], replay.policy.rules["latency"].threshold
    case = next((case for case in judged.cases if not case.is_unchanged), None)
    if case is None:
        replaced = None if judged.cases else slowest_replaced(judged.point, judged.measured)
        is_far_off = any(map(is_beyond_a_slow_day, judged.cases))
        return Needs(replaced.run_id if replaced else None, threshold, looks_slower=is_far_off)
    # Only what later commits build on is worth a second pair.
    is_kept = can_be_baseline and not (judged.measured.off_main or case.upgrades)
    anchors = [point.run.run_id for point in replay.chain.anchors(case.base)] if is_kept else []
    looks_slower = bool(judged.latency and (judged.latency.fails_or_warns or judged.latency.accepted))
    threshold = max(threshold, allowed_growth(case.accepted))
    return Needs(case.base.run.run_id, threshold, anchors, looks_slower)


def with_evidence(measurer: Measurer, run: Run, head: Side, request: Request, say: Say) -> Run:
    """The run, with the pairs or the repeats that its verdict needs. No failure here costs the run itself."""
    try:
        needs = needs_of(measurer.workspace, run)
    except PerfwatchError as error:  # `compare` reports it
        say(f"not checked against a baseline: {error.for_log}")
        return run
    if needs.partner:
        run = paired(measurer, run, head, needs.partner, request, needs.threshold, say)
    evidence = OutputEvidence(
        measurer,
        head,
        say,
        lambda run, other: paired(measurer, run, head, other, request, needs.threshold, say),
    )
    run = evidence.against_predecessor(run, needs.predecessors, needs.partner)
    if needs.parent:
        run = evidence.against_parent(run, needs.parent)
    run = evidence.against_accepted(run, needs.accepted)
    if needs.last_moves:
        run = evidence.noting_a_repair(run, needs.partner, needs.last_moves)
    if needs.scores_worse:
        run = evidence.scored_again(run)
    if not run.pairs:
        return _repeated(measurer, run, head, say) if needs.looks_slower else run
    # A red build should not wait for an anchor.
    passes = run.pairs[0].ratio.value <= 1 + needs.threshold
    return _anchored(measurer, run, head, needs.anchors, request, say) if passes else run


def paired(
    measurer: Measurer, run: Run, head: Side, base_run_id: str, request: Request, threshold: float, say: Say
) -> Run:
    """With a pair with that run, or else with the reason why there is none."""
    base = outcome = None
    try:
        with measurer.workspace.history() as history:
            base = history.load(base_run_id)
        say(f"pairing with {base.commit.sha[:7]}")
        outcome = measurer.pair_with(base, request, head, say, threshold)
        run = _with_pair(run, base_run_id, outcome, head.job.min_inferences)
    except (PerfwatchError, OSError) as error:
        say(f"not paired: {explained(error).for_log}")
        reason = explained(error).message.partition("\n")[0].rstrip(".")
        run = replace(run, why_unpaired=reason[:_REASON_LENGTH])
    if base is None:
        return run
    return replace(
        run, measurement=with_baselines_outputs(head.job, run.measurement, base.measurement, outcome, say)
    )


def _with_pair(run: Run, base_run_id: str, outcome: PairOutcome, min_inferences: int) -> Run:
    measurement = run.measurement
    if outcome.head_timing and (outcome.head_timing.count or 0) >= min_inferences:
        measurement = replace(measurement, timing=outcome.head_timing)
    if outcome.layers_ms:
        base_ms, head_ms = outcome.layers_ms
        profiles = PairedProfiles(base_run_id=base_run_id, base_ms=base_ms, head_ms=head_ms)
        measurement = replace(measurement, paired_profiles=profiles)
    pair = replace(outcome.pair, base_run_id=base_run_id)
    return _disturbed_by(replace(run, measurement=measurement, pairs=(pair,)), outcome.health)


def _anchored(
    measurer: Measurer, run: Run, head: Side, run_ids: Sequence[str], request: Request, say: Say
) -> Run:
    """With a second pair, with the first of these runs that the cache has whole."""
    for run_id in run_ids:
        try:
            with measurer.workspace.history() as history:
                old = history.load(run_id)
            if not (base := measurer.cached(old, request, head)) or base.borrowed:
                continue
            say(f"pairing with {old.commit.sha[:7]} too, so that small errors do not add up")
            outcome = measurer.pair(base, head, say, compares_outputs=False)
        except PerfwatchError as error:
            say(f"not paired with an older engine: {error.for_log}")
            continue
        if outcome.health.disturbances:
            break
        return replace(run, pairs=(*run.pairs, replace(outcome.pair, base_run_id=run_id)))
    return run


def _repeated(measurer: Measurer, run: Run, head: Side, say: Say) -> Run:
    for _ in range(_REPEATS):
        try:
            again = measurer.measure_again(head, say).measurement
        except PerfwatchError as error:
            say(f"could not be timed again: {error.for_log}")
            break
        assert again.timing is not None
        run = replace(run, repeats_ms=(*run.repeats_ms, again.interval_ms or again.timing.median_ms))
        run = _disturbed_by(run, again.health)
    return run


def _disturbed_by(run: Run, health: Health) -> Run:
    """These times decide, so what disturbed them disturbs the run."""
    own = run.measurement.health
    disturbances = tuple(dict.fromkeys(own.disturbances + health.disturbances))
    return replace(run, measurement=replace(run.measurement, health=replace(own, disturbances=disturbances)))
