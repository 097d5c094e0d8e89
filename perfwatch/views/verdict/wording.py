"""The words for a commit, a check, a cause and an acceptance. `outline` puts them together."""

from collections.abc import Iterable, Sequence
from math import fsum
from typing import NamedTuple

from perfwatch.backends import backend_named
from perfwatch.engine.outputs import listed
from perfwatch.gate.explain.ranking import (
    NEGLIGIBLE_MS,
    CauseGroup,
    is_worth_a_remedy,
    shown_causes,
    total_ms,
)
from perfwatch.gate.verdict import Cause, Change, Check, InnerEngine, Regression, Result
from perfwatch.metrics import METRICS, RULES
from perfwatch.runs.label import Label
from perfwatch.settings.accepted import Acceptance, Allowance
from perfwatch.views.text import UNKNOWN, milliseconds, percent_change, units

_CAUSE_LABELS: dict[Cause | None, str] = {
    "fusion_lost": "fusion lost",
    "fusion_gained": "fusion gained",
    "reformat_added": "reformat added",
    "reformat_removed": "reformat removed",
    "precision": "precision changed",
    "tensor_cores_lost": "Tensor Cores lost",
    "tactic": "tactic changed",
    "more_work": "more work",
    "less_work": "less work",
    "layer_added": "layer added",
    "layer_removed": "layer removed",
    "same_kernel": "same kernel",
    "stage": "stage",
    None: "cause unknown",
}
OTHER_LAYERS = "the other layers"
_COMMIT_DIGITS = 8
_MOST_PARTS = 3
_COUNTED = {"reformat_count": "reformats", "params": "parameters", "flops": "FLOPs"}


class CheckWords(NamedTuple):
    """`latency`, `0.5458`, `0.8826 ms`, `+61.7%`, `0.5731 ms (+5.0%)`."""

    rule: str
    base: str
    head: str
    change: str
    limit: str


class CauseWords(NamedTuple):
    """One line of the explanation."""

    label: str  # `fusion lost`, `reformat added (7)`, or a root cause's headline
    is_headline: bool
    changes: tuple[Change, ...]
    detail: str | None
    advice: str | None
    delta_ms: float | None

    @property
    def layers(self) -> list[str]:
        """One name for each change."""
        return [layer_name(change) for change in self.changes]


def short_commit(commit: str) -> str:
    return commit[:_COMMIT_DIGITS]


def series_label(result: Result, among: Iterable[Result] = ()) -> Label:
    return result.label.among(other.label for other in among)


def series_title(result: Result, among: Iterable[Result] = ()) -> str:
    return str(series_label(result, among))


def commit_range(result: Result) -> str | None:
    """`1a2b3c4d → 5e6f7a8b`. None for two exports, which have no commits."""
    commits = [short_commit(side.commit) for side in (result.base, result.head) if side and side.commit]
    return " → ".join(commits) or None


def check_words(check: Check) -> CheckWords:
    unit = check.unit
    most = check.limit // 1 if check.limit and unit == "count" else check.limit  # 5.6 allows 5, not 6
    limit, change = units.with_symbol(most, unit), units.change(check.base, check.head, unit)
    if check.base and most is not None and most != check.base:
        limit += f" ({units.change(check.base, most, unit)})"
    if check.rule == "reformat_count" and check.base is not None and check.head is not None:
        change = f"{check.head - check.base:+,.0f}"
    if check.accepted:
        change = "accepted" if change == UNKNOWN else f"{change}, accepted"
    return CheckWords(
        check.rule, units.figure(check.base, unit), units.with_symbol(check.head, unit), change, limit
    )


def describe_check(check: Check, with_limit: bool = True) -> str:
    """`0.5458 → 0.8826 ms (+61.7%), limit 0.5731 ms (+5.0%)`. Empty if it has no limit."""
    words = check_words(check)
    if check.limit is None:
        return ""
    text = words.head if check.base is None else f"{words.base} → {words.head}"
    text += "" if words.change == UNKNOWN else f" ({words.change})"
    return f"{text}, limit {words.limit}" if with_limit else text


def is_idle(check: Check) -> bool:
    """Skipped for want of data that many runs lack, which is not worth a line."""
    is_optional = check.rule in RULES and RULES[check.rule].is_optional
    return check.status == "skipped" and (is_optional or check.rule == "drift")


def cause_label(cause: Cause | None, backend: str | None) -> str:
    return (
        "kernel changed"
        if cause == "tactic" and not backend_named(backend).has_tactics
        else _CAUSE_LABELS[cause]
    )


