"""Apply every rule to a point of a replayed series, and explain the outcome."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.hints import caveats, layer_caveats
from perfwatch.gate.explain.changes import explain_changes
from perfwatch.gate.explain.profiles import as_paired, shared_factor, too_far_apart
from perfwatch.gate.explain.provenance import compare_provenance, notes_on_sameness
from perfwatch.gate.explain.ranking import is_gain
from perfwatch.gate.policy import Policy
from perfwatch.gate.rules.accuracy import allowance_for_accuracy, check_accuracy
from perfwatch.gate.rules.case import Case, Layers, MissingData, skipped
from perfwatch.gate.rules.drift import check_drift
from perfwatch.gate.rules.fallback import check_fallback
from perfwatch.gate.rules.host_latency import check_host_latency
from perfwatch.gate.rules.latency import (
    check_latency,
    doubt_on_latency,
    is_judged_by_pair,
    machine_factor,
    note_on_machine,
    note_on_tools,
)
from perfwatch.gate.rules.layer_latency import check_layer_latency
from perfwatch.gate.rules.output_evidence import as_held_against, failure_of, notes_on_outputs
from perfwatch.gate.rules.outputs import check_against_predecessor, check_outputs, since_accepted
from perfwatch.gate.rules.reformats import check_reformat_count, check_reformat_time
from perfwatch.gate.rules.samples import doubt_on_samples, note_on_samples
from perfwatch.gate.rules.score import check_score, check_score_of_successor
from perfwatch.gate.rules.series import check_series
from perfwatch.gate.rules.stalls import check_stalls
from perfwatch.gate.rules.totals import (
    check_budget,
    check_build_time,
    check_engine_size,
    check_first_answer,
    check_growth,
    check_precision_share,
    check_tail,
)
from perfwatch.gate.series import acceptance
from perfwatch.gate.series.points import Point
from perfwatch.gate.series.replay import Judged, Replay
from perfwatch.gate.verdict import Check, CommitTotals, Comparison, Outcome, Regression, Result, severity
from perfwatch.metrics import RULES, TIMED_UNITS, Rule

# Any other rule of the table is a threshold on its total's growth.
_CHECKS: dict[str, Callable[[Rule, Case, Layers], Check]] = {
    "latency": lambda rule, case, _: check_latency(rule, case),
    "reformat_count": check_reformat_count,
    "reformat_time": check_reformat_time,
    "fallback": check_fallback,
    "host_latency": check_host_latency,
    "drift": lambda rule, case, _: check_drift(rule, case),
    "stalls": check_stalls,
    "p99": check_tail,
    "layer_latency": check_layer_latency,
    "outputs": check_outputs,
    "score": check_score,
    "engine_size": check_engine_size,
    "build_time": check_build_time,
    "first_answer": check_first_answer,
    "precision_share": check_precision_share,
}
# These hold a new series to the one that it replaces.
_SUCCESSORS_CHECKS: dict[str, Callable[[Rule, Engine, Engine], Check | None]] = {
    "outputs": check_against_predecessor,
    "score": check_score_of_successor,
}
_RECENT_POINTS = 20
# Layers explain a slowdown well enough when they account for this share of it.
_EXPLAINED_SHARE = 0.5
_NO_LAYERS = "The rules on layers could not be applied. Fix the profiling, and measure again."
_NO_EVIDENCE = (
    "No rule that can fail the build had the data it needs. "
    "Export the layer info, the profile and the times of both runs."
)


def _open_regressions(replay: Replay, position: int) -> tuple[Regression, ...]:
    return tuple(
        Regression(
            commit=replay.points[step.position].sha,
            previous_commit=replay.points[step.previous].sha,
            before_ms=step.before_ms,
            after_ms=step.after_ms,
            state="open",
        )
        for step in replay.steps
        if step.position < position and step.state_at(position) == "open"
    )


def judge(
    replay: Replay,
    position: int,
    engine_of: Callable[[Point], Engine],
    instead: tuple[Outcome, str] | None = None,
) -> Comparison:
    """The verdict on one point. `instead` says why it is not to be compared with a baseline."""
    judged, policy = replay.judged[position], replay.policy
    head = engine_of(judged.point)
    if instead or not judged.cases:
        otherwise = instead or ("new", "This is the series' first run.")
        predecessor = _predecessor(judged, head, engine_of)
        return _compare(
            judged, policy, as_held_against(head, predecessor), None, None, otherwise, predecessor
        )

    def compared(case: Case) -> Comparison:
        base = engine_of(case.base)
        own = as_held_against(head, base, map(engine_of, _other_runs(judged.point)))
        return _compare(judged, policy, own, case, _layers(case, base, own))

    worst = min(map(compared, judged.cases), key=lambda comparison: severity(comparison.result))
    total, recent = judged.cases[0].timed_total, replay.chain.links[: position + 1][-_RECENT_POINTS:]
    result = replace(
        worst.result,
        open_regressions=_open_regressions(replay, position),
        recent_ms=tuple(link.ms for link in recent if link and link.total == total),
    )
    return worst._replace(result=result)


def _other_runs(point: Point) -> list[Point]:
    """Of the same setup, the latest first."""
    others = (Point.of([run]) for run in reversed(point.runs) if run is not point.run)
    return [other for other in others if other.has_setup_of(point)]


def _predecessor(judged: Judged, head: Engine, engine_of: Callable[[Point], Engine]) -> Engine | None:
    """Of the series that are gone: the one that the outputs were compared with, or one with a score."""
    outputs = head.measurement.outputs
    compared = outputs.baseline.base if outputs and outputs.baseline else None
    gone = [run for run in judged.measured.gone if compared and run.fingerprint == compared]
    scored = [run for run in judged.measured.gone if run.totals.score is not None]
    return next((engine_of(Point.of([run])) for run in (*gone, *scored)), None)


def _layers(case: Case, base: Engine, head: Engine) -> Layers:
    """With the evidence that `latency` goes by, so that no rule on time gives another answer."""
    by_pair = is_judged_by_pair(case)
    profiled_together = as_paired(case.base, base, head) if by_pair else None
    base, head = profiled_together or (base, head)
    changes = explain_changes(base, head)
    if profiled_together:
        machine = 1.0
    elif by_pair:  # it has judged what all kernels share
        machine = shared_factor(base, changes) or machine_factor(case)
    else:
        machine = max(machine_factor(case), 1)
    is_steady = bool(by_pair and case.paired and case.paired.ratio.low <= 1)
    return Layers(base, head, changes, bool(profiled_together), machine, is_steady)


def _compare(
    judged: Judged,
    policy: Policy,
    head: Engine,
    case: Case | None,
    layers: Layers | None,
    otherwise: tuple[Outcome, str | None] = ("pass", None),
    predecessor: Engine | None = None,
) -> Comparison:
    point, doubts, mild_failures = judged.point, [], list[str]()
    if point.run.disturbed:
        causes = "; ".join(head.measurement.health.disturbances)
        doubts.append(
            f"The machine was disturbed ({causes}), so its timings were not judged. "
            "Measure again when it is quiet."
        )

    def check(rule: Rule) -> Check | None:
        if rule.level == "off":
            return skipped(rule, "switched off") if case else None
        if rule.name == "series":
            threshold = policy.rules["latency"].threshold
            return (
                check_series(rule, point, judged.measured, threshold)
                if case or judged.measured.gone
                else None
            )
        if failure := failure_of(rule, head.measurement):
            (doubts if rule.level == "fail" else mild_failures).append(failure)
        of_successor = _SUCCESSORS_CHECKS.get(rule.name)
        if not (case or rule in policy.budgets or rule.name == "accuracy" or (predecessor and of_successor)):
            return None
        if rule.unit in TIMED_UNITS and point.run.disturbed:
            return skipped(rule, "the machine was disturbed")
        try:
            if predecessor and of_successor:
                return of_successor(rule, predecessor, head)
            if rule.name == "accuracy":
                return check_accuracy(rule, head, layers.base if layers else None, judged.standing)
            if not (case and layers) or rule in policy.budgets:
                return check_budget(rule, point)
            if rule.unit in TIMED_UNITS and rule.name != "latency" and case.is_unchanged:
                return skipped(rule, "the build is unchanged")
            return _CHECKS.get(rule.name, check_growth)(rule, case, layers)
        except MissingData as missing:
            why = _NO_LAYERS if head.measurement.profile_failure else str(missing)
            if rule.level == "fail":
                doubts.append(why)
            return skipped(rule, "data is missing")

    plain = list(filter(None, map(check, (*policy.rules.values(), *policy.budgets))))
    accepted = case.accepted if case else judged.measured.entries
    plain = [since_accepted(check, accepted, head) if check.rule == "outputs" else check for check in plain]
    checks = tuple(
        acceptance.apply_in(case, check) if case else acceptance.apply(check, accepted) for check in plain
    )
    latency = next((check for check in checks if check.rule == "latency" and check.limit), None)
    if case and layers and latency and case.latency_rule.level == "fail":
        doubts += filter(
            None, [doubt_on_latency(case, latency), doubt_on_samples(case, latency, layers, checks)]
        )
    if case and not doubts and not _has_evidence(checks, policy):
        doubts.append(_NO_EVIDENCE)
    used = acceptance.not_among(judged.measured.entries, case.accepted) if case else []
    verdict, reason = otherwise
    if any(check.status == "fail" for check in checks):
        verdict, reason = "fail", None
    elif doubts:
        verdict, reason = "unjudged", doubts[0]
    result = Result(
        model=None,
        gpu=None,
        backend_name=head.measurement.backend,
        dimensions=point.run.dimensions,
        verdict=verdict,
        reason=reason,
        base=side(case.base) if case else None,
        head=side(point),
        checks=checks,
        notes=(
            *dict.fromkeys(doubts),
            *filter(None, otherwise[1:]),
            *filter(None, [note_on_machine(case)] if case and not point.run.disturbed else []),
            *filter(None, _notes_on_time(case, latency, layers) if case and latency and layers else []),
            *(
                notes_on_sameness(layers.base.measurement, head.measurement)
                if layers and _are_two(case)
                else ()
            ),
            *caveats(head.measurement, "The new run"),
            *mild_failures,
            *notes_on_outputs(layers.base.measurement if layers else None, head.measurement),
            *acceptance.explain_used(checks, used),
        ),
    )
    allowances = {
        before.rule: allowance_for_accuracy(before, policy.rules["accuracy"], head)
        if before.rule == "accuracy"
        else acceptance.allowance_for(before, policy, accepted, head.measurement.outputs)
        for before, after in zip(plain, checks, strict=True)
        if after.fails_or_warns and after.rule in policy.rules and not _is_only_noisy(after, policy, verdict)
    }
    if not (case and layers):
        return Comparison(result, None, head, allowances)
    return Comparison(_explained(result, case, layers), layers.base, layers.head, allowances)


def _is_only_noisy(check: Check, policy: Policy, verdict: Outcome) -> bool:
    """Whoever accepts what failed does not mean to allow this rise too."""
    is_excused = check.rule == "latency" and (check.status, policy.rules["latency"].level) == ("warn", "fail")
    return is_excused and verdict == "fail"


def _notes_on_time(case: Case, latency: Check, layers: Layers) -> list[str | None]:
    return [note_on_tools(case, latency), note_on_samples(case, latency, layers)]


def _are_two(case: Case | None) -> bool:
    """Stored runs of two commits."""
    return bool(case and case.base.sha != case.head.sha)


def side(point: Point) -> CommitTotals:
    return CommitTotals(commit=point.sha or None, totals=point.totals, run_ids=point.run_ids)


def _has_evidence(checks: Sequence[Check], policy: Policy) -> bool:
    """A rule that can fail had figures. One that was lowered to `warn` counts, since that was a choice."""
    gating = {
        name
        for name, rule in policy.rules.items()
        if rule.level != "off" and "fail" in (rule.leniently.level, RULES[name].leniently.level)
    }
    return not gating or any(check.rule in gating and check.limit is not None for check in checks)


def _explained(result: Result, case: Case, layers: Layers) -> Result:
    base, head = layers.base.measurement, layers.head.measurement
    input_changes, input_summary = compare_provenance(base, head, layers.changes)
    is_weak = any(measured.profile and measured.profile.iterations == 1 for measured in (base, head))
    weak = ["Layer times come from a profile of one iteration, which is weak evidence."] if is_weak else []
    said = set(caveats(head, "The baseline"))
    of_base = [caveat for caveat in caveats(base, "The baseline") if caveat not in said]
    is_raised = any(check.fails_or_warns for check in result.checks)
    of_layers = []
    if is_raised or is_gain(result):
        of_layers = [*layer_caveats(head, "The new run"), *layer_caveats(base, "The baseline")]
    # Where the tools changed, what all kernels share may be the regression itself.
    needs_saying = is_raised and not (layers.is_paired or case.upgrades)
    apart = too_far_apart(layers.base, layers.changes) if needs_saying else None
    return replace(
        result,
        base=_with_times(result.base, layers.base),
        head=_with_times(result.head, layers.head),
        changes=tuple(layers.changes),
        input_changes=input_changes,
        input_summary=input_summary,
        unexplained_ms=None
        if apart
        else _unexplained_ms(result.checks[0], layers, case.latency_rule.threshold),
        notes=(*result.notes, *filter(None, [apart]), *weak, *of_base, *of_layers),
    )


def _with_times(shown: CommitTotals | None, engine: Engine) -> CommitTotals | None:
    """With the totals of the profile that the changes come from."""
    times = {name: getattr(engine.totals, name) for name in ("layer_sum_ms", "reformat_ms", "cost_coverage")}
    return shown and replace(shown, totals=replace(shown.totals, **times))


def _unexplained_ms(latency: Check, layers: Layers, threshold: float) -> float | None:
    """Said only of growth beyond the threshold: below it, both figures are mostly noise."""
    before, after = layers.base.totals.layer_sum_ms, layers.head.totals.layer_sum_ms
    if (
        layers.head.totals.interval_ms
        or latency.measure == "layer_sum_ms"
        or not (before and after and latency.base and latency.head)
    ):
        return None
    growth_ms, in_layers_ms = latency.head - latency.base, max(after - before, 0)
    if growth_ms <= latency.base * threshold or in_layers_ms >= growth_ms * _EXPLAINED_SHARE:
        return None
    return growth_ms - in_layers_ms
