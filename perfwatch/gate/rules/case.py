"""What the rules look at, and the ways in which they can answer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from perfwatch.engine.derive import Engine
from perfwatch.gate.series.baseline import Baseline, noise_factor
from perfwatch.gate.series.points import TIMED_TOTALS, Point
from perfwatch.gate.series.ratios import Paired
from perfwatch.gate.verdict import Change, Check, InputChange, Status
from perfwatch.metrics import WHOLE_UNITS, Rule
from perfwatch.settings.accepted import Acceptance

TIMING_FLAGS = "Export the times too (trtexec --exportTimes, with --separateProfileRun before TensorRT 11)."
DETAIL_FLAGS = "Build with --profilingVerbosity=detailed and add the file from --exportLayerInfo."
# Growth below this share of the baseline's layer time is not worth a red build.
SMALL_SHARE = 0.01


class Case(Struct, frozen=True):
    """A point, and the series before it."""

    head: Point
    base: Point
    paired: Paired | None
    baselines: Mapping[str, Baseline]  # by timed total
    latency_rule: Rule
    earlier: Sequence[Point]  # the oldest first
    since_outputs_accepted: Sequence[Point]  # outputs from before these were given up on purpose
    upgrades: tuple[InputChange, ...]  # of the tools and the timing mode
    drift: float | None  # the baseline over what it was when last accepted, steps aside
    chained_drift: float | None  # the same by pairs alone, as far back as they reach
    is_chained: bool  # they reach all the way
    drift_start: int  # the position of the point that was last accepted, or of the first in the window
    corrected_step: float | None  # the head's corrected time over the base's, where pairs link the two
    paired_steps: Sequence[float]  # the small ones among those, since the last acceptance
    accepted: Sequence[Acceptance]  # the entries that came with this change

    @property
    def timed_total(self) -> str | None:
        for total in TIMED_TOTALS:
            if total in self.base.times_ms and total in self.head.times_ms:
                return total
        return None

    @property
    def is_unchanged(self) -> bool:
        """The same setup, so that another time is the machine's doing."""
        return self.head.has_setup_of(self.base)

    @property
    def accepts_latency(self) -> bool:
        return any("latency" in entry.rules for entry in self.accepted)

    @property
    def has_other_samples(self) -> bool:
        """The baseline's stored times are then of other work than the head's."""
        return bool(self.paired and self.paired.pair and self.paired.pair.lent_samples)

    def paired_total(self, total: str) -> tuple[float, float] | None:
        """The base's and the head's, from a pair that saw the whole change."""
        pair = self.paired.pair if self.paired and not self.paired.silent_on else None
        return pair.totals.get(total) if pair else None

    def noise_factor(self, total: str) -> float:
        return noise_factor([ms for point in self.earlier if (ms := point.value(total))])


class Layers(NamedTuple):
    """The engines of a case's two points."""

    base: Engine
    head: Engine
    changes: Sequence[Change]
    is_paired: bool = False  # their layers' times were taken alternately
    machine: float = 1.0  # how many times as long the head's layers take for the machine's sake alone
    is_steady: bool = False  # a pair found the whole no slower

    def is_evidence(self, change: Change) -> bool:
        """In a whole that is no slower, an unchanged kernel's other time is the machine's doing."""
        return not (self.is_steady and change.cause in ("same_kernel", None))


class MissingData(Exception):
    """A rule lacks data that it should have had. If it could have failed the build, there is no verdict."""


def against(
    rule: Rule,
    base: float | None,
    head: float,
    limit: float,
    *notes: str | None,
    noise: float = 1.0,
    measure: str | None = None,
    higher_is_better: bool = False,
) -> Check:
    """Noise widens the limit, and a rise that passes only for that reason warns."""
    sign = -1 if higher_is_better else 1
    if rule.unit not in WHOLE_UNITS:
        limit += sign * abs(limit) * 1e-12  # so that rounding fails nothing that is exactly at it
    widened = max(limit, base * noise) if base and noise > 1 else limit
    if widened > limit:
        notes += (f"too noisy to see {rule.threshold * 100:g}%, so the limit is {noise - 1:+.1%}",)
    is_failure = sign * head > sign * widened and rule.level == "fail"
    status: Status = "pass" if sign * head <= sign * limit else "fail" if is_failure else "warn"
    return Check(
        rule=rule.name,
        status=status,
        base=base,
        head=head,
        limit=widened,
        unit=rule.unit,
        higher_is_better=higher_is_better,
        measure=measure or rule.total,
        note="; ".join(filter(None, notes)) or None,
    )


def skipped(rule: Rule, why: str) -> Check:
    return Check(rule=rule.name, status="skipped", unit=rule.unit, note=why)
