"""The `score` rule: the team's own figure stays near its best, so that small losses add up."""

from collections.abc import Iterable

from perfwatch.engine.outputs import Score
from perfwatch.gate.rules.case import Case, Layers, MissingData, against, skipped
from perfwatch.gate.verdict import Check
from perfwatch.metrics import Rule


def check_score(rule: Rule, case: Case, layers: Layers) -> Check:
    base, head = layers.base.measurement.score, layers.head.measurement.score
    if head is None and base is not None and base.value is not None:
        raise MissingData(
            "The baseline has a score, but the new run has none. "
            "If `evaluate` was removed on purpose, lower `score` to `warn` for this commit."
        )
    if head is None or head.value is None:
        return skipped(rule, "`evaluate` gave no number" if head else "the baseline has no score")
    scores = [point.run.totals.score for point in case.earlier]
    best = _best(rule, (score for score in scores if score is not None), head.lower_is_better)
    if best is None:
        return skipped(rule, "the baseline has no score")
    note = None if base and base.value == best else "against the best earlier score"
    return against_score(rule, best, head, note)


def against_score(rule: Rule, best: float, head: Score, note: str | None = None) -> Check:
    limit = _limit(rule, best, head.lower_is_better)
    return against(rule, best, head.value or 0, limit, note, higher_is_better=not head.lower_is_better)


def _limit(rule: Rule, best: float, lower_is_better: bool) -> float:
    room = abs(best) * rule.threshold
    return best + room if lower_is_better else best - room


def _best(rule: Rule, scores: Iterable[float], lower_is_better: bool) -> float | None:
    """Since the last loss that failed or was accepted, so that each fails once."""
    best, sign = None, -1 if lower_is_better else 1
    for score in scores:
        if best is None or not sign * _limit(rule, best, lower_is_better) <= sign * score <= sign * best:
            best = score
    return best
