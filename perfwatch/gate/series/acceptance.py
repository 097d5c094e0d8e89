"""What an accepted slowdown covers."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from perfwatch.engine.outputs import Outputs
from perfwatch.gate.policy import Policy
from perfwatch.gate.rules.case import Case
from perfwatch.gate.rules.latency import MOST_NOISE, PAIRED
from perfwatch.gate.rules.output_evidence import describe_worst
from perfwatch.gate.series.points import Point
from perfwatch.gate.verdict import Check, OutputFinding
from perfwatch.metrics import DIFFERENCE_UNITS, RULES, WHOLE_UNITS, Unit
from perfwatch.settings.accepted import Acceptance, Allowance

# A rule may fall back on these. An entry in its own measure does not hold for them.
_OTHER_MEASURES = ("layer_sum_ms", "non_finite", "partitions")


def allowance_for(
    check: Check, policy: Policy, entries: Iterable[Acceptance] = (), outputs: Outputs | None = None
) -> Allowance:
    """The ceiling leaves the rule's threshold or noise, so that the next measurement passes as well.

    It starts where the `entries` that came with the same change end, since they will add up with it.
    """
    threshold = policy.rules["latency" if check.rule in ("drift", "series") else check.rule].threshold
    room = 1.0 if check.unit == "count" else 1 + threshold
    if check.rule == "latency" and check.base and check.limit:
        room = check.limit / check.base
    if check.measure == PAIRED:
        room = min(room, 1 + MOST_NOISE * threshold)

    def tidy(value: float) -> float:
        return round(value) if check.unit in WHOLE_UNITS else float(f"{value:.6g}")

    margin = check.limit or 0
    if each := {found.name: tidy(found.error + margin) for found in check.outputs if found.error > margin}:
        rms = {_with_inputs(found): found.rms for found in check.outputs if found.rms and found.name in each}
        tensors = outputs.cache_key if outputs else None
        return Allowance(base=0, ceiling=max(each.values()), outputs=each, rms=rms, tensors=tensors)
    base, head = check.base or 0, check.head or 0
    ceiling = head + (check.limit or 0) - base if check.unit in DIFFERENCE_UNITS else head * room
    start = _ceiling(check, _about(check, entries))
    return Allowance(base=tidy(start), ceiling=tidy(ceiling), measure=_other_measure(check.measure))


def _with_inputs(found: OutputFinding) -> str:
    return f"{found.name} {found.inputs}"


def _other_measure(measure: str | None) -> str | None:
    return measure if measure in _OTHER_MEASURES else None


def _about(check: Check, entries: Iterable[Acceptance]) -> list[Acceptance]:
    """Each once, though a merge may have doubled it."""
    found: list[Acceptance] = []
    for entry in entries:
        allowed = entry.rules.get(check.rule)
        if (
            allowed
            and _other_measure(allowed.measure) == _other_measure(check.measure)
            and entry not in found
        ):
            found.append(entry)
    return found


def _ceiling(check: Check, entries: Iterable[Acceptance]) -> float:
    """Entries that arrive together each raise it from where the one before left it."""
    ceiling = check.base or 0
    for entry in entries:
        ceiling = _raised(ceiling, entry.rules[check.rule], check.unit)
    return ceiling


def _raised(base: float, allowed: Allowance, unit: Unit) -> float:
    """By a ratio, so that it fits another day, another shape and a pair's times."""
    as_ratio = base * allowed.ceiling / allowed.base if allowed.base else math.inf
    as_sum = base + allowed.ceiling - allowed.base
    if unit in DIFFERENCE_UNITS:
        return as_sum + math.copysign(1e-5 * allowed.ceiling, allowed.ceiling - allowed.base)
    if unit == "count":
        return min(as_ratio, as_sum)
    return (as_ratio if allowed.base else as_sum) * (1 + 1e-5)  # an entry has six digits


def allowed_growth(entries: Iterable[Acceptance]) -> float:
    """Of the latency, as a share."""
    check = Check(rule="latency", status="fail", base=1)
    return _ceiling(check, _about(check, entries)) - 1


