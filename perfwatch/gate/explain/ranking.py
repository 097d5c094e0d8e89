"""Which causes a result shows, and in what order. A reviewer reads the first."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from math import fsum
from typing import NamedTuple

from perfwatch.backends import backend_named
from perfwatch.gate.verdict import Cause, Change, Check, Result
from perfwatch.metrics import rules_of

NEGLIGIBLE_MS = 0.00005  # prints as zero
_NEGLIGIBLE_SHARE = 0.02  # of all the slowdowns, or of all the gains
_WORTH_A_REMEDY = 0.02  # of the layers' time
_NOT_OF_LAYERS = rules_of("outputs", "other")  # slower layers explain none of these
_REFORMAT_RULES = rules_of("reformats")
# Timing noise and a rebuild move many layers both ways, and only what is left of that is a cause.
_TWO_WAY = ("same_kernel", "tactic", None)
_IN_BLOCKS_SHARE = 0.75


class CauseGroup(NamedTuple):
    """Changes with one root cause, or with one cause and one remedy. The largest is first."""

    changes: tuple[Change, ...]
    root_cause: str | None = None

    @property
    def cause(self) -> Cause | None:
        return self.changes[0].cause

    @property
    def delta_ms(self) -> float | None:
        return total_ms(self.changes)

    @property
    def advice(self) -> str | None:
        """None for a gain."""
        if (self.delta_ms or 0) < 0:
            return None
        return next((change.advice for change in self.changes if change.advice), None)

    @property
    def blocks(self) -> int | None:
        """In how many blocks of the model it recurs. A root cause does so if its main part does."""
        parts = self.parts[:1] if self.root_cause else self.parts
        counts = {repeats([change.block for change in part.changes]) for part in parts}
        return counts.pop() if len(counts) == 1 else None

    @property
    def parts(self) -> list["CauseGroup"]:
        """By cause and operator, those that matter most first."""
        alike: dict[Hashable, list[Change]] = {}
        for change in self.changes:
            alike.setdefault((change.cause, (change.operator or "").casefold()), []).append(change)
        sign = -1 if (self.delta_ms or 0) < 0 else 1
        parts = [CauseGroup(tuple(members)) for members in alike.values()]
        return sorted(parts, key=lambda part: -sign * (part.delta_ms or 0))


def shown_causes(result: Result, limit: int) -> list[CauseGroup]:
    """Why it is faster, unless more than the reformats fail; else why it failed or warned; else nothing.

    A cause is the same group at any limit, so that every view gives it the same figure.
    """
    failed, warned = (
        {check.rule for check in result.checks if check.status == status} - _NOT_OF_LAYERS
        for status in ("fail", "warn")
    )
    raised, gains = failed | warned, is_gain(result) and failed <= _REFORMAT_RULES
    if not (raised or gains):
        return []
    added = tuple(change for change in result.changes if change.cause == "reformat_added")
    if not added or _REFORMAT_RULES.isdisjoint(raised):
        return top_causes(result.changes, gains)[:limit]
    # A rule on reformats must be answered with reformats, however small beside the rest.
    if gains:
        ranked = top_causes([change for change in result.changes if change.cause != "reformat_added"], gains)
        answer = CauseGroup(added)
        if failed:
            return [*ranked[:1], answer, *ranked[1:]][:limit] if limit > 1 else [answer]
    else:
        ranked = top_causes(result.changes)
        holders = (
            group for group in ranked if "reformat_added" in (change.cause for change in group.changes)
        )
        answer = next(holders, CauseGroup(added))
    if not gains and raised <= _REFORMAT_RULES:
        return [answer, *(group for group in ranked if group is not answer)][:limit]
    if any(group is answer for group in ranked[:limit]):
        return ranked[:limit]
    return [*ranked[: max(limit - 1, 1)], answer][:limit]


def is_worth_a_remedy(result: Result, group: CauseGroup) -> bool:
    """On a pass, nobody acts on a cause that costs next to nothing."""
    layer_sum_ms = result.base.totals.layer_sum_ms if result.base else None
    if result.verdict != "pass" or group.delta_ms is None or not layer_sum_ms:
        return True
    return group.delta_ms >= _WORTH_A_REMEDY * layer_sum_ms


def is_only_tactics(result: Result) -> bool:
    """The builder chose other kernels for the same work, as it may in any build."""
    causes = {change.cause for group in shown_causes(result, len(result.changes)) for change in group.changes}
    return backend_named(result.backend_name).has_tactics and causes - {"same_kernel"} == {"tactic"}


def top_causes(changes: Sequence[Change], gains: bool = False) -> list[CauseGroup]:
    """The slowdowns (or gains): changed layers before unchanged ones, and the largest first.

    Without timings, the most telling changes.
    """
    if all(change.delta_ms is None for change in changes):
        return _grouped([change for change in changes if change.cause not in (None, "same_kernel")], 0)
    sign = -1 if gains else 1
    groups = _grouped(changes[::sign], sign)
    sizes = [(group, size) for group in groups if (size := sign * (group.delta_ms or 0)) >= NEGLIGIBLE_MS]
    whole = fsum(size for _, size in sizes)
    # However much the unchanged layers wander, they must not hide a change in the model.
    of_changed = fsum(size for group, size in sizes if not _is_unchanged(group))
    kept = [
        (group, size)
        for group, size in sizes
        if size >= _NEGLIGIBLE_SHARE * (whole if group.cause in _TWO_WAY else of_changed)
    ]
    return [group for group, _ in sorted(kept, key=lambda pair: (_is_unchanged(pair[0]), -pair[1]))]


def _is_unchanged(group: CauseGroup) -> bool:
    return group.cause == "same_kernel" and not group.root_cause


def _grouped(changes: Sequence[Change], sign: int) -> list[CauseGroup]:
    """Case is ignored, since an exporter may call one node `Relu` and the next `relu`."""
    alike: dict[Hashable, list[Change]] = {}
    netted: dict[Cause | None, list[Change]] = {}
    for change in changes:
        if change.root_cause:
            alike.setdefault(change.root_cause.casefold(), []).append(change)
        elif not sign or sign * (change.delta_ms or 0) > 0:
            stage = change.head + change.base if change.cause == "stage" else None  # each is its own cause
            members = alike.setdefault((change.cause, (change.advice or "").casefold(), stage), [])
            members.append(change)
            if change.cause in _TWO_WAY:
                netted.setdefault(change.cause, members)
        elif change.delta_ms and change.cause in netted:
            netted[change.cause].append(change)
    return [CauseGroup(tuple(members), members[0].root_cause) for members in alike.values()]


def repeats(blocks: Sequence[str | None]) -> int | None:
    """The number of blocks, where something recurs equally often in each of several."""
    counts = Counter(filter(None, blocks))
    is_even = len(set(counts.values())) == 1 and counts.total() >= _IN_BLOCKS_SHARE * len(blocks)
    return len(counts) if is_even and len(counts) > 1 else None


def latency_check(result: Result) -> Check | None:
    return next((check for check in result.checks if check.rule == "latency"), None)


def is_gain(result: Result) -> bool:
    """Faster by more than the latency rule would let it be slower, and so by more than noise."""
    check = latency_check(result)
    if check is None or check.status != "pass" or not (check.base and check.head and check.limit):
        return False
    return check.base / check.head > max(check.limit / check.base, 1)


def total_ms(changes: Iterable[Change]) -> float | None:
    deltas = [change.delta_ms for change in changes if change.delta_ms is not None]
    return fsum(deltas) if deltas else None
