"""Which two profiles explain a change: those taken alternately, else each run's own."""

from collections.abc import Sequence
from math import fsum
from statistics import median

from msgspec.structs import replace

from perfwatch.engine.derive import Engine, derive
from perfwatch.gate.series.points import Point
from perfwatch.gate.verdict import Change

_FAR_APART = 1.1
_FEWEST_KERNELS = 2
_TELLING_SHARE = 0.01  # of the layers' time; a smaller layer's is mostly the profiler's own
_HIDING_SHARE = 0.5  # of what the changed layers gained or lost


def as_paired(point: Point, base: Engine, head: Engine) -> tuple[Engine, Engine] | None:
    """Both with the times that they had side by side. `point` is the one that `base` stands for."""
    paired = head.measurement.paired_profiles
    if not paired or not any(
        run.run_id == paired.base_run_id and run.engine_id == point.run.engine_id for run in point.runs
    ):
        return None
    before, after = retimed(base, paired.base_ms), retimed(head, paired.head_ms)
    return (before, after) if before and after else None


def retimed(engine: Engine, mean_ms: tuple[float, ...]) -> Engine | None:
    profile = engine.measurement.profile
    if not profile or len(profile.names) != len(mean_ms):
        return None
    return derive(replace(engine.measurement, profile=replace(profile, mean_ms=mean_ms, median_ms=None)))


def shared_factor(base: Engine, changes: Sequence[Change]) -> float | None:
    """How many times as long the unchanged kernels take; None where too few of them tell."""
    least_ms, factors = _TELLING_SHARE * (base.totals.layer_sum_ms or 0), []
    for change in changes:
        before_ms = fsum(base.layers[position].latency_ms or 0 for position in change.base_positions)
        if change.cause == "same_kernel" and change.delta_ms is not None and before_ms > least_ms:
            factors.append(1 + change.delta_ms / before_ms)
    return (median(factors) or None) if len(factors) >= _FEWEST_KERNELS else None


def too_far_apart(base: Engine, changes: Sequence[Change]) -> str | None:
    """Said where what all unchanged kernels share is large enough to hide what the other layers did."""
    if 1 / _FAR_APART <= (factor := shared_factor(base, changes) or 1) <= _FAR_APART:
        return None
    before_ms, growth_ms = base.totals.layer_sum_ms or 0, fsum(change.delta_ms or 0 for change in changes)
    scaled_ms = (before_ms + growth_ms) / factor - before_ms
    if abs(growth_ms - scaled_ms) < _HIDING_SHARE * abs(scaled_ms):
        return None
    return (
        "The profiles were taken at different times, and are too far apart to compare layer by layer: "
        f"the median unchanged kernel takes {factor:.2f} times as long in the new one. "
        f"With that scaled out, the layers changed by {scaled_ms:+.4f} ms in all."
    )
