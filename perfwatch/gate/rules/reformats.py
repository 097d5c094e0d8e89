"""The rules on the number of reformats, and on their time."""

import math
from collections.abc import Sequence

from perfwatch.gate.rules.case import DETAIL_FLAGS, SMALL_SHARE, Case, Layers, MissingData, against, skipped
from perfwatch.gate.rules.latency import check_latency, growth_of
from perfwatch.gate.verdict import Change, Check
from perfwatch.metrics import Rule


def _why_not_countable(layers: Layers) -> str | None:
    """Raises where the new run says less than its baseline, since that could hide a regression."""
    base_has_types, head_has_types = (any(layer.type for layer in side.layers) for side in layers[:2])
    if layers.base.totals.reformat_count is None:
        return "the baseline has no layers to count"
    if layers.head.totals.reformat_count is None or (base_has_types and not head_has_types):
        raise MissingData(f"The baseline's reformats are known, but the new run's are not. {DETAIL_FLAGS}")
    if head_has_types and not base_has_types:
        return "the baseline has names only, which miss some reformats"
    return None


def check_reformat_count(rule: Rule, case: Case, layers: Layers) -> Check:
    if why := _why_not_countable(layers):
        return skipped(rule, why)
    base, head, note = layers.base.totals, layers.head.totals, None
    before, after = base.reformat_count or 0, head.reformat_count or 0
    if after > before and base.layer_sum_ms and head.layer_sum_ms and not case.head.run.disturbed:
        added_ms = (head.reformat_ms or 0) / layers.machine - (base.reformat_ms or 0)
        if added_ms <= rule.threshold * base.layer_sum_ms:
            rule = rule._replace(level="warn")
            note = f"they add at most {rule.threshold * 100:g}% to the layers' time"
    if after > before and case.is_unchanged:
        rule, note = rule._replace(level="warn"), "the builder chose differently for the same setup"
    if after > before and (undone := _undoes_slowdown(case)):
        rule, note = rule._replace(level="warn"), undone
    return against(rule, before, after, before, note)


def check_reformat_time(rule: Rule, case: Case, layers: Layers) -> Check:
    if why := _why_not_countable(layers):
        return skipped(rule, why)
    base, after_ms = layers.base.totals, layers.head.totals.reformat_ms
    if base.reformat_ms is None or not base.layer_sum_ms:
        return skipped(rule, "the baseline has no profile")
    if after_ms is None:
        raise MissingData(
            "The baseline has a layer profile, but the new run has none. Add the file from --exportProfile."
        )
    limit_ms = base.reformat_ms + max(base.reformat_ms * rule.threshold, SMALL_SHARE * base.layer_sum_ms)
    limit_ms *= layers.machine
    holders = [change for change in layers.changes if _holds_reformat(change, layers)]
    if after_ms > limit_ms and layers.is_steady and not any(map(layers.is_evidence, holders)):
        return skipped(rule, "the same reformats run, and the whole is no slower")
    noise = 1 if layers.is_paired else case.noise_factor("reformat_ms")
    note = None
    if after_ms > limit_ms and (note := _undoes_slowdown(case) or _accepted_with_whole(case, holders)):
        rule = rule._replace(level="warn")
    return against(rule, base.reformat_ms, after_ms, limit_ms, note, noise=noise)


def _undoes_slowdown(case: Case) -> str | None:
    """A quicker engine may have had more reformats, and the way back to it must not be red."""
    total, allowed = case.timed_total, 1 + case.latency_rule.threshold
    if not total or (1 + growth_of(check_latency(case.latency_rule, case))) * allowed >= 1:
        return None
    count = case.head.run.totals.reformat_count or 0
    for point in reversed(case.earlier):
        was_quicker = point.times_ms.get(total, math.inf) * allowed < case.base.times_ms[total]
        if was_quicker and (point.run.totals.reformat_count or 0) >= count:
            return f"it is quicker again, with no more reformats than {point.sha[:7]} had"
    return None


def _accepted_with_whole(case: Case, holders: Sequence[Change]) -> str | None:
    are_same = all(change.cause in ("same_kernel", None) for change in holders)
    if case.accepts_latency and are_same:
        return "the same reformats run, in a slowdown that was accepted"
    return None


def _holds_reformat(change: Change, layers: Layers) -> bool:
    return any(layers.head.layers[position].is_reformat for position in change.head_positions)
