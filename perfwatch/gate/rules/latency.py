"""The rule on end-to-end time, and what it puts down to the machine."""

from typing import cast

from msgspec.structs import replace

from perfwatch.backends import backend_named
from perfwatch.gate.rules.case import TIMING_FLAGS, Case, MissingData, against, skipped
from perfwatch.gate.series.baseline import Band
from perfwatch.gate.series.ratios import Paired
from perfwatch.gate.verdict import Check
from perfwatch.metrics import Rule

PAIRED = "paired_ms"
SLOWEST_DAY = 2  # times the baseline: an equal setup excuses no more
MOST_NOISE = 3  # times the threshold: noise excuses no more


def check_latency(rule: Rule, case: Case) -> Check:
    base, head, total = case.base, case.head, case.timed_total
    if total is None:
        if base.times_ms and head.times_ms:
            raise MissingData(
                f"One run has only end-to-end times and the other only a profile. {TIMING_FLAGS}"
            )
        if base.times_ms or head.times_ms:
            untimed = "The new run" if base.times_ms else "The baseline"
            raise MissingData(f"{untimed} has no timing, but the other has. {TIMING_FLAGS}")
        return skipped(rule, "neither run was timed")

    allowed, head_ms = 1 + rule.threshold, head.times_ms[total]
    if case.is_unchanged:
        if note_on_machine(case):
            return against(rule, head_ms, head_ms, head_ms * allowed, measure=total)
        base_ms, note = case.baselines[total].ms, "the build and the tools are unchanged"
        return against(rule, base_ms, head_ms, base_ms * allowed, note, measure=total)
    if case.paired is None:
        return _by_stored_times(rule, case, total)
    by_pair = _by_pair(rule, case.paired)
    if not case.paired.silent_on:
        return by_pair
    # The pair cannot see what those parts cost. The larger rise is the whole change.
    stored = _by_stored_times(rule, case, total, _unseen(case, case.paired))
    is_worse = stored.fails_or_warns and (not by_pair.is_over or growth_of(stored) > growth_of(by_pair))
    return stored if is_worse else by_pair


def _by_pair(rule: Rule, paired: Paired) -> Check:
    note = "timed alternately with the baseline" if paired.pair else "from pairs with other commits"
    base_ms, ratio = paired.base_ms, paired.ratio
    limit_ms = base_ms * (1 + rule.threshold)
    check = against(
        rule, base_ms, base_ms * ratio.value, limit_ms, note, noise=ratio.noise_factor, measure=PAIRED
    )
    # A pair stops as soon as a large change is clear, so its error then says nothing of the machine.
    return check if ratio.low <= 1 + rule.threshold else replace(check, note=note)


def _unseen(case: Case, paired: Paired) -> str:
    old, new = case.base.run.parts, case.head.run.parts
    changed = ", ".join(
        _describe_part(part, old.get(part), new.get(part)) for part in sorted(paired.silent_on)
    )
    return f"by stored times, since no pair could see this change: {changed}"


def _describe_part(part: str, old: str | None, new: str | None) -> str:
    is_hash = any(len(value or "") == 32 and (value or "").isalnum() for value in (old, new))
    return part if is_hash else f"{part} {old or 'none'} to {new or 'none'}"


def _by_stored_times(rule: Rule, case: Case, total: str, note: str | None = None) -> Check:
    baseline, head_ms, notes = case.baselines[total], case.head.times_ms[total], [note]
    band = baseline.band(rule.threshold)
    if (gain_ms := baseline.unconfirmed_ms) and gain_ms < band.baseline_ms:
        if head_ms < band.floor_ms and not Band(gain_ms, band.factor).side(head_ms):
            band = Band(gain_ms, band.factor)
        elif head_ms > gain_ms:
            notes.append(f"the run before took {gain_ms:.4f} ms, but no second run has shown that gain")
    if total == "interval_ms":
        before, after = 1000 / band.baseline_ms, 1000 / head_ms
        notes.append(f"by throughput, since streams overlap: {before:.4g} to {after:.4g} a second")
    if total == "layer_sum_ms":
        notes.append("by the layers' sum, since a run has no end-to-end time")
    if (run := case.head.run).why_unpaired and not case.paired:
        how = "measured again, but not paired" if run.repeats_ms else "not paired"
        notes.append(f"{how} with the baseline: {run.why_unpaired}")
    limit_ms = band.baseline_ms * (1 + rule.threshold)
    return against(
        rule, band.baseline_ms, head_ms, limit_ms, *notes, noise=baseline.noise_factor, measure=total
    )


