"""One quantity of one series by commit, as plain values for the plot, the table and the report."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from perfwatch.gate.series.baseline import Band
from perfwatch.gate.series.points import Point
from perfwatch.gate.series.steps import State
from perfwatch.gate.series.timeline import Course, Timeline
from perfwatch.gate.verdict import InputChange
from perfwatch.metrics import METRICS, SCALES, Totals, Unit
from perfwatch.runs.label import Label
from perfwatch.runs.run import Series
from perfwatch.views.text import UNKNOWN, units
from perfwatch.views.verdict.wording import short_commit


class Quantity(NamedTuple):
    name: str  # a total's, or the layer's
    title: str
    unit: Unit

    def text(self, value: float | None) -> str:
        """The figure without its unit."""
        return units.figure(value, self.unit)

    def with_unit(self, value: float | None) -> str:
        return units.with_symbol(value, self.unit)

    def change(self, before: float | None, after: float | None) -> str:
        """A percentage; a difference for shares, small counts, and from zero."""
        if before is None or after is None:
            return UNKNOWN
        if before == after:
            return "0"
        if self.unit == "count" and before < 1000:
            return f"{after - before:+,.0f}"
        if before or self.unit == "share":
            return units.change(before, after, self.unit)
        return ("+" if after > 0 else "") + self.with_unit(after)

    def tick(self, value: float) -> str:
        """As short as an axis needs: `0.55`, `11.7 M`, `95%`."""
        if self.unit == "share":
            return f"{round(100 * value, 7):g}%"
        value /= self.scale
        for size, prefix in ((1e12, " T"), (1e9, " G"), (1e6, " M")):
            if value >= size:
                return f"{value / size:.4g}{prefix}"
        return f"{round(value, 9):,g}"

    def brief(self, value: float | None) -> str:
        """`text`, but `58.05 G` for a large count."""
        return self.tick(value) if self.unit == "count" and value and value >= 1e6 else self.text(value)

    def is_lower_bound(self, totals: Totals) -> bool:
        return self.name in METRICS and totals.is_lower_bound(self.name)

    @property
    def scale(self) -> int:
        return SCALES.get(self.unit, 1)

    @property
    def symbol(self) -> str:
        return units.SYMBOLS.get(self.unit, "")

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.symbol})" if self.symbol else self.title


TOTALS = {name: Quantity(name, metric.title, metric.unit) for name, metric in METRICS.items()}
_DIRECTIONS = {"ms": ("slower", "faster"), "s": ("slower", "faster"), "count": ("more", "fewer")}
_LAYER_CHANGES = ("fused", "split", "renamed")


class Place(NamedTuple):
    """Where one engine does a followed layer's work."""

    positions: tuple[int, ...]
    fused: bool = False  # those layers do other work too

    @property
    def is_alone(self) -> bool:
        return len(self.positions) == 1 and not self.fused


class LayerTime(NamedTuple):
    """A followed layer, or a group of them, in one run."""

    names: tuple[str, ...]  # of the layers that do its work there
    ms: float | None
    fused: bool  # they do other layers' work too


class Mark(NamedTuple):
    """One point of a line."""

    number: int  # its commit, counted along the main line
    point: Point
    value: float
    band: Band | None  # what it was judged against
    changes: tuple[InputChange, ...]  # of tools, timing mode or the followed layer, since the mark before
    uncorrected: "Mark | None" = None  # as it was measured, where pairs took the machine's wander out

    @property
    def measured(self) -> "Mark":
        return self.uncorrected or self

    @property
    def span(self) -> tuple[float, float, float]:
        """The band's floor, baseline and limit. A first point, or a time of zero, has only its value."""
        band = self.band
        return (band.floor_ms, band.baseline_ms, band.limit_ms) if band else (self.value,) * 3


class Shift(NamedTuple):
    """A step. The commit that made it lies after `previous`, up to and including `mark`."""

    previous: Mark
    mark: Mark
    before: float
    after: float
    state: State

    @property
    def commits(self) -> int:
        """How many are suspect. None is, where one commit was measured in two environments."""
        return self.mark.number - self.previous.number

    @property
    def where(self) -> str:
        """`1a2b3c4d`, or a range as git writes it: `1a2b3c4d..5e6f7a8b`."""
        last = short_commit(self.mark.point.sha)
        return f"{short_commit(self.previous.point.sha)}..{last}" if self.commits > 1 else last


