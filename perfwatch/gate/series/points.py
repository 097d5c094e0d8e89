"""A point of a series: the runs of one commit in one environment."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import astuple, replace

from perfwatch.gate.verdict import InputChange
from perfwatch.metrics import Totals
from perfwatch.runs.run import Commit
from perfwatch.runs.setup import differing_parts
from perfwatch.runs.stored import RunSummary

# What the latency rule can use, the better first. They are never compared with each other.
TIMED_TOTALS = ("interval_ms", "latency_ms", "layer_sum_ms")

_REBUILT_SIZE = 0.1  # two builds of one model differ by less

Environment = Mapping[str, str | None]


def environment_changes(old: Environment, new: Environment) -> tuple[InputChange, ...]:
    """What either side did not record is no change."""
    return tuple(InputChange(what=part, base=old[part], head=new[part]) for part in differing_parts(old, new))


class Point(Struct, frozen=True):
    runs: Sequence[RunSummary]  # in the order recorded
    counted: Sequence[RunSummary]  # all of them; where they disagree, the latest
    run: RunSummary  # the one whose layers stand for the point
    times_ms: Mapping[str, float]
    environment: Environment
    is_repeated: bool  # a second run shows the same time

    @classmethod
    def of(cls, runs: Sequence[RunSummary], factor: float = math.inf) -> "Point":
        """Runs disagree where they are more than `factor` apart."""
        ratios = [_ratio(run, runs[-1]) for run in runs[:-1]]
        agree = [1 / factor <= ratio <= factor for ratio in ratios if ratio]
        counted = runs if all(agree) else runs[-1:]
        times = {
            total: median(known)
            for total in TIMED_TOTALS
            if (known := [ms for run in counted for ms in _times_ms(run, total)])
        }
        environment = {what: value for run in runs for what, value in run.environment.items()}
        fullest = max(reversed(counted), key=_known_totals) if ratios else runs[0]
        return cls(runs, counted, fullest, times, environment, any(agree[-1:]))

    @property
    def commit(self) -> Commit:
        return self.run.commit

    @property
    def sha(self) -> str:
        return self.run.commit.sha

    @property
    def run_ids(self) -> tuple[str, ...]:
        """The first is that of `run`."""
        return tuple(filter(None, dict.fromkeys(run.run_id for run in (self.run, *self.runs))))

    @property
    def totals(self) -> Totals:
        """Those that fit its layers, with the median latency."""
        return replace(self.run.totals, latency_ms=self.value("latency_ms"))

    def value(self, total: str) -> float | None:
        return self.times_ms.get(total) or getattr(self.run.totals, total)

    def has_setup_of(self, other: "Point") -> bool:
        return bool(self.run.fingerprint) and self.run.fingerprint == other.run.fingerprint

    def has_other_engine_than(self, other: "Point") -> bool:
        """As far as is known: by their bytes, else by their layers, build options or sizes."""
        ours, theirs = self.run, other.run
        if ours.engine_hash and theirs.engine_hash:
            return ours.engine_hash != theirs.engine_hash
        if ours.totals.layers and theirs.totals.layers and ours.engine_id != theirs.engine_id:
            return True
        if ours.options_hash and theirs.options_hash and ours.options_hash != theirs.options_hash:
            return True
        sizes = ours.totals.engine_bytes, theirs.totals.engine_bytes
        return bool(sizes[0] and sizes[1] and not math.isclose(sizes[0], sizes[1], rel_tol=_REBUILT_SIZE))


def time_of(run: RunSummary) -> float | None:
    """The best timed total that it has."""
    return next(filter(None, (getattr(run.totals, total) for total in TIMED_TOTALS)), None)


def _times_ms(run: RunSummary, total: str) -> tuple[float, ...]:
    """With the latencies that were measured again on their own. A pair's are not among them."""
    ms = getattr(run.totals, total)
    is_repeated = total == ("interval_ms" if run.totals.interval_ms else "latency_ms")
    return (ms, *(run.repeats_ms if is_repeated else ())) if ms else ()


def _ratio(run: RunSummary, other: RunSummary) -> float | None:
    both = ((_times_ms(run, total), _times_ms(other, total)) for total in TIMED_TOTALS)
    return next((median(ours) / median(theirs) for ours, theirs in both if ours and theirs), None)


def _known_totals(run: RunSummary) -> int:
    return sum(value is not None for value in astuple(run.totals))


def by_environment(runs: Sequence[RunSummary]) -> list[list[RunSummary]]:
    """One commit's runs in the order recorded, split where the tools changed. An edit stands alone."""
    groups = [[runs[0]]]
    for run in runs[1:]:
        if run.is_edit or any(environment_changes(old.environment, run.environment) for old in groups[-1]):
            groups.append([])
        groups[-1].append(run)
    return groups


def points_of_commit(runs: Sequence[RunSummary], factor: float, is_first: bool) -> list[Point]:
    """Quicker runs that the latest contradicts are a point of their own, unless one may be mere luck."""
    if len(runs) == 1 and not runs[0].repeats_ms:  # most of a long history, with nothing to weigh
        times = {total: ms for total in TIMED_TOTALS if (ms := getattr(runs[0].totals, total))}
        return [Point(runs, runs, runs[0], times, runs[0].environment, is_repeated=False)]
    if len(runs) == 1:
        return [Point.of(runs)]
    points = []
    for group in by_environment(runs):
        group = [run for run in group if not run.disturbed] or group
        quicker = [run for run in group[:-1] if (_ratio(group[-1], run) or 1) > factor]
        if len(quicker) > 1 or (quicker and is_first):
            points.append(Point.of(quicker, factor))
            group = [run for run in group if run not in quicker]
        points.append(Point.of(group, factor))
    return points
