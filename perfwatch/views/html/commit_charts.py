"""What the pages with charts by commit share. Plotly draws those, from the bundle in its Python package."""

import shlex
from collections.abc import Mapping, Sequence
from importlib.resources import files

import msgspec
from markupsafe import Markup

from perfwatch.gate.verdict import InputChange, Outcome
from perfwatch.views.html.page import SIGNATURE, PageLinks, day
from perfwatch.views.text import printable
from perfwatch.views.trend.lines import Line, describe_change
from perfwatch.views.trend.table import RUN_ID_DIGITS

CHART_ASSETS = ("trends.css", "state.js", "tables.js", "commit_charts.js")


def chart_library() -> bytes:
    return f"/* {SIGNATURE} */\n".encode() + (files("plotly") / "package_data" / "plotly.min.js").read_bytes()


def embedded(data: object) -> Markup:
    """JSON that cannot end the `<script>` that holds it."""
    return Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c"))


def commits_data(
    line: Line, positions: Sequence[int], verdicts: Mapping[str, Outcome], links: PageLinks
) -> dict[str, object]:
    """Columns, with an entry for each of the points at `positions`."""
    timeline, series = line.timeline, line.series
    points = [timeline.points[position] for position in positions]
    index_of = {point.run.run_id: index for index, point in enumerate(points)}

    def by_point(by_run: Mapping[str, str]) -> dict[int, str]:
        return {index_of[run_id]: value for run_id, value in by_run.items() if run_id in index_of}

    def words(changes: Sequence[InputChange]) -> str:
        return printable(", ".join(map(describe_change, changes)))

    upgrades = (timeline.replay.judged[position].upgrades for position in positions)
    return {
        "numbers": [timeline.commit_numbers[position] for position in positions],
        "commits": [point.sha for point in points],
        "subjects": [printable(point.commit.subject or "") for point in points],
        "days": [day(point.commit.committed_at) for point in points],
        "runs": [" ".join(run_id[:RUN_ID_DIGITS] for run_id in point.run_ids) for point in points],
        "changes": {index: words(changes) for index, changes in enumerate(upgrades) if changes},
        "verdicts": by_point(verdicts),
        "comparisons": by_point(links.comparisons),
        "engines": by_point(links.engines),
        "commitUrl": links.commit_url,
        "selectors": shlex.join(["--model", series.model, "--gpu", series.gpu]),
    }