class Line(NamedTuple):
    timeline: Timeline
    quantity: Quantity
    marks: list[Mark]  # the oldest first
    shifts: list[Shift]
    layer_times: Mapping[str, LayerTime] | None = None  # by run id
    group: str | None = None  # `all attention layers`, where the times are not one layer's

    @property
    def series(self) -> Series:
        return self.timeline.series

    @property
    def dimensions(self) -> str | None:
        """The shapes by name, as the latest run that has names gives them."""
        runs = [*self.timeline.others, *(point.run for point in self.timeline.points)]
        return next((run.dimensions for run in reversed(runs) if run.dimensions), None)

    @property
    def label(self) -> Label:
        return Label(*self.series, self.dimensions)

    @property
    def is_lower_bound(self) -> bool:
        return any(self.quantity.is_lower_bound(mark.point.run.totals) for mark in self.marks)

    @property
    def is_latency(self) -> bool:
        return self.layer_times is None and self.quantity.name == self.timeline.timed_total

    @property
    def is_corrected(self) -> bool:
        return any(mark.uncorrected for mark in self.marks)

    @property
    def run_count(self) -> int:
        return sum(len(point.run_ids) for point in self.timeline.points) + len(self.timeline.others)

    def value_of(self, run_id: str, totals: Totals) -> float | None:
        """One run's own figure."""
        if self.layer_times is not None:
            return self.layer_times[run_id].ms if run_id in self.layer_times else None
        value: float | None = getattr(totals, self.quantity.name)
        return value


def total_line(timeline: Timeline, total: str | None = None, since: int = 0) -> Line:
    """By default the latency, or the layers' sum for a series that has none. It starts at point `since`."""
    quantity = TOTALS[total or timeline.timed_total]
    return _line(timeline, quantity, timeline.course_of(quantity.name, since))


def layer_line(timeline: Timeline, name: str, times: Mapping[str, LayerTime], group: str | None) -> Line:
    found = [[times[run.run_id] for run in point.counted if run.run_id in times] for point in timeline.points]
    known = ([time.ms for time in some if time.ms is not None] for some in found)
    values = [median(some) if some else None for some in known]
    course = timeline.course_of_layer(values, [bool(some) and some[0].fused for some in found])
    timed = [position for position, value in enumerate(values) if value is not None]
    change = _count_change if group else _layer_change
    changes = {new: change(found[old][0], found[new][0]) for old, new in pairwise(timed)}
    line = _line(timeline, Quantity(name, "Layer time", "ms"), course, changes)
    return line._replace(layer_times=times, group=group)


def describe_kind(kind: str) -> str:
    return f"all {kind} layers"


def describe_type(name: str) -> str:
    return f"all layers of type {name}"


def _count_change(old: LayerTime, new: LayerTime) -> InputChange | None:
    before, after = str(len(old.names)), str(len(new.names))
    return None if before == after else InputChange(what="layers", base=before, head=after)


def _layer_change(old: LayerTime, new: LayerTime) -> InputChange | None:
    if old.names == new.names:
        return None
    if new.fused != old.fused:
        what = "fused" if new.fused else "split"
    elif len(old.names) != len(new.names):
        what = "fused" if len(new.names) < len(old.names) else "split"
    else:
        what = "renamed"
    return InputChange(what=what, base=", ".join(old.names), head=", ".join(new.names))


def _line(
    timeline: Timeline,
    quantity: Quantity,
    course: Course,
    layer_changes: Mapping[int, InputChange | None] = {},
) -> Line:
    """A step that was found by the layers' sum may have no value here, and is then drawn at the last one."""
    marks, last = {}, next(filter(None, course.values), 0.0)
    known = [position for position, value in enumerate(course.values) if value is not None]
    ends_of_steps = {position for step, _ in course.steps for position in (step.previous, step.position)}
    for position in sorted(ends_of_steps.union(known)):
        judged, value = timeline.replay.judged[position], course.values[position]
        last = last if value is None else value
        changes = (*judged.upgrades, *filter(None, [layer_changes.get(position)]))
        mark = Mark(timeline.commit_numbers[position], judged.point, last, course.bands[position], changes)
        if corrected := course.corrected.get(position):
            mark = mark._replace(value=corrected.ms, band=corrected.band, uncorrected=mark)
        marks[position] = mark
    shifts = [
        Shift(marks[step.previous], marks[step.position], step.before_ms, step.after_ms, state)
        for step, state in course.steps
    ]
    return Line(timeline, quantity, [marks[position] for position in known], shifts)


def describe_change(change: InputChange) -> str:
    """`TensorRT 10.3 → 10.4`. A followed layer's names are too long to repeat."""
    return (
        change.what
        if change.what in _LAYER_CHANGES
        else f"{change.what} {change.base or 'none'} → {change.head or 'none'}"
    )


def state_word(state: State, quantity: Quantity) -> str:
    up, down = _DIRECTIONS.get(quantity.unit, ("higher", "lower"))
    return {"up": up, "down": down, "mended": "fixed"}.get(state, state)


def describe_state(state: State, quantity: Quantity) -> str:
    word = state_word(state, quantity)
    return word if state in ("up", "down") else f"{word} regression"


def series_labels(lines: Sequence[Line]) -> dict[Series, str]:
    """For where the model is named already."""
    labels = {line.series: line.label for line in lines}
    return {series: label.among(labels.values()).without_model for series, label in labels.items()}
