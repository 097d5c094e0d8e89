"""The rule on the mean time. The median does not see a stall in every fourth inference."""

from perfwatch.gate.rules.case import Case, Layers, against, skipped
from perfwatch.gate.rules.latency import quickening
from perfwatch.gate.verdict import Check
from perfwatch.metrics import Rule


def check_stalls(rule: Rule, case: Case, layers: Layers) -> Check:
    """The mean over the median. Other work on the machine lifts that too, so only a pair can fail it."""
    base, head = (engine.measurement.timing for engine in (layers.base, layers.head))
    before, after = base and base.mean_ratio, head and head.mean_ratio
    if not (before and after):
        return skipped(rule, "needs the mean time of both runs")
    allowed = (1 + rule.threshold) / quickening(case)
    note = "the mean over the median: some inferences take far longer than the rest"
    if paired := case.paired_total("mean_ratio"):
        is_in_both = after > before * allowed
        before, after = paired
        rule = rule if is_in_both else rule._replace(level="warn")
    else:
        rule = rule.leniently
    return against(rule, before, after, before * allowed, note if after > before * allowed else None)
