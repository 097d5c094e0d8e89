"""The points that a rule on outputs may fail, as far as their totals tell. A verdict takes longer."""

from perfwatch.gate.series.replay import Judged, Replay


def suspects(replay: Replay) -> list[int]:
    """Their positions, the newest first."""
    rules = [replay.policy.rules[name] for name in ("accuracy", "outputs")]
    least = min(rule.threshold for rule in rules)
    return [at for at, judged in enumerate(replay.judged) if _is_suspect(judged, least)][::-1]


def _is_suspect(judged: Judged, tolerance: float) -> bool:
    head = judged.point.run.totals
    if head.non_finite or max(head.reference_error or 0, head.baseline_error or 0) > tolerance:
        return True
    return any(
        head.score != base.score or (head.baseline_error is None and head.output_rms != base.output_rms)
        for base in (case.base.run.totals for case in judged.cases)
    )
