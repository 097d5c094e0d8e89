"""What is wrong now: the gate's verdict on each series' latest commit, and the regressions still open."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, dropwhile, pairwise
from math import prod
from operator import mul
from typing import NamedTuple

from perfwatch.gate.rules.layer_latency import change_over_limit
from perfwatch.gate.series.points import Point
from perfwatch.gate.verdict import Check, Result
from perfwatch.views.text import percent_change
from perfwatch.views.trend.lines import Line, Shift

# `slower` and `drift` outrank a pass, which says only that the latest commit added nothing.
WORST_FIRST = ("fail", "slower", "unjudged", "drift", "warn", "pass", "new")


class DriftSpan(NamedTuple):
    """The commits over which a drift has added up."""

    check: Check
    start: int  # the position of the point that it is measured from
    first: Point
    small_steps: list[Shift]  # from each measured commit to the next, the oldest first
    large_steps: list[Shift]  # the gate's own steps in the span, which are no part of the drift


class SeriesStatus(NamedTuple):
    line: Line  # its latency
    result: Result | None  # of its latest commit; None where no run is on the main line
    failed_rules: Mapping[int, Sequence[str]] = {}  # those on outputs, which leave no step; by position

    @property
    def open(self) -> list[Shift]:
        return [shift for shift in self.line.shifts if shift.state == "open"]

    @property
    def open_ratio(self) -> float:
        """What the open regressions come to together, less what later steps have won back."""
        since = dropwhile(lambda shift: shift.state != "open", self.line.shifts)
        whole, left = (prod(shift.after / shift.before for shift in some) for some in (self.open, since))
        return left if 1 < left < whole else whole

    @property
    def won_back(self) -> str | None:
        """Said beside an open regression whose own figure no longer holds."""
        is_less = self.open_ratio < prod(shift.after / shift.before for shift in self.open)
        return f"partly won back, {percent_change(1, self.open_ratio)} is left" if is_less else None

    @property
    def drift(self) -> Check | None:
        return self.line.timeline.replay.drift

    @property
    def drift_span(self) -> DriftSpan | None:
        timeline, check = self.line.timeline, self.drift
        earliest = timeline.replay.drift_start
        if not (check and check.base and check.head) or earliest is None:
            return None
        marks = [mark for mark in self.line.marks if mark.number >= timeline.commit_numbers[earliest]]
        large = {shift.mark.number: shift for shift in self.line.shifts}
        small = [
            Shift(before, after, before.value, after.value, "up" if after.value > before.value else "down")
            for before, after in pairwise(marks)
            if after.number not in large
        ]
        small = _latest_that_add_up(small, check.head / check.base)
        first = small[0].previous.point if small else timeline.points[earliest]
        start = next(position for position, point in enumerate(timeline.points) if point is first)
        within = [shift for number, shift in large.items() if number > timeline.commit_numbers[start]]
        return DriftSpan(check, start, first, small, within)

    @property
    def objections(self) -> list[Check]:
        """Failures, then warnings."""
        checks = [check for check in (self.result.checks if self.result else ()) if check.rule != "drift"]
        checks = [*filter(None, [self.drift]), *checks]
        return [check for status in ("fail", "warn") for check in checks if check.status == status]

    @property
    def warning_rules(self) -> list[str]:
        return [check.rule for check in self.objections if check.status == "warn" or check.rule == "drift"]

    @property
    def warnings(self) -> list[Check]:
        """Drift aside."""
        return [check for check in self.objections if check.status == "warn" and check.rule != "drift"]

    @property
    def doubt(self) -> str | None:
        """Why there is no verdict."""
        return self.result.reason if self.result and self.result.verdict == "unjudged" else None

    @property
    def is_troubled(self) -> bool:
        return bool(self.objections or self.doubt)

    @property
    def states(self) -> list[str]:
        """All that hold, the worst first."""
        verdict = self.result.verdict if self.result else None
        holds = {"slower": self.open, "drift": self.drift, "warn": self.warnings}
        wrong = [state for state in WORST_FIRST[:-2] if holds.get(state, verdict == state)]
        return wrong or ([verdict] if verdict else [])

    @property
    def urgency(self) -> int:
        return min(map(WORST_FIRST.index, self.states), default=len(WORST_FIRST))

    def describe(self, state: str) -> str:
        """`slower +61.7%`, `drift +17.0%`, `pass`."""
        if state == "slower":
            return f"slower {percent_change(1, self.open_ratio)}"
        if state == "drift" and (drift := self.drift):
            return f"drift {percent_change(drift.base, drift.head)}"
        return state

    def layer_named_by(self, check: Check) -> int | None:
        """The position, in the latest engine, of the layer that the check's note is about."""
        change = change_over_limit(self.result) if self.result and check.rule == "layer_latency" else None
        return change.head_positions[0] if change else None


def _latest_that_add_up(steps: list[Shift], drift: float) -> list[Shift]:
    """The fewest of the last steps that come nearest to the drift. Steady commits before it are left out."""
    so_far = accumulate((step.after / step.before for step in reversed(steps)), mul)
    misses = [round(abs(ratio - drift), 3) for ratio in so_far]
    return steps[-1 - misses.index(min(misses)) :] if steps else []


class Slowdown(NamedTuple):
    """A commit, or a range of unmeasured ones, and the open regressions that it made."""

    where: Shift  # the one that has the fewest suspects
    series: list[tuple[SeriesStatus, Shift]]  # the largest first


def slowdowns(standings: Iterable[SeriesStatus]) -> list[Slowdown]:
    """The newest first.

    A GPU that is measured less often sees a step later. Its range joins a narrower one of the same model.
    """
    found: dict[int, Slowdown] = {}
    regressions = [(standing, shift) for standing in standings for shift in standing.open]
    for standing, shift in sorted(regressions, key=lambda pair: pair[1].commits):
        series = standing.line.series
        within = [
            slowdown
            for slowdown in (found.values() if shift.commits > 1 else ())
            if shift.previous.number
            <= slowdown.where.previous.number
            < slowdown.where.mark.number
            <= shift.mark.number
            and any(other.line.series.model == series.model for other, _ in slowdown.series)
        ]
        entry = within[0] if len(within) == 1 else found.setdefault(shift.mark.number, Slowdown(shift, []))
        entry.series.append((standing, shift))
    for entry in found.values():
        entry.series.sort(key=lambda pair: -round(pair[1].after / pair[1].before, 3))
    return [found[number] for number in sorted(found, reverse=True)]
