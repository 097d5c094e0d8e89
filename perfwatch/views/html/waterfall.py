"""From the old latency to the new, a bar a cause."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import fsum
from typing import NamedTuple

from perfwatch.gate.explain.ranking import NEGLIGIBLE_MS, latency_check
from perfwatch.gate.rules.latency import PAIRED
from perfwatch.gate.verdict import Cause, Result
from perfwatch.views.verdict import wording

_SHARE_OF_AXIS = 0.2  # where the causes span less, an axis from zero would hide them


class Bar(NamedTuple):
    label: str
    ms: float
    tone: str  # total, slower, faster or rest
    start: float  # as shares of the axis
    end: float


class Waterfall(NamedTuple):
    bars: list[Bar]
    is_latency: bool  # else it joins the sums of the layers' times
    axis_start_ms: float
    hidden_gain_ms: float  # by which "outside the layers" exceeds the result's `unexplained_ms`


def waterfall(result: Result, causes: Sequence[wording.CauseWords]) -> Waterfall | None:
    """None unless both sides have layer times. The bars are `causes`, so a cause has one figure."""
    if not (result.base and result.head and any(change.delta_ms is not None for change in result.changes)):
        return None
    is_plain_pass = result.verdict == "pass" and not any(check.fails_or_warns for check in result.checks)
    if is_plain_pass and not causes and all(change.cause == "same_kernel" for change in result.changes):
        return None  # it would blow the machine's noise up to the width of the page
    base, head = result.base.totals, result.head.totals
    is_latency = base.latency_ms is not None and head.latency_ms is not None
    before, after = (side.latency_ms if is_latency else side.layer_sum_ms for side in (base, head))
    check = latency_check(result)
    if is_latency and check and check.measure in ("latency_ms", PAIRED) and not head.interval_ms:
        before, after = check.base, check.head
    if before is None or after is None:
        return None

    explained = _explained(result, causes) if causes else _by_cause(result)
    moves = [(label, ms, "slower" if ms > 0 else "faster") for label, ms in explained]
    layers_ms = fsum(ms for _, ms in explained)
    if is_latency and abs(outside_ms := after - before - layers_ms) >= NEGLIGIBLE_MS:
        moves.append(("outside the layers", outside_ms, "rest"))
    levels = list(accumulate((ms for _, ms, _ in moves), initial=before))
    low, high = min(*levels, after), max(*levels, after)
    origin = low - (high - low) / 2 if 0 < high - low < _SHARE_OF_AXIS * high else min(low, 0)

    def place(ms: float) -> float:
        return (ms - origin) / (high - origin or 1)

    zero = place(max(origin, 0))
    bars = [Bar("base", before, "total", zero, place(before))]
    for (label, ms, tone), ends in zip(moves, pairwise(levels), strict=True):
        bars.append(Bar(label, ms, tone, place(min(ends)), place(max(ends))))
    bars.append(Bar("head", after, "total", zero, place(after)))
    is_hidden = result.unexplained_ms and -layers_ms >= NEGLIGIBLE_MS
    return Waterfall(bars, is_latency, max(origin, 0), -layers_ms if is_hidden else 0)


def _explained(result: Result, causes: Sequence[wording.CauseWords]) -> list[tuple[str, float]]:
    moves = [(cause.label, cause.delta_ms) for cause in causes]
    moves.append((wording.OTHER_LAYERS, wording.rest_ms(result.changes, causes)))
    return [(label, ms) for label, ms in moves if ms is not None]


def _by_cause(result: Result) -> list[tuple[str, float]]:
    """For a verdict that needs no explanation. Slowdowns go first, to keep the running total above zero."""
    deltas: dict[Cause | None, list[float]] = defaultdict(list)
    for change in result.changes:
        if change.delta_ms:
            deltas[change.cause].append(change.delta_ms)
    moves = [
        (wording.counted_cause(cause, len(some), result.backend_name), fsum(some))
        for cause, some in deltas.items()
    ]
    return sorted((move for move in moves if abs(move[1]) >= NEGLIGIBLE_MS), key=lambda move: -move[1])