def layer_name(change: Change) -> str:
    """The one layer that a fusion was or became; else the head's, or the removed layer's."""
    return (change.base if change.cause == "fusion_lost" else change.head or change.base)[0]


def causes_of(result: Result, limit: int) -> list[CauseWords]:
    return [_cause_words(group, result) for group in shown_causes(result, limit)]


def _cause_words(group: CauseGroup, result: Result) -> CauseWords:
    first, blocks, backend = group.changes[0], group.blocks, result.backend_name
    extent = f"in each of {blocks:,} blocks" if blocks else None
    detail = f"e.g. {first.detail}" if first.detail and len(group.changes) > 1 else first.detail
    if group.root_cause:
        label = ", ".join(filter(None, (group.root_cause[0].upper() + group.root_cause[1:], extent)))
        parts = [part for part in group.parts if part.delta_ms is None or abs(part.delta_ms) >= NEGLIGIBLE_MS]
        if len(parts) > 1:
            # The reformats are always counted, since they have rules of their own.
            reformats = [part for part in parts[_MOST_PARTS:] if part.cause == "reformat_added"]
            named = parts[:_MOST_PARTS] + reformats[:1]
            detail = "; ".join(_part(part, backend) for part in named)
            if len(parts) > len(named):
                detail += "; …"
    else:
        label = _counted(group, backend)
        inside = _engine_words(first.engine) if first.engine else None
        detail = "; ".join(filter(None, (first.origin or extent, detail, inside))) or None
    advice = group.advice if is_worth_a_remedy(result, group) else None
    return CauseWords(label, bool(group.root_cause), group.changes, detail, advice, group.delta_ms)


def _engine_words(engine: InnerEngine) -> str:
    """What a stage's engine did, by its own result."""
    change = f"{milliseconds(engine.delta_ms, signed=True)} ms"
    if not engine.explains:
        return f"the time is around the engine: {engine.model} alone changed by {change}"
    causes = []
    for inner in engine.causes:
        label = inner.root_cause or counted_cause(inner.cause, len(inner.layers), engine.backend)
        causes.append(f"{label}, since {inner.origin}" if inner.origin else f"{label} at {inner.layers[0]}")
    return ": ".join(filter(None, (f"{engine.model} alone changed by {change}", "; ".join(causes))))


def counted_cause(cause: Cause | None, changes: int, backend: str | None) -> str:
    label = cause_label(cause, backend)
    return f"{label} ({changes:,})" if changes > 1 else label


def _counted(group: CauseGroup, backend: str | None) -> str:
    return counted_cause(group.cause, len(group.changes), backend)


def _part(part: CauseGroup, backend: str | None) -> str:
    """`attention: fusion lost (12) +3.9124`."""
    operator = part.changes[0].operator
    cost = "" if part.delta_ms is None else f" {milliseconds(part.delta_ms, signed=True)}"
    counted = _counted(part, backend) + cost
    return f"{operator}: {counted}" if operator else counted


def rest_ms(changes: Sequence[Change], shown: Sequence[CauseWords]) -> float | None:
    """What the changes outside `shown` add up to. None if that is nothing, or there are no timings."""
    total = total_ms(changes)
    if total is None:
        return None
    rest = total - fsum(group.delta_ms or 0 for group in shown)
    return rest if abs(rest) >= NEGLIGIBLE_MS else None


def describe_regression(regression: Regression) -> str:
    """`1a2b3c4d: 0.5458 → 0.8826 ms (+61.7%)`."""
    before, after = regression.before_ms, regression.after_ms
    return (
        f"{short_commit(regression.commit)}: {milliseconds(before)} → {milliseconds(after)} ms "
        f"({percent_change(before, after)})"
    )


def label_of(entry: Acceptance) -> Label:
    return Label(entry.model, entry.gpu, entry.backend, entry.shapes)


def describe_allowance(rule: str, allowed: Allowance) -> str:
    """`latency from 0.5458 ms up to 0.9267 ms`."""
    measure = METRICS.get(allowed.measure or "")
    unit = measure.unit if measure else RULES[rule].unit
    base, ceiling = units.with_symbol(allowed.base, unit), units.with_symbol(allowed.ceiling, unit)
    counted = f" {_COUNTED[rule]}" if rule in _COUNTED else ""
    name = f"{rule} ({measure.title})" if measure else rule
    if allowed.outputs:
        name = f"{rule} ({listed(list(allowed.outputs))})"
    return f"{name} from {base} {'down' if allowed.ceiling < allowed.base else 'up'} to {ceiling}{counted}"
