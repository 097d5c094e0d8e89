"""What a series' next time is held against, learnt from run to run."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.runs.pair import SIGMAS

_NOISE_NEIGHBOURS = 100
_NOISE_MIN_RUNS = 10
_BASELINE_RUNS = 5
_SPIKE_RUNS = 2  # a rise that has lasted no longer may still be a spike
# The 80th and 50th percentiles of |a - b| for two normal samples, in sigmas: 1.2816 and 0.6745, x sqrt(2).
_SIGMAS_AT_P80 = 1.81
_SIGMAS_AT_P50 = 0.954
# A gain must be clearer than a loss to move the baseline, or a little luck would fail the next commit.
_GAIN_POWER = -1.5


def noise_factor(values: Sequence[float]) -> float:
    """How far above its baseline a run can land by chance, after these positive values."""
    return _noise_factor(
        [abs(math.log(new / old)) for old, new in pairwise(values[-_NOISE_NEIGHBOURS - 1 :])]
    )


def _noise_factor(jumps: Sequence[float]) -> float:
    """Steps and spikes fall in the top fifth of the jumps. Where they are more, the median caps sigma."""
    if len(jumps) + 1 < _NOISE_MIN_RUNS:
        return 1.0
    ordered = sorted(jumps)
    below, part = divmod(0.8 * (len(ordered) - 1), 1)
    p80 = ordered[int(below)] * (1 - part) + ordered[int(below) + 1] * part
    return math.exp(SIGMAS * min(p80 / _SIGMAS_AT_P80, 2 * median(ordered) / _SIGMAS_AT_P50))


class Band(Struct, frozen=True):
    """The times that are no step."""

    baseline_ms: float
    factor: float

    @property
    def limit_ms(self) -> float:
        # The last term keeps rounding from failing a run that is exactly at the threshold.
        return self.baseline_ms * self.factor * (1 + 1e-12)

    @property
    def floor_ms(self) -> float:
        return float(self.baseline_ms * self.factor**_GAIN_POWER)

    def side(self, ms: float) -> int:
        """1 above, -1 below, 0 inside."""
        return (ms > self.limit_ms) - (ms < self.floor_ms)


class Baseline(Struct, frozen=True):
    """The median of the last runs since a step."""

    recent_ms: tuple[float, ...]
    last_ms: float
    jumps: tuple[float, ...] = ()
    noise_factor: float = 1.0
    unconfirmed_ms: float | None = None  # the last run, if it left the band and nothing says why
    before_step_ms: float | None = None

    @property
    def ms(self) -> float:
        return median(self.recent_ms)

    def band(self, threshold: float) -> Band:
        return Band(self.ms, max(1 + threshold, self.noise_factor))

    def after(
        self, ms: float, threshold: float, trusts_loss: bool, trusts_gain: bool, explained: float | None = 1
    ) -> "Baseline":
        """A step that is not trusted moves the baseline only as far as the next run shows it too.

        The jump from the last run, over the ratio that is `explained`, is noise. None explains all of it.
        """
        band, jump = self.band(threshold), [abs(math.log(ms / self.last_ms / explained))] if explained else []
        jumps, side = (*self.jumps, *jump)[-_NOISE_NEIGHBOURS:], band.side(ms)
        recent_ms = self.recent_ms if side else (*self.recent_ms, ms)[-_BASELINE_RUNS:]
        then = Baseline(recent_ms, ms, jumps, _noise_factor(jumps), None, self.before_step_ms)
        if not side:
            return then
        before_spike_ms = self.before_step_ms if len(self.recent_ms) <= _SPIKE_RUNS else None
        ends_spike = before_spike_ms and not Band(before_spike_ms, band.factor).side(ms)
        is_trusted_loss = side > 0 and trusts_loss
        is_trusted_gain = side < 0 and (trusts_gain or ends_spike)
        if is_trusted_loss or is_trusted_gain:
            return then.restarted(ms)
        if not self.unconfirmed_ms or band.side(self.unconfirmed_ms) != side:
            return replace(then, unconfirmed_ms=ms)
        first = Band(self.unconfirmed_ms, band.factor)
        if first.side(ms) == side:
            return replace(then.restarted(first.baseline_ms), unconfirmed_ms=ms)
        return then.restarted(ms) if first.side(ms) else then.restarted(first.baseline_ms, ms)

    def restarted(self, *times_ms: float) -> "Baseline":
        return replace(self, recent_ms=times_ms, unconfirmed_ms=None, before_step_ms=self.ms)
