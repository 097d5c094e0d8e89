"""All that is known of one series, and the course of each quantity along it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from perfwatch.gate.series.baseline import Band, Baseline
from perfwatch.gate.series.points import TIMED_TOTALS, Point
from perfwatch.gate.series.replay import Replay
from perfwatch.gate.series.steps import State, Step
from perfwatch.metrics import METRICS, TIMED_UNITS
from perfwatch.runs.run import Series
from perfwatch.runs.stored import RunSummary


class Corrected(NamedTuple):
    """A point's time without the machine's wander, and what it was judged against on that scale."""

    ms: float
    band: Band | None


class Course(NamedTuple):
    """One quantity along a series, by position."""

    values: Sequence[float | None]
    bands: Sequence[Band | None]  # what each value was judged against
    steps: Sequence[tuple[Step, State]]
    corrected: Mapping[int, Corrected] = {}


class Timeline(NamedTuple):
    series: Series
    replay: Replay  # of the runs that can be a baseline, by ancestry
    commit_numbers: Sequence[int]  # each point's commit, counted along the line, the same for every series
    others: Sequence[RunSummary]  # of pull requests, other branches, dirty trees and disturbed machines

    @property
    def points(self) -> Sequence[Point]:
        return self.replay.points

    @property
    def timed_total(self) -> str:
        """The best that the series has."""
        totals = [point.run.totals for point in self.points] or [run.totals for run in self.others]
        return next(
            (name for name in TIMED_TOTALS if any(getattr(point_totals, name) for point_totals in totals)),
            "layer_sum_ms",
        )

    def course_of(self, total: str, since: int = 0) -> Course:
        """It starts at the point `since`."""
        values = [point.value(total) if at >= since else None for at, point in enumerate(self.points)]
        if total == self.timed_total:
            return self._judged_course(total, values)
        unit, rules = METRICS[total].unit, self.replay.policy.rules
        rule = next((rule for rule in rules.values() if rule.total == total), rules["latency"])
        is_exact = unit == "count" or min(filter(None, values), default=0) < 0
        bands, steps = self._follow(values, None if is_exact else rule.threshold)
        return Course(
            values,
            bands if unit in TIMED_UNITS else [None] * len(bands),
            [] if unit == "share" else _with_directions(steps),
        )

    def course_of_layer(self, values: Sequence[float | None], is_fused: Sequence[bool]) -> Course:
        """`is_fused` says where its layers do other work too."""
        bands, steps = self._follow(values, self.replay.policy.rules["layer_latency"].threshold)

        def is_others_work(step: Step) -> bool:
            """More time on taking other layers' work, or less on giving it back, is no step in speed."""
            was, now = is_fused[step.previous], is_fused[step.position]
            return was != now and now == (step.after_ms > step.before_ms)

        return Course(values, bands, _with_directions(step for step in steps if not is_others_work(step)))

    def _judged_course(self, total: str, values: Sequence[float | None]) -> Course:
        """As the latency rule saw it."""
        chain, bands, corrected = self.replay.chain, [], {}
        for at, (judged, link, value) in enumerate(zip(self.replay.judged, chain.links, values, strict=True)):
            band = judged.band if judged.band and judged.cases[0].timed_total == total else None
            bands.append(band)
            if value and link and link.follows is not None and link.total == total:
                if band:
                    share = 1 if judged.cases[0].is_unchanged else band.baseline_ms / value
                    band = Band(link.ms * share, band.factor)
                corrected[at] = Corrected(link.ms, band)
        steps = []
        for step in self.replay.steps:
            old, new = chain.links[step.previous], chain.links[step.position]
            is_linked = step.position in corrected and chain.ratio(step.previous, step.position)
            shown = replace(step, before_ms=old.ms, after_ms=new.ms) if is_linked and old and new else step
            steps.append((shown, step.state_at(len(values))))
        return Course(values, bands, steps, corrected)

    def _follow(
        self, values: Sequence[float | None], threshold: float | None
    ) -> tuple[list[Band | None], list[Step]]:
        """A band for each point's value, and the steps. Without a threshold, every change is one."""
        bands: list[Band | None] = [None] * len(values)
        steps, baseline = [], None
        known = [(position, value) for position, value in enumerate(values) if value is not None]
        for (previous, old), (position, value) in pairwise([*known[:1], *known]):
            if threshold is None or not (old and value and baseline):
                if old != value:
                    steps.append(Step(previous, position, old, value))
                baseline = Baseline((value,), value)
                continue
            band = bands[position] = baseline.band(threshold)
            changed = not self.points[position].has_setup_of(self.points[previous])
            baseline = baseline.after(value, threshold, changed, changed)
            if changed and band.side(value):
                steps.append(Step(previous, position, band.baseline_ms, value))
        return bands, steps


def _with_directions(steps: Iterable[Step]) -> list[tuple[Step, State]]:
    return [(step, "up" if step.after_ms > step.before_ms else "down") for step in steps]
