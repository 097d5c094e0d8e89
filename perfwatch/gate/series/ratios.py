"""The graph of ratios: setups are its nodes, and pairs its edges.

Two setups that were never paired still have a ratio, by way of others. `bisect` and a backfill put runs
between a commit and the one that it was paired with, and a revert returns to a setup that is known.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from functools import reduce
from typing import NamedTuple

from perfwatch.gate.series.points import Point
from perfwatch.runs.pair import Pair, Ratio
from perfwatch.runs.setup import differing_parts
from perfwatch.runs.stored import RunSummary


class Paired(NamedTuple):
    """What pairs say of one setup against another."""

    base_ms: float
    ratio: Ratio
    silent_on: frozenset[str]  # parts that differ, in which the base could not be what it had been
    pair: Pair | None = None  # where one pair of the two says it all

    @property
    def inverse(self) -> "Paired":
        return Paired(self.base_ms * self.ratio.value, self.ratio.inverse, self.silent_on)

    def then(self, later: "Paired") -> "Paired":
        return Paired(self.base_ms, self.ratio.times(later.ratio), self.silent_on | later.silent_on)


class Ratios:
    def __init__(self) -> None:
        self._runs: dict[str, RunSummary] = {}
        self._edges: dict[str, dict[str, Paired]] = defaultdict(dict)  # by the head's setup, then the base's

    def add(self, runs: Collection[RunSummary]) -> None:
        """In the series' order. The latest pair of two setups holds, unless an earlier one could say more."""
        self._runs |= {run.run_id: run for run in runs}
        for head in runs:
            for pair in () if head.disturbed else head.pairs:
                base = self._runs.get(pair.base_run_id)
                if base is None or base.setup_key == head.setup_key:
                    continue
                paired = paired_by(pair, base, head)
                known = self._edges[head.setup_key].get(base.setup_key)
                if known is None or not known.silent_on < paired.silent_on:
                    self._edges[head.setup_key][base.setup_key] = paired
                    self._edges[base.setup_key][head.setup_key] = paired.inverse

    def between(self, base: Point, head: Point) -> Paired | None:
        """Along the fewest pairs. Their errors add up."""
        ends = {run.setup_key for run in base.runs}
        paths: dict[str, tuple[Paired, ...]] = {head.run.setup_key: ()}
        waiting = deque(paths)
        while waiting:
            setup = waiting.popleft()
            edges = self._edges.get(setup, {})
            for end in (base.run.setup_key, *sorted(ends)):
                if end in edges and end not in paths:
                    return reduce(Paired.then, paths[setup], edges[end])
            for other, paired in edges.items():
                if other not in paths:
                    paths[other] = (paired, *paths[setup])
                    waiting.append(other)
        return None


def paired_by(pair: Pair, base: RunSummary, head: RunSummary) -> Paired:
    silent_on = frozenset(pair.borrowed).intersection(differing_parts(base.parts, head.parts))
    return Paired(pair.base_ms, pair.ratio, silent_on, pair)
