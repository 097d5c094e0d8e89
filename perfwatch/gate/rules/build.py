"""The rules on what a build gave: the engine's size, the time that it took, and its types."""

from perfwatch.engine.precision_mix import bits, share_of
from perfwatch.gate.rules.case import Case, Layers, against, skipped
from perfwatch.gate.rules.totals import check_growth
from perfwatch.gate.verdict import Check
from perfwatch.metrics import SCALES, Rule

_BUILD_JITTER_S = 2.0  # a cold disk cache doubles a build that is shorter
_START_JITTER_S = 0.5


def check_engine_size(rule: Rule, case: Case, layers: Layers) -> Check:
    """The log of a loaded engine rounds down to whole MiB."""
    is_rounded = (case.base.value("engine_bytes") or 1) % SCALES["bytes"] == 0
    return check_growth(rule, case, layers, least=SCALES["bytes"] if is_rounded else 0)


def check_build_time(rule: Rule, case: Case, layers: Layers) -> Check:
    base, head = layers.base.measurement.build, layers.head.measurement.build
    if base.had_timing_cache is None or base.had_timing_cache != head.had_timing_cache:
        return skipped(rule, "needs two builds that both had, or both lacked, a timing cache")
    return check_growth(rule, case, layers, least=_BUILD_JITTER_S)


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
