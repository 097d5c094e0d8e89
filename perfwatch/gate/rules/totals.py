"""The rules on totals: a threshold on any total's growth, those that need more than that, and budgets."""

from perfwatch.backends import backend_named
from perfwatch.engine.precision_mix import bits, share_of
from perfwatch.gate.rules.case import DETAIL_FLAGS, TIMING_FLAGS, Case, Layers, MissingData, against, skipped
from perfwatch.gate.rules.latency import machine_factor, quickening
from perfwatch.gate.series.points import Point
from perfwatch.gate.verdict import Check
from perfwatch.metrics import METRICS, P99_INFERENCES, RISING_UNITS, SCALES, TIMED_UNITS, WHOLE_UNITS, Rule

_BUILD_JITTER_S = 2.0  # a cold disk cache doubles a build that is shorter
_START_JITTER_S = 0.5

_NOTABLY_WIDER = 1.5


def check_growth(rule: Rule, case: Case, layers: Layers, least: float = 0) -> Check:
    """Growth of `least` passes, whatever share that is."""
    total, note = str(rule.total), None
    before, after = case.base.value(total), case.head.value(total)
    if before is None:
        return skipped(rule, "unknown for the baseline")
    if after is None:
        raise MissingData(
            f"`{total}` is known for the baseline, but not for the new run. {_remedy(total, case.head)}"
        )
    if METRICS[total].coverage:
        base, head = layers.base, layers.head
        if (base.measurement.model_graph is None) != (head.measurement.model_graph is None):
            raise MissingData(
                f"The {total} of one run come from its ONNX model and the other's do not. "
                "Store both with `perfwatch ingest --onnx FILE`, or neither."
            )
        if base.totals.is_lower_bound(total) or head.totals.is_lower_bound(total):
            note = "lower bounds, since some layers' costs are unknown"
    noise = case.noise_factor(total) if rule.unit in TIMED_UNITS else 1
    allowed = max(abs(before) * max(rule.threshold, noise - 1), least)
    if rule.unit in ("ms", "s"):
        allowed = (before + allowed) * max(machine_factor(case), 1) - before
    if before and allowed > _NOTABLY_WIDER * max(abs(before) * rule.threshold, least):
        note = "the limit allows for the noise of earlier runs, and for the machine"
    # Stored values are of two different days. Where a pair has them too, both must show the growth.
    paired = case.paired_total(total)
    if paired and after > before + allowed and paired[1] <= paired[0] * (1 + rule.threshold):
        (before, after), note = paired, "timed alternately with the baseline"
        allowed = before * rule.threshold
    return against(
        rule, before, after, before + (int(allowed) if rule.unit in WHOLE_UNITS else allowed), note
    )


def check_budget(budget: Rule, head: Point) -> Check:
    """A budget's threshold is the highest value itself, or the lowest."""
    total = str(budget.total)
    if (value := head.value(total)) is None:
        raise MissingData(f"`{budget.name}` is set, but the run has no `{total}`. {_remedy(total, head)}")
    if total == "p99_ms" and (count := head.value("inferences") or 0) < P99_INFERENCES:
        has = f"has {count:,.0f}" if count else "does not say how many it has"
        raise MissingData(
            f"`{budget.name}` needs the times of {P99_INFERENCES} inferences, and the run {has}. Time more: "
            "with trtexec's --iterations, pytest's --benchmark-min-rounds, or a longer list in `latency_ms`."
        )
    return against(budget, None, value, budget.threshold, higher_is_better=budget.unit in RISING_UNITS)


def _remedy(total: str, head: Point) -> str:
    if backend_named(head.run.backend_name).is_program:
        if total == "throughput_qps":
            return "A program that times itself at a rate gives none. `max_p99_ms` shows whether it keeps up."
        return "This program does not give that figure, so take the setting out."
    if (METRICS[total].observed or "").startswith("build."):
        return "Add trtexec's logs of the build and the run. ONNX Runtime has no device memory."
    return TIMING_FLAGS if METRICS[total].unit in TIMED_UNITS else DETAIL_FLAGS


def check_engine_size(rule: Rule, case: Case, layers: Layers) -> Check:
    """The log of a loaded engine rounds down to whole MiB."""
    is_rounded = (case.base.value("engine_bytes") or 1) % SCALES["bytes"] == 0
    return check_growth(rule, case, layers, least=SCALES["bytes"] if is_rounded else 0)


def check_build_time(rule: Rule, case: Case, layers: Layers) -> Check:
    base, head = layers.base.measurement.build, layers.head.measurement.build
    if base.had_timing_cache is None or base.had_timing_cache != head.had_timing_cache:
        return skipped(rule, "needs two builds that both had, or both lacked, a timing cache")
    return check_growth(rule, case, layers, least=_BUILD_JITTER_S)


def check_tail(rule: Rule, case: Case, layers: Layers) -> Check:
    threshold = (1 + rule.threshold) / quickening(case) - 1
    return check_growth(rule._replace(threshold=threshold), case, layers)


def check_first_answer(rule: Rule, case: Case, layers: Layers) -> Check:
    return check_growth(rule, case, layers, least=_START_JITTER_S)


def check_precision_share(rule: Rule, case: Case, layers: Layers) -> Check:
    """The share of MACs in types of some width or more, at the width where it grew most, or else fell."""
    base, head = layers.base.macs_by_type, layers.head.macs_by_type
    if not (base and head):
        return skipped(rule, "needs the types and MACs of both runs' layers")
    shares = {width: (share_of(base, width) or 0, share_of(head, width) or 0) for width in (32, 16, 8)}
    growth = {width: round(after - before, 9) for width, (before, after) in shares.items()}
    has_grown = max(growth.values()) > 0
    width = max(growth, key=lambda width: growth[width] if has_grown else -growth[width])
    before, after = shares[width]
    types = " or ".join(sorted(dtype for dtype in (head if has_grown else base) if bits(dtype) >= width))
    note = f"the share of MACs that run in {types or 'FP32'}"
    return against(rule, before, after, min(before + rule.threshold, 1), note)
