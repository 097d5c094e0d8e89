"""The steps of a series, and what became of the regressions among them."""

from dataclasses import dataclass, field
from typing import Literal

from perfwatch.gate.series.baseline import Band
from perfwatch.gate.series.points import Point

# The first three are regressions. `up` is a rise in something that the latency rule does not judge.
State = Literal["open", "accepted", "mended", "up", "down"]


@dataclass
class Step:
    """The commit that made it lies after the point at `previous`, up to and including that at `position`."""

    previous: int
    position: int
    before_ms: float
    after_ms: float
    is_accepted: bool = False
    mended_at: int | None = None

    def state_at(self, position: int) -> State:
        if self.after_ms < self.before_ms:
            return "down"
        if self.mended_at is not None and self.mended_at <= position:
            return "mended"
        return "accepted" if self.is_accepted else "open"


@dataclass
class Regressions:
    """Those not mended yet. A `slowdown` is a time over the series' first, without the machine's wander."""

    _unmended: list[tuple[Step, Point, float]] = field(default_factory=list)

    def add(self, step: Step, before: Point, band: Band, slowdown: float) -> None:
        """It is mended once back within the limit, and nearer to where it was than to where it went."""
        back_ms = min(band.limit_ms, (step.before_ms + step.after_ms) / 2)
        self._unmended.append((step, before, slowdown * back_ms / step.before_ms))

    def accept_last(self, allowed_growth: float, position: int) -> None:
        """After a rebase, an entry that follows its slowdown by a commit no longer names that commit."""
        for step, _, _ in self._unmended[-1:]:
            growth = step.after_ms / step.before_ms - 1
            if step.state_at(position) == "open" and allowed_growth / 2 < growth <= allowed_growth:
                step.is_accepted = True

    def mend(self, point: Point, position: int, slowdown: float, unconfirmed: float) -> None:
        """`unconfirmed` is a gain that waits for a second run. It mends only until that run comes."""
        unmended = []
        for step, before, mended_below in self._unmended:
            is_certain = point.has_setup_of(before) or slowdown <= mended_below
            is_mended = is_certain or slowdown * unconfirmed <= mended_below
            step.mended_at = (step.mended_at or position) if is_mended else None
            if not is_certain:
                unmended.append((step, before, mended_below))
        self._unmended = unmended
