"""One series as a page: its trends, its steps and its runs. A script draws the charts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perfwatch.gate.verdict import Outcome
from perfwatch.views.html.commit_charts import CHART_ASSETS, commits_data, embedded
from perfwatch.views.html.page import PageLinks, render
from perfwatch.views.trend.lines import TOTALS, Line, describe_state, total_line
from perfwatch.views.trend.standing import SeriesStatus
from perfwatch.views.trend.table import why_off_line

_MOST_STEPS = 200  # beside the open regressions
_MOST_COMMITS = 50
_MOST_SIDE_POINTS = 1000  # that get a band and steps in a small chart
_SIDE_TOTALS = (
    "layer_sum_ms",
    "reformat_ms",
    "reformat_count",
    "layers",
    "params",
    "flops",
    "device_memory_bytes",
    "engine_bytes",
    "reference_error",
    "score",
)


class Chart(NamedTuple):
    line: Line  # gives the band and the steps, and may start late
    values: list[float | None]  # by point, as measured


def series_page(
    standing: SeriesStatus, verdicts: Mapping[str, Outcome], links: PageLinks, library: str
) -> str:
    """`verdicts` are by run id, for the points that have a comparison."""
    line, timeline = standing.line, standing.line.timeline
    charts, steady = [], []
    for total in dict.fromkeys((line.quantity.name, *_SIDE_TOTALS)):
        values = [point.value(total) for point in timeline.points]
        known = [position for position, value in enumerate(values) if value is not None]
        if not known:
            continue
        if total == line.quantity.name:
            charts.append(Chart(line, values))
        elif len(set(values) - {None}) == 1:
            steady.append(total_line(timeline, total, known[-2:][0]))
        else:
            charts.append(Chart(total_line(timeline, total, known[-_MOST_SIDE_POINTS:][0]), values))
    index_of = {point.run.run_id: index for index, point in enumerate(timeline.points)}
    data = commits_data(line, range(len(timeline.points)), verdicts, links)
    newest = line.shifts[::-1]
    return render(
        "series.html",
        links,
        [*CHART_ASSETS, "series.js"],
        library if charts else None,
        standing=standing,
        line=line,
        charts=[chart.line for chart in charts],
        steady=steady,
        data=embedded(data | {"charts": [_chart_data(*chart, index_of) for chart in charts]}),
        states={shift.state for chart in charts for shift in chart.line.shifts},
        has_changes=bool(data["changes"]),
        shifts=[shift for at, shift in enumerate(newest) if at < _MOST_STEPS or shift.state == "open"],
        points=timeline.points[: -_MOST_COMMITS - 1 : -1],
        others=timeline.others[: -_MOST_COMMITS - 1 : -1],
        verdicts=verdicts,
        totals=TOTALS,
        why_off_line=why_off_line,
    )


def _chart_data(line: Line, measured: Sequence[float | None], index_of: Mapping[str, int]) -> object:
    scale = 0.01 if line.quantity.unit == "share" else line.quantity.scale
    values = [value and round(value / scale, 7) for value in measured]
    bands: list[list[float | None]] = []
    if any(mark.band for mark in line.marks):
        bands = [[None] * len(values) for _ in ("floor", "baseline", "limit")]
    uncorrected = {}
    for mark in line.marks:
        index = index_of[mark.point.run.run_id]
        if mark.uncorrected:
            uncorrected[index], values[index] = values[index], round(mark.value, 7)
        for edge, ms in zip(bands, mark.span, strict=False):
            edge[index] = round(ms / scale, 5)
    steps = [
        {
            "from": index_of[shift.previous.point.run.run_id],
            "at": index_of[shift.mark.point.run.run_id],
            "state": shift.state,
            "change": line.quantity.change(shift.before, shift.after),
            "words": describe_state(shift.state, line.quantity),
        }
        for shift in line.shifts
        if values[index_of[shift.mark.point.run.run_id]] is not None
    ]
    return {
        "title": line.quantity.title,
        "unit": line.quantity.unit,
        "symbol": "%" if line.quantity.unit == "share" else line.quantity.symbol,
        "values": values,
        "measured": uncorrected,
        "bands": bands,
        "steps": steps,
    }