def apply_in(case: Case, check: Check) -> Check:
    """A ceiling leaves room for the threshold. Where a pair's error is larger, it needs room for that."""
    noise = case.paired.ratio.noise_factor if case.paired and check.measure == PAIRED else 1
    threshold = case.latency_rule.threshold
    return apply(check, case.accepted, max(min(noise, 1 + MOST_NOISE * threshold) / (1 + threshold), 1))


def apply(check: Check, entries: Iterable[Acceptance], widening: float = 1) -> Check:
    """Raise an objecting check's limit to the ceiling that the entries give it."""
    if check.rule == "accuracy":  # whose entries stand, so its rule reads them itself
        return check
    if not (check.fails_or_warns and (about := _about(check, entries))):
        return check
    if uncovered := _first_uncovered(check, about):
        note = describe_worst([uncovered], check.limit or 0, "from the baseline")
        beyond = "beyond what was accepted for it"
        if uncovered.from_accepted:
            beyond = f"and {uncovered.from_accepted:.1%} from what was accepted"
        return replace(check, head=uncovered.error, note=f"{note}; {beyond}")
    ceiling, loosest = _ceiling(check, about) * widening, min if check.higher_is_better else max
    limit = loosest(ceiling, check.limit or 0)
    if not replace(check, limit=ceiling).is_over:
        note = "; ".join(
            f"accepted{f' by {entry.by}' if entry.by else ''}: {entry.reason}" for entry in about
        )
        return replace(check, status="pass", limit=limit, note=note, accepted=True)
    if limit == ceiling:
        reasons = "; ".join(entry.reason for entry in about)
        return replace(check, limit=limit, note=f"beyond the ceiling that was accepted for: {reasons}")
    return check


def _first_uncovered(check: Check, entries: Sequence[Acceptance]) -> OutputFinding | None:
    """An entry covers the outputs that it names, so that no other hides behind them."""
    allowances, tolerance = [entry.rules[check.rule] for entry in entries], check.limit or 0
    for found in (found for found in check.outputs if found.error > tolerance):
        ceiling = sum(allowed.ceiling_of(found.name) for allowed in allowances)
        if found.error > ceiling or _moved_since(found, allowances) > tolerance:
            return found
    return None


def _moved_since(found: OutputFinding, allowances: Iterable[Allowance]) -> float:
    if found.from_accepted is not None:
        return found.from_accepted
    accepted = filter(None, (allowed.rms.get(_with_inputs(found)) for allowed in allowances))
    return min((abs((found.rms or 0) / rms - 1) for rms in accepted), default=0)


def explain_used(checks: Iterable[Check], used: Sequence[Acceptance]) -> list[str]:
    """A note where an entry seems to be about a failure, but came with an earlier change."""
    reasons = [
        entry.reason
        for check in checks
        for entry in used
        if check.status == "fail"
        and (allowed := entry.rules.get(check.rule))
        and 0 < ((check.head or 0) - allowed.base) / (allowed.ceiling - allowed.base or -1) <= 1
    ]
    return [
        f"An acceptance covers only the change that added it, so this one is already used: {why}"
        for why in reasons[-1:]
    ]


def not_among(entries: Iterable[Acceptance], landed: Iterable[Acceptance]) -> list[Acceptance]:
    """The entries that are new. Rewording one that has landed does not renew it."""
    new, reworded = list(entries), []
    for old in landed:
        if old in new:
            new.remove(old)
        else:
            reworded.append(old)
    for old in reworded:
        same = (entry for entry in new if (entry.rules, entry.commit) == (old.rules, old.commit))
        if found := next(same, None):
            new.remove(found)
    return new


def describes(entry: Acceptance, base: Point, head: Point, threshold: float) -> bool:
    """For when git cannot tell which change an entry came with: this one rose from where the entry starts."""
    for name, rule in RULES.items():
        if rule.total and (allowed := entry.rules.get(name)):
            before, after = (side.value(allowed.measure or rule.total) or 0 for side in (base, head))
            room, sign = abs(allowed.base) * threshold, -1 if allowed.ceiling < allowed.base else 1
            step = 0 if rule.unit in DIFFERENCE_UNITS else room
            return (
                abs(before - allowed.base) <= room
                and sign * after > min(sign * before, sign * allowed.base) + step
            )
    return False