def note_on_machine(case: Case) -> str | None:
    """Where an unchanged setup's time moved by more than the threshold."""
    if not (case.is_unchanged and (total := case.timed_total)):
        return None
    before, now = case.baselines[total].ms, case.head.times_ms[total]
    allowed = 1 + case.latency_rule.threshold
    if before / allowed <= now <= before * allowed:
        return None
    times = f"{before:.4f} ms before, {now:.4f} ms now"
    return f"The build and the tools are unchanged. The machine differed: {times}."


def note_on_tools(case: Case, latency: Check) -> str | None:
    """How to tell a runner that changed from a commit that changed its tools."""
    if not (case.paired and case.paired.silent_on and latency.fails_or_warns and latency.measure != PAIRED):
        return None
    return (
        f"To tell whether the runner changed, and not this commit, run the job of {case.base.sha[:7]} again. "
        "If that is as slow now, it was the runner, and this commit then passes. "
        "If not, the cause came with this commit."
    )


def is_beyond_a_slow_day(case: Case) -> bool:
    total = case.timed_total
    if not (case.is_unchanged and total):
        return False
    return case.head.times_ms[total] > SLOWEST_DAY * max(case.baselines[total].ms, _programs_mean_ms(case))


def _programs_mean_ms(case: Case) -> float:
    """The baseline's, flat out. Where its calls take small and large samples, the median may be either's."""
    run = case.base.run
    is_flat_out = backend_named(run.backend_name).is_program and not run.environment.get("rate_hz")
    return 1000 / run.throughput_qps if is_flat_out and run.throughput_qps else 0


def _todays_baseline(case: Case) -> float:
    """Its time in the pair, over its stored time."""
    total = str(case.timed_total)
    stored_ms = max(case.baselines[total].ms, case.base.times_ms[total], _programs_mean_ms(case))
    is_same_work = case.paired and case.paired.pair and not case.has_other_samples
    return case.paired.base_ms / stored_ms if case.paired and is_same_work else 1


def doubt_on_latency(case: Case, latency: Check) -> str | None:
    """Why a check that does not fail is no pass either."""
    if is_beyond_a_slow_day(case):
        return (
            f"Nothing that perfwatch can see has changed, yet it takes over {SLOWEST_DAY} times as long, "
            "which is more than a slow day explains. Check the machine and measure again. "
            f"If the runner is slower for good, measure {case.base.sha[:7]} again there."
        )
    if latency.measure == PAIRED and not latency.fails_or_warns and _todays_baseline(case) > SLOWEST_DAY:
        return (
            f"The baseline itself takes {_todays_baseline(case):.1f} times as long as when it was measured, "
            "which is more than a slow day explains. Either the machine changed, or both sides used "
            "something that this commit changed and perfwatch cannot see, such as a file outside git. "
            f"If it is the machine, or intended, measure {case.base.sha[:7]} again."
        )
    is_excused_by_noise = latency.status == "warn" and not latency.is_over
    if is_excused_by_noise and growth_of(latency) > MOST_NOISE * case.latency_rule.threshold:
        return (
            f"The time rose by {growth_of(latency):.1%}, and the times are too noisy to tell why. "
            "Measure again on a quiet machine, or accept the rise if it is intended."
        )
    return None


def machine_factor(case: Case) -> float:
    """How much of the ratio of the two points' measured times the rule does not put down to the change."""
    if not (total := case.timed_total):
        return 1.0
    measured = case.head.times_ms[total] / case.base.times_ms[total]
    return measured / (1 + growth_of(check_latency(case.latency_rule, case)))


def quickening(case: Case) -> float:
    """The head's median over the base's, if below 1. A quicker median lifts any ratio to it by itself."""
    return min(1 + growth_of(check_latency(case.latency_rule, case)), 1) if case.timed_total else 1


def is_judged_by_pair(case: Case) -> bool:
    return bool(case.timed_total) and check_latency(case.latency_rule, case).measure == PAIRED


def figures_of(latency: Check) -> tuple[Band, float]:
    """What a check that was not skipped held the head against, and the head's time."""
    base_ms, head_ms, limit_ms = cast("tuple[float, ...]", (latency.base, latency.head, latency.limit))
    return Band(base_ms, limit_ms / base_ms), head_ms


def growth_of(latency: Check) -> float:
    band, head_ms = figures_of(latency)
    return head_ms / band.baseline_ms - 1
