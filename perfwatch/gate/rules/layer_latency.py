"""The rule on single layers."""

from typing import NamedTuple

from perfwatch.gate.rules.case import SMALL_SHARE, Case, Layers, against, skipped
from perfwatch.gate.verdict import Change, Check, Result
from perfwatch.metrics import Rule

_LONGEST_NAME = 200  # in the note
_MOST_NAMED = 3


class _GroupTimes(NamedTuple):
    change: Change
    before_ms: float
    after_ms: float
    limit_ms: float


def check_layer_latency(rule: Rule, case: Case, layers: Layers) -> Check:
    """Reports the group of layers that is furthest over its limit, or nearest to it."""
    base, groups = layers.base, []
    for change in layers.changes:
        if change.base and change.head and change.delta_ms is not None:
            before_ms = sum(base.layers[position].latency_ms or 0 for position in change.base_positions)
            allowed_ms = max(before_ms * rule.threshold, SMALL_SHARE * (base.totals.layer_sum_ms or 0))
            after_ms, limit_ms = before_ms + change.delta_ms, (before_ms + allowed_ms) * layers.machine
            if not layers.is_evidence(change):
                limit_ms = max(limit_ms, after_ms)
            groups.append(_GroupTimes(change, before_ms, after_ms, limit_ms))
    if not groups:
        return skipped(rule, "needs a profile of each run")
    over = [group for group in groups if group.after_ms > group.limit_ms]
    if over:
        shown = max(over, key=lambda group: group.after_ms - group.limit_ms)
    else:  # as a share of the limit, since in milliseconds a layer that takes no time is always near
        shown = max(groups, key=lambda group: group.after_ms / (group.limit_ms or 1))
    note = names_in_note(shown.change)
    if len(over) > 1:
        note += f" and {len(over) - 1} more"
    return against(rule, shown.before_ms, shown.after_ms, shown.limit_ms, note)


def names_in_note(change: Change) -> str:
    """Where a fusion was lost, the time is the sum of several layers'."""
    names = [name[:_LONGEST_NAME] for name in change.head[:_MOST_NAMED]]
    if len(change.head) > _MOST_NAMED:
        names.append("…")
    return f"{', '.join(names)} together" if len(names) > 1 else names[0]


def change_over_limit(result: Result) -> Change | None:
    """The one that the rule's note names. That holds only the start of a name, so the time settles it."""
    check = next((check for check in result.checks if check.rule == "layer_latency"), None)
    if not (check and check.note and check.head is not None and check.base is not None):
        return None
    note, delta_ms = check.note, check.head - check.base
    named = [change for change in result.changes if change.head and note.startswith(names_in_note(change))]
    return min(named, key=lambda change: abs((change.delta_ms or 0) - delta_ms), default=None)
