"""The rule on the small steps that `latency` lets through."""

from perfwatch.gate.rules.case import Case, against, skipped
from perfwatch.gate.rules.latency import check_latency, figures_of
from perfwatch.gate.verdict import Check
from perfwatch.metrics import Rule

_NOTE = "small steps have added up"


def small_step(case: Case, latency: Check) -> float:
    """The ratio to the baseline, unless it is a step: that is the latency rule's to judge."""
    band, head_ms = figures_of(latency)
    if case.is_unchanged or band.side(head_ms):
        return 1.0
    return case.corrected_step or head_ms / band.baseline_ms


def check_drift(rule: Rule, case: Case) -> Check:
    """Fails the change that takes the paired steps over the threshold. Any other drift only warns."""
    if case.drift is None or not case.timed_total:
        return skipped(rule, "needs earlier runs with timing")
    latency = check_latency(case.latency_rule, case)
    _, head_ms = figures_of(latency)
    step, allowed = small_step(case, latency), 1 + rule.threshold
    if case.corrected_step and step > 1 and (drift := _since_last_failure(case, allowed) * step) > allowed:
        return against(
            rule, head_ms / drift, head_ms, head_ms / drift * allowed, _NOTE, measure=latency.measure
        )
    # The machine's wander is not in what pairs show, so it excuses none of that.
    chained = case.chained_drift if case.corrected_step else None
    if chained and (case.is_chained or chained * step > allowed):
        drift = chained * step
    else:
        drift, allowed = case.drift * step, max(allowed, case.baselines[case.timed_total].noise_factor)
    base_ms = head_ms / drift
    note = _NOTE if drift > allowed else None
    return against(rule.leniently, base_ms, head_ms, base_ms * allowed, note, measure=latency.measure)


def _since_last_failure(case: Case, allowed: float) -> float:
    drift = 1.0
    for step in case.paired_steps:
        drift = 1.0 if drift * step > allowed else drift * step
    return drift
