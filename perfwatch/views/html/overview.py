"""The report's first page: what is wrong now, each series' trend, and GPUs side by side."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perfwatch.runs.run import Series
from perfwatch.views.html.page import PageLinks, render
from perfwatch.views.trend.lines import Line, Mark, series_labels
from perfwatch.views.trend.standing import SeriesStatus, slowdowns

_SPARK_POINTS = 60


class SideBySide(NamedTuple):
    """One model at one size, on each GPU."""

    rows: list[tuple[Line, Mark]]  # the quickest first
    is_one_commit: bool  # else they share none, and each row is of its own latest


def overview_page(
    project: str, standings: Sequence[SeriesStatus], pages: Mapping[Series, PageLinks], links: PageLinks
) -> str:
    """`pages` leads to each series' own, which is the last of its trail."""
    lines = [standing.line for standing in standings]
    measured = (line.timeline for line in lines if line.timeline.points)
    return render(
        "overview.html",
        links,
        ["trends.css", "state.js", "tables.js"],
        project=project,
        standings=sorted(standings, key=lambda standing: standing.urgency),
        pages=pages,
        labels=series_labels(lines),
        slowdowns=slowdowns(standings),
        side_by_side=side_by_side(lines),
        newest=max(measured, key=lambda timeline: timeline.commit_numbers[-1], default=None),
        runs=sum(line.run_count for line in lines),
        spark=_spark,
        spark_points=_SPARK_POINTS,
    )


def side_by_side(lines: Sequence[Line]) -> list[SideBySide]:
    """At the latest commit that all have. A latency is never set beside a sum of layer times."""
    alike = defaultdict(list)
    for line in lines:
        if line.marks:
            alike[line.series.model, line.series.shapes, line.quantity.name].append(line)
    found = []
    for same in alike.values():
        if len({line.series.gpu for line in same}) > 1:
            by_number = [{mark.number: mark for mark in line.marks} for line in same]
            shared = max(set(by_number[0]).intersection(*by_number), default=None)
            marks = [own[max(own) if shared is None else shared] for own in by_number]
            rows = sorted(zip(same, marks, strict=True), key=lambda row: row[1].value)
            found.append(SideBySide(rows, shared is not None))
    return found


def _spark(line: Line) -> str:
    """In a box of 100 by 100, over a range of at least 20%, so that noise does not look like a cliff."""
    values = [mark.value for mark in line.marks[-_SPARK_POINTS:]]
    middle, span = (min(values) + max(values)) / 2, max(max(values) - min(values), max(values) * 0.2) or 1
    return " ".join(
        f"{100 * index / (len(values) - 1):.1f},{50 - 100 * (value - middle) / span:.1f}"
        for index, value in enumerate(values)
    )
