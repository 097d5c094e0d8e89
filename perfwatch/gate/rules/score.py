"""The `score` rule: the team's own figure stays near its best, so that small losses add up."""

from collections.abc import Iterable
from statistics import median

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.outputs import Score
from perfwatch.gate.rules.case import Case, Layers, MissingData, against, skipped
from perfwatch.gate.rules.output_evidence import was_retrained
from perfwatch.gate.verdict import Check
from perfwatch.metrics import Rule
from perfwatch.runs.stored import RunSummary

_RANGES, _RANGES_IF_UNCHANGED = 2, 5  # of the scores that one engine got


def check_score(rule: Rule, case: Case, layers: Layers) -> Check:
    base, head = layers.base.measurement.score, layers.head.measurement.score
    if head is None and base is not None and base.value is not None:
        raise MissingData(
            "The baseline has a score, but the new run has none. "
            "If `evaluate` was removed on purpose, lower `score` to `warn` for this commit."
        )
    if head is None or head.value is None:
        return skipped(rule, "`evaluate` gave no number" if head else "the baseline has no score")
    best = _best(rule, (point.run for point in case.earlier), head.lower_is_better)
    if best is None:
        return skipped(rule, "the baseline has no score")
    notes = [] if base and base.value == best else ["against the best earlier score"]
    if base and base.data_hash and base.data_hash != head.data_hash:
        notes.append("the data that `evaluate` reads changed")
        rule = rule.at_level("warn") if case.is_unchanged else rule
    elif case.is_unchanged:
        notes.append("the engine is unchanged, so a loss comes from `evaluate`")
    return _with_noise(against_score(rule, best, head, "; ".join(notes)), rule, head, case.is_unchanged)


def check_score_of_successor(rule: Rule, base: Engine, head: Engine) -> Check | None:
    """For a series that takes over from another, as after a rename or at a smaller input."""
    old, new = base.measurement.score, head.measurement.score
    if (
        not (old and new)
        or old.value is None
        or new.value is None
        or old.lower_is_better != new.lower_is_better
    ):
        return None
    # With other weights and other data, it may be another model altogether.
    is_comparable = was_retrained(base.measurement, head.measurement) is False or bool(
        old.data_hash and old.data_hash == new.data_hash
    )
    rule = rule if is_comparable else rule.at_level("warn")
    check = against_score(rule, old.value, new, "against the series that it replaces")
    return _with_noise(check, rule, new, False)


def looks_worse(rule: Rule, earlier: Iterable[RunSummary], head: Score | None) -> bool:
    """So that `evaluate` should run again."""
    if head is None or head.value is None or rule.level == "off":
        return False
    best = _best(rule, earlier, head.lower_is_better)
    return best is not None and against_score(rule, best, head).fails_or_warns


def _with_noise(check: Check, rule: Rule, head: Score, is_unchanged: bool) -> Check:
    """The best earlier score was the luckiest of many, so it takes a loss of several ranges to fail."""
    scores = [head.value or 0, *head.repeats]
    if not (check.fails_or_warns and (spread := max(scores) - min(scores))):
        return check
    best, sign = check.base or 0, -1 if check.higher_is_better else 1
    room = max(abs(best) * rule.threshold, spread * (_RANGES_IF_UNCHANGED if is_unchanged else _RANGES))
    noise = f"{len(scores)} runs of `evaluate` gave {min(scores):g} to {max(scores):g}"
    note = "; ".join(filter(None, (check.note, noise)))
    check = replace(check, head=median(scores), limit=best + sign * room, note=note)
    return check if check.is_over else replace(check, status="warn", note=f"{note}, so this may be its noise")


def against_score(rule: Rule, best: float, head: Score, note: str | None = None) -> Check:
    limit = _limit(rule, best, head.lower_is_better)
    return against(rule, best, head.value or 0, limit, note, higher_is_better=not head.lower_is_better)


def _limit(rule: Rule, best: float, lower_is_better: bool) -> float:
    room = abs(best) * rule.threshold
    return best + room if lower_is_better else best - room


def _best(rule: Rule, earlier: Iterable[RunSummary], lower_is_better: bool) -> float | None:
    """Since the last loss that failed or was accepted, so that each fails once."""
    best, sign = None, -1 if lower_is_better else 1
    for score in (run.totals.score for run in earlier):
        if score is None:
            continue
        if best is None or not sign * _limit(rule, best, lower_is_better) <= sign * score <= sign * best:
            best = score
    return best
