"""The rule on single layers."""

from perfwatch.gate.rules.case import SMALL_SHARE, Case, Layers, against, skipped
from perfwatch.gate.verdict import Change, Check, Result
from perfwatch.metrics import Rule

LONGEST_NAME = 200  # in the note


def check_layer_latency(rule: Rule, case: Case, layers: Layers) -> Check:
    """Reports the group of layers that is furthest over its limit, or nearest to it."""
    base, groups = layers.base, []
    for change in layers.changes:
        if change.base and change.head and change.delta_ms is not None:
            before_ms = sum(base.layers[position].latency_ms or 0 for position in change.base_positions)
            allowed_ms = max(before_ms * rule.threshold, SMALL_SHARE * (base.totals.layer_sum_ms or 0))
            allowed_ms = (before_ms + allowed_ms) * layers.machine - before_ms
            if not layers.is_evidence(change):
                allowed_ms = max(allowed_ms, change.delta_ms)
            excess_ms = change.delta_ms - allowed_ms
            groups.append((excess_ms, before_ms, change.delta_ms, allowed_ms, change.head[0]))
    if not groups:
        return skipped(rule, "needs a profile of each run")
    excess_ms, before_ms, delta_ms, allowed_ms, name = max(groups)
    others = sum(group[0] > 0 for group in groups) - 1
    note = f"{name[:LONGEST_NAME]}{f' and {others} more' if others else ''}" if excess_ms > 0 else None
    return against(rule, before_ms, before_ms + delta_ms, before_ms + allowed_ms, note)


def change_over_limit(result: Result) -> Change | None:
    """The one that the rule's note names. That holds only the start of a name, so the time settles it."""
    check = next((check for check in result.checks if check.rule == "layer_latency"), None)
    if not (check and check.note and check.head is not None and check.base is not None):
        return None
    note, delta_ms = check.note, check.head - check.base
    named = [one for one in result.changes if one.head and note.startswith(one.head[0][:LONGEST_NAME])]
    return min(named, key=lambda one: abs((one.delta_ms or 0) - delta_ms), default=None)
