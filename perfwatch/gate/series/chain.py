"""A point's corrected time: that of the point before it, times their ratio, without the machine's wander."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.gate.series.points import Point
from perfwatch.gate.series.ratios import Ratios
from perfwatch.runs.pair import Ratio

# The errors of pairs add up. After so many in a row, an older setup is worth timing.
LINKS_TO_ANCHOR = 8


class Link(Struct, frozen=True):
    total: str  # the timed total that it corrects
    ms: float
    start: int  # the position at which the chain last began at a measured time
    follows: int | None = None  # the position of the point that it was worked out from
    pairs: int = 0  # whose errors add up in it, since the last pair with an older setup
    pending: Ratio = Ratio()  # what pairs have shown since `ms` last moved, while that may be noise

    def moved_by(self, ratio: Ratio) -> "Link":
        pending = self.pending.times(ratio)
        if pending.differs_from(1):
            return replace(self, ms=self.ms * pending.value, pending=Ratio())
        # Or a long line of equal setups would pile up an error that hides a real step.
        if ratio.differs_from(1):
            return replace(self, ms=self.ms * ratio.value)
        return replace(self, pending=pending)


class Chain:
    """Has a link for each point of a replay that was timed."""

    def __init__(self, ratios: Ratios) -> None:
        self.links: list[Link | None] = []
        self._ratios = ratios
        self._points: list[Point] = []
        self._positions: dict[str, int] = {}

    def add(self, point: Point, before: int | None = None) -> None:
        self.links.append(self.link_after(before, point))
        for run in point.runs:
            self._positions[run.run_id] = len(self._points)
        self._points.append(point)

    def link_after(self, before: int | None, point: Point) -> Link | None:
        """What the point's link is, if it follows the point at that position."""
        if not (total := next(iter(point.times_ms), None)):
            return None
        restart = Link(total, point.times_ms[total], len(self.links))
        if before is None:
            return restart
        last = self.links[before]
        if last and last.total == total and point.has_setup_of(self._points[before]):
            return replace(last, follows=before)
        return next(self._by_pairs(point, before, total), restart)

    def _by_pairs(self, point: Point, before: int, total: str) -> Iterator[Link]:
        """The oldest partner first, since the fewest errors have added up there."""
        last = self.links[before]
        partners = {self._positions.get(pair.base_run_id) for run in point.runs for pair in run.pairs}
        for position in sorted({before, *(at for at in partners if at is not None and at < before)}):
            link, paired = self.links[position], self._ratios.between(self._points[position], point)
            # A partner from before a restart would undo what the chain has shown since.
            if not (link and last and paired) or link.start != last.start or link.total != total:
                continue
            if not paired.silent_on:
                pairs = link.pairs + 1 if position == before else 0
                yield replace(link.moved_by(paired.ratio), follows=position, pairs=pairs)

    def ratio(self, before: int, position: int) -> float | None:
        return step_between(self.links[before], self.links[position])

    def anchors(self, base: Point) -> list[Point]:
        """Where a point that follows `base` is due one: a point for each older setup, the oldest first."""
        link, older = self.links[self._positions[base.run.run_id]], {}
        if not link or link.pairs + 1 < LINKS_TO_ANCHOR:
            return []
        while link and link.follows is not None:
            point = self._points[link.follows]
            older[point.run.setup_key] = point
            link = self.links[link.follows]
        return [point for point in reversed(older.values()) if not point.has_setup_of(base)]


def step_between(old: Link | None, new: Link | None) -> float | None:
    """The ratio of two corrected times, where the chain did not start again between them."""
    return new.ms / old.ms if old and new and old.start == new.start else None
