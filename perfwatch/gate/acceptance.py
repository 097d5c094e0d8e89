"""What an accepted slowdown covers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

from msgspec.structs import replace

from perfwatch.engine.run import Commit, Series
from perfwatch.gate.points import Point
from perfwatch.gate.policy import Policy
from perfwatch.gate.verdict import Check
from perfwatch.settings.accepted import AcceptableRule, Acceptance, Allowance

PAIRED = "paired_ms"
_LAYER_SUM = "layer_sum_ms"


def for_series(
    entries: Iterable[Acceptance], series: Series, current: Callable[[Series], Series]
) -> list[Acceptance]:
    """The entries about a series. `current` applies aliases to their names."""
    return [
        entry
        for entry in entries
        if current(
            Series(entry.model, entry.gpu, entry.backend or series.backend, entry.shapes or series.shapes)
        )
        == series
    ]


def allowances(checks: Iterable[Check], policy: Policy) -> dict[AcceptableRule, Allowance]:
    """Ceilings for the checks that object, with the room that the next run needs to pass as well."""
    allowed = {}
    for check in checks:
        if check.status in ("fail", "warn") and check.rule in policy.rules:
            if check.base is None or check.head is None:
                continue
            room = (
                1.0
                if check.unit == "count"
                else 1 + policy.rules["latency" if check.rule == "drift" else check.rule].threshold
            )
            if check.rule == "latency" and check.limit:
                room = max(room, check.limit / check.base)
            allowed[cast(AcceptableRule, check.rule)] = Allowance(
                base=_tidy(check.base, check),
                ceiling=_tidy(check.head * room, check),
                measure=_LAYER_SUM if check.measure == _LAYER_SUM else None,
            )
    return allowed


def _tidy(value: float, check: Check) -> float:
    return round(value) if check.unit == "count" else float(f"{value * (1 + 5e-6):.6g}")


def _allowance(entry: Acceptance, rule: str, measure: str | None) -> Allowance | None:
    allowed = cast(Mapping[str, Allowance], entry.rules).get(rule)
    return allowed if allowed and (allowed.measure == _LAYER_SUM) == (measure == _LAYER_SUM) else None


def apply(check: Check, entries: Iterable[Acceptance]) -> Check:
    """Raise an objecting check's limit to the highest ceiling that the entries give it."""
    if check.status not in ("fail", "warn") or check.base is None or check.head is None:
        return check
    ceilings = [
        # Times taken in turns only mean something as a ratio.
        (
            allowed.ceiling * (check.base / allowed.base if check.measure == PAIRED and allowed.base else 1),
            entry,
        )
        for entry in entries
        if (allowed := _allowance(entry, check.rule, check.measure))
    ]
    if not ceilings:
        return check
    ceiling, entry = max(ceilings, key=lambda found: found[0])
    if check.head <= ceiling:
        return replace(
            check,
            status="pass",
            limit=ceiling,
            note=f"accepted{f' by {entry.by}' if entry.by else ''}: {entry.reason}",
        )
    if ceiling > (check.limit or 0):
        return replace(check, limit=ceiling, note=f"above the ceiling that was accepted for: {entry.reason}")
    return check


def is_for_baseline(entry: Acceptance, base: Point, threshold: float) -> bool:
    """For when the baseline's files cannot be read: whether it still stands where the entry started."""
    totals = {"latency": "latency_ms", "reformat_count": "reformat_count", "reformat_time": "reformat_ms"}
    for rule, total in totals.items():
        if allowed := cast(Mapping[str, Allowance], entry.rules).get(rule):
            value = base.value(allowed.measure or total)
            return value is not None and abs(value - allowed.base) <= allowed.base * threshold
    return False


def covers_step(
    entry: Acceptance, commit: Commit, before_ms: float, after_ms: float, total: str, factor: float
) -> bool:
    """Whether a step that landed is the one that the entry is about."""
    allowed = _allowance(entry, "latency", total)
    if not allowed or not allowed.base or after_ms / before_ms > allowed.ceiling / allowed.base * factor:
        return False
    if entry.commit == commit.sha:
        return True
    return _is_from(entry, commit) and after_ms <= allowed.ceiling and before_ms * factor >= allowed.base


def last_accepted_position(entries: Iterable[Acceptance], points: Sequence[Point]) -> int:
    """Where the level last was what somebody agreed to."""
    about_latency = [entry for entry in entries if "latency" in entry.rules or "drift" in entry.rules]
    return max((_position(entry, points) for entry in about_latency), default=0)


def _position(entry: Acceptance, points: Sequence[Point]) -> int:
    exact = (at for at, point in enumerate(points) if point.sha == entry.commit)
    later = (
        at
        for at, point in enumerate(points)
        if entry.committed_at and point.commit and _is_from(entry, point.commit)
    )
    return next(exact, next(later, 0))


def _is_from(entry: Acceptance, commit: Commit) -> bool:
    return not (entry.committed_at and commit.committed_at) or commit.committed_at >= entry.committed_at
