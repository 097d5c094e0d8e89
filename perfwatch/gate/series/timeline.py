"""All that is known of one series, and the steps in a quantity that the latency rule does not judge."""

from collections.abc import Sequence
from typing import NamedTuple

from perfwatch.engine.run import Series
from perfwatch.engine.stored import RunSummary
from perfwatch.gate.series.baseline import Band, Baseline
from perfwatch.gate.series.points import TIMED_TOTALS, Point
from perfwatch.gate.series.replay import Replay
from perfwatch.gate.series.steps import Step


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
            (name for name in TIMED_TOTALS if any(getattr(one, name) for one in totals)), "layer_sum_ms"
        )

    def follow(
        self, values: Sequence[float | None], threshold: float | None
    ) -> tuple[list[Band | None], list[Step]]:
        """A band for each point's value, and the steps. Without a threshold, every change is one."""
        bands: list[Band | None] = [None] * len(values)
        steps, baseline = [], None
        known = [(position, value) for position, value in enumerate(values) if value is not None]
        for (previous, old), (position, value) in (
            zip([known[0], *known], known, strict=False) if known else ()
        ):
            if threshold is None or not (old and value and baseline):
                steps += [Step(previous, position, old, value)] * (old != value)
                baseline = Baseline((value,), value)
                continue
            band = bands[position] = baseline.band(threshold)
            changed = not self.points[position].has_setup_of(self.points[previous])
            baseline = baseline.after(value, threshold, changed, changed)
            if changed and band.side(value):
                steps.append(Step(previous, position, band.baseline_ms, value))
        return bands, steps
