"""A judgement as one page: the checks, the causes, a waterfall, and the matched layers side by side."""

from collections.abc import Sequence
from math import fsum
from os.path import abspath
from pathlib import Path
from typing import NamedTuple

from perfwatch.engine.derive import Engine
from perfwatch.gate.explain.ranking import latency_check
from perfwatch.gate.rules.latency import PAIRED
from perfwatch.gate.rules.layer_latency import change_over_limit, names_in_note
from perfwatch.gate.verdict import Change, Check, CommitTotals, Comparison, Judgement, Result, Verdict
from perfwatch.runs.run import Commit
from perfwatch.views.html.layer_links import LONGEST_IN_A_LIST, LONGEST_IN_A_TABLE, LinkedLayer, linked_layer
from perfwatch.views.html.page import MOST_ROWS, PageLinks, render
from perfwatch.views.html.waterfall import Waterfall, waterfall
from perfwatch.views.text import short_names
from perfwatch.views.trend.lines import TOTALS
from perfwatch.views.trend.standing import DriftSpan
from perfwatch.views.verdict import wording
from perfwatch.views.verdict.outline import Outline, outline_of

_MOST_LAYERS_A_CAUSE = 30
# For rules whose Base and Head are not simply a total of each run.
_MEANINGS = {
    "drift": "Base is the head's time less the small slowdowns that passed since the last acceptance.",
    "layer_latency": "The row of the matched layers that is furthest over its limit, or nearest to it.",
    "p99": "The 99th percentile over the median.",
    "stalls": "The mean time over the median.",
}


class Exports(NamedTuple):
    """The two paths that `diff` was given."""

    base: Path
    head: Path

    @property
    def title(self) -> str:
        """`fp32/layers.json → fp16/layers.json`: the shortest ends of the two paths that differ."""
        old, new = (Path(abspath(path)).parts for path in self)  # a symbolic link keeps its name
        kept = next((count for count in range(1, len(old) + 1) if old[-count:] != new[-count:]), 1)
        return f"{Path(*old[-kept:])} → {Path(*new[-kept:])}"


class Half(NamedTuple):
    """One side of a change."""

    layers: list[LinkedLayer]
    kinds: list[tuple[str | None, str | None]]  # each layer type with its precision, once
    ms: float | None


class ChangeRow(NamedTuple):
    change: Change
    position: int | None  # in the head; a removed layer has none
    base: Half
    head: Half
    share: float  # of the largest difference


class OverLimit(NamedTuple):
    """The note of the rule on single layers."""

    layers: list[LinkedLayer]  # whose summed time it gives
    others: str  # ` and 2 more`


class Section(NamedTuple):
    outline: Outline
    checks: list[Check]
    latency: Check | None
    over_limit: OverLimit | None
    causes: list[tuple[wording.CauseWords, list[LinkedLayer]]]
    waterfall: Waterfall | None
    rows: list[ChangeRow]
    in_list: dict[str, str]  # short names
    in_table: dict[str, str]

    @property
    def is_paired(self) -> bool:
        return self.latency is not None and self.latency.measure == PAIRED


def comparison_page(judgement: Judgement, exports: Exports | None = None) -> str:
    """One file that needs no other."""
    return linked_comparison_page(judgement, PageLinks(), None, exports)


def drift_page(comparison: Comparison, drift: DriftSpan, links: PageLinks) -> str:
    """`comparison` is of the two ends of the drift."""
    return linked_comparison_page(Judgement.of([comparison]), links, None, drift=drift)


def linked_comparison_page(
    judgement: Judgement,
    links: PageLinks,
    commit: Commit | None,
    exports: Exports | None = None,
    drift: DriftSpan | None = None,
) -> str:
    return render(
        "comparison.html",
        links,
        ["state.js", "tables.js"],
        verdict=judgement.verdict,
        sections=[_section(comparison, judgement.verdict, links) for comparison in judgement.comparisons],
        commit=commit,
        exports=exports,
        drift=drift,
        meanings=_MEANINGS,
        totals=sorted(TOTALS.values(), key=lambda total: (total.name != "latency_ms", total.unit != "ms")),
        quantities={total.unit: total for total in TOTALS.values()},
    )


class _Halves:
    """Finds a change's layers in the two engines."""

    def __init__(self, comparison: Comparison, links: PageLinks) -> None:
        self._comparison, self._links = comparison, links

    def base(self, change: Change) -> Half:
        return self._half(
            change.base, change.base_positions, self._comparison.base, self._comparison.result.base
        )

    def head(self, change: Change) -> Half:
        return self._half(
            change.head, change.head_positions, self._comparison.head, self._comparison.result.head
        )

    def named(self, change: Change) -> LinkedLayer:
        """The layer that `wording.layer_name` gives."""
        name = wording.layer_name(change)
        return next(
            layer for layer in self.head(change).layers + self.base(change).layers if layer.name == name
        )

    def _half(
        self, names: Sequence[str], positions: Sequence[int], engine: Engine | None, side: CommitTotals | None
    ) -> Half:
        layers = [engine.layers[position] for position in positions] if engine else []
        times = [layer.latency_ms for layer in layers if layer.latency_ms is not None]
        linked = [LinkedLayer(name) for name in names]
        if layers and side and side.run_ids:
            run_id, links = side.run_ids[0], self._links
            linked = [
                linked_layer(links, run_id, position, layer, links.engines.get(run_id))
                for position, layer in zip(positions, layers, strict=True)
            ]
        kinds = dict.fromkeys((layer.type, layer.precision) for layer in layers)
        return Half(linked, [*filter(any, kinds)], fsum(times) if times else None)


def _section(comparison: Comparison, verdict: Verdict, links: PageLinks) -> Section:
    result, halves = comparison.result, _Halves(comparison, links)
    outline = outline_of(result, verdict.results)
    names = [name for change in result.changes for name in change.base + change.head]
    return Section(
        outline,
        _listed_checks(result),
        latency_check(result),
        _over_limit(result, halves),
        [(cause, [*map(halves.named, cause.changes[:_MOST_LAYERS_A_CAUSE])]) for cause in outline.causes],
        waterfall(result, outline.causes),
        _rows(result.changes, halves),
        short_names(names, LONGEST_IN_A_LIST),
        short_names(names, LONGEST_IN_A_TABLE),
    )


def _listed_checks(result: Result) -> list[Check]:
    """Failures first, then warnings."""
    listed = [check for check in result.checks if not wording.is_idle(check)]
    return sorted(listed, key=lambda check: (check.status != "fail", check.status != "warn"))


def _rows(changes: Sequence[Change], halves: _Halves) -> list[ChangeRow]:
    if len(changes) > MOST_ROWS:
        telling = sorted(changes, key=lambda c: (-abs(c.delta_ms or 0), c.cause in (None, "same_kernel")))
        changes = sorted(telling[:MOST_ROWS], key=lambda change: -(change.delta_ms or 0))
    largest = max((abs(change.delta_ms or 0) for change in changes), default=0) or 1
    return [
        ChangeRow(
            change,
            min(change.head_positions, default=None),
            halves.base(change),
            halves.head(change),
            abs(change.delta_ms or 0) / largest,
        )
        for change in changes
    ]


def _over_limit(result: Result, halves: _Halves) -> OverLimit | None:
    if not (change := change_over_limit(result)):
        return None
    note = next(check.note or "" for check in result.checks if check.rule == "layer_latency")
    return OverLimit(halves.head(change).layers, note.removeprefix(names_in_note(change)))
