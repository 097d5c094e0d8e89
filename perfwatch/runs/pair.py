"""A pair: two setups timed alternately, and the one estimate of their ratio."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from perfwatch.engine.measurement import Observed

SIGMAS = 3
# From a median deviation to the standard error of a median, times sqrt(n): 1.4826 x 1.2533.
_MEDIAN_ERROR = 1.858
# A few launches can agree by luck, so two more are assumed, which scatter as steady processes do.
_ASSUMED_LAUNCHES, _ASSUMED_SCATTER = 2, 0.004
# Student's t at three sigmas is about 1 + this / (degrees of freedom) times the normal's.
_STUDENT = (SIGMAS**2 + 1) / 4
_TRIMMED_SHARE = 0.2  # of the launches, at either end


class Ratio(NamedTuple):
    """One time over another."""

    value: float = 1.0
    error: float = 0.0  # the standard error of its logarithm

    @property
    def noise_factor(self) -> float:
        """How far it can be from the truth by chance."""
        return math.exp(SIGMAS * self.error)

    @property
    def low(self) -> float:
        return self.value / self.noise_factor

    @property
    def high(self) -> float:
        return self.value * self.noise_factor

    @property
    def inverse(self) -> "Ratio":
        return Ratio(1 / self.value, self.error)

    def differs_from(self, value: float) -> bool:
        return not self.low <= value <= self.high

    def times(self, other: "Ratio") -> "Ratio":
        return Ratio(self.value * other.value, math.hypot(self.error, other.error))


class Launch(Observed, frozen=True, kw_only=True):
    """One process of each side, with the median time of each turn that it took."""

    base_ms: tuple[float, ...]
    head_ms: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.head_ms or not all(0 < ms < math.inf for ms in self.head_ms + self.base_ms):
            raise ValueError("a pair's times must be present, positive and finite")
        if len(self.base_ms) != len(self.head_ms):
            raise ValueError("a pair needs one base time for each head time")

    @property
    def ratio(self) -> Ratio:
        """With the error of its turns alone."""
        logs = [math.log(head / base) for base, head in zip(self.base_ms, self.head_ms, strict=True)]
        middle = median(logs)
        deviation = median(abs(value - middle) for value in logs)
        return Ratio(math.exp(middle), _MEDIAN_ERROR * deviation / math.sqrt(len(logs)))


class Pair(Observed, frozen=True, kw_only=True):
    """A run's setup and an earlier run's, timed alternately. These times never join a baseline."""

    base_run_id: str = ""  # empty where the base is stored nowhere, as in `try`
    launches: tuple[Launch, ...]
    # Parts of the base's setup that could not be had, so that it ran with today's.
    borrowed: tuple[str, ...] = ()
    # Other totals that depend on the machine's state, over all turns: the base's, then the head's.
    totals: dict[str, tuple[float, float]] = {}
    lent_samples: bool = (
        False  # the base read today's in place of its own, so its stored time is of other work
    )

    def __post_init__(self) -> None:
        if not self.launches:
            raise ValueError("a pair needs a launch")
        if not all(0 < value < math.inf for both in self.totals.values() for value in both):
            raise ValueError("a pair's totals must be positive and finite")

    @property
    def base_ms(self) -> float:
        return median(ms for launch in self.launches for ms in launch.base_ms)

    @property
    def ratio(self) -> Ratio:
        return estimate(self.launches)


def estimate(launches: Sequence[Launch]) -> Ratio:
    """The head's time over the base's: a trimmed mean of the launches, with Yuen's error.

    Two processes of one setup lie elsewhere in memory, and differ by what no number of turns takes out.
    """
    ratios = [launch.ratio for launch in launches]
    logs = sorted(math.log(ratio.value) for ratio in ratios)
    cut = int(_TRIMMED_SHARE * len(logs))
    kept = logs[cut : len(logs) - cut]
    winsorized = [min(max(value, kept[0]), kept[-1]) for value in logs]
    center = fmean(winsorized)
    squares = math.fsum((value - center) ** 2 for value in winsorized)
    freedom = _ASSUMED_LAUNCHES + len(kept) - 1
    scatter = math.sqrt((_ASSUMED_LAUNCHES * _ASSUMED_SCATTER**2 + squares) / freedom)
    between_launches = scatter / math.sqrt(len(kept)) * (1 + _STUDENT / freedom)
    within_launches = median(ratio.error for ratio in ratios) / math.sqrt(len(ratios))
    return Ratio(math.exp(fmean(kept)), max(between_launches, within_launches))
