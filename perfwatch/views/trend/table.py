"""Lines as a table of runs by commit, and as JSON."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import click

from perfwatch.gate.series.points import Point
from perfwatch.runs.run import PROPOSAL_EVENTS, Commit, Series
from perfwatch.runs.stored import RunSummary, Void
from perfwatch.views.text import UNKNOWN, count, milliseconds, percent_change, sparkline, table
from perfwatch.views.text.wrapping import wrap
from perfwatch.views.trend.lines import Line, Shift, describe_change, describe_state, state_word
from perfwatch.views.trend.standing import SeriesStatus, slowdowns
from perfwatch.views.verdict.wording import describe_check, short_commit

RUN_ID_DIGITS = 12
_MOST_BARS = 60
_WIDE = 100
_NARROW = 70


def why_off_line(run: RunSummary) -> str:
    if run.origin.is_trial:
        return "trial"
    if run.is_edit or run.disturbed:
        return "dirty tree" if run.is_edit else "disturbed"
    if run.origin.event in PROPOSAL_EVENTS:
        return "pull request"
    if run.is_foreign(in_ci=True):
        return "someone's own machine"
    return f"branch {run.origin.branch}" if run.origin.branch else "not an ancestor"


def render_history(
    lines: Sequence[Line], standings: Sequence[SeriesStatus], limit: int | None, width: int
) -> str:
    """Each line has a standing. `limit` bounds each table; open regressions are always listed."""
    parts = [_blocks(*pair, limit, width) for pair in zip(lines, standings, strict=True)]
    # The summary is last, since that is what stays on the screen.
    if len(standings) > 1:
        parts.append(_summary(standings, width))
    return "\n\n\n".join("\n\n".join(filter(None, blocks)) for blocks in parts)


def _summary(standings: Sequence[SeriesStatus], width: int) -> list[str]:
    labels = {standing.line.series: standing.line.label for standing in standings}
    names = {series: str(label.among(labels.values())) for series, label in labels.items()}
    rows = [
        [names[standing.line.series], _states(standing) or "no run on the main line"]
        for standing in sorted(standings, key=lambda standing: standing.urgency)
    ]
    blocks = [table(["series", "now"], rows, [], width)]
    for where, slowed in slowdowns(standings):
        title = f"Open regression at {where.where} {where.mark.point.commit.subject or ''}"
        lines = [click.style(text, bold=True) for text in wrap(title, width, most=2)]
        for standing, shift in slowed:
            change = percent_change(shift.before, shift.after)
            left = f"; {standing.won_back}" if standing.won_back else ""
            within = f", somewhere in {shift.where}" if shift.where != where.where else ""
            lines += _indented(f"{change} {names[standing.line.series]}{within}{left}", width)
        blocks.append("\n".join(lines))
    return blocks


def _states(standing: SeriesStatus) -> str:
    return ", ".join(map(standing.describe, standing.states))


def _now(standing: SeriesStatus, width: int) -> list[str]:
    if not standing.states:
        return []
    lines = wrap(f"Now: {_states(standing)}", width)
    for check in standing.objections:
        text = "; ".join(filter(None, (describe_check(check), check.note)))
        lines += _indented(f"{check.rule} {check.status}s: {text}", width)
    return lines + (_indented(standing.doubt, width) if standing.doubt else [])


def _indented(text: str, width: int) -> list[str]:
    return [("    " if at else "  ") + line for at, line in enumerate(wrap(text, width - 4))]


def _blocks(line: Line, standing: SeriesStatus, limit: int | None, width: int) -> list[str]:
    points, others = line.timeline.points[::-1], line.timeline.others[::-1]
    newest = line.shifts[::-1]
    shifts = [
        shift for at, shift in enumerate(newest) if limit is None or at < limit or shift.state == "open"
    ]
    counts = (
        (len(points) - len(points[:limit]), "commits"),
        (len(newest) - len(shifts), "steps"),
        (len(others) - len(others[:limit]), "runs off the line"),
    )
    hidden = ", ".join(f"{what} ({number:,})" for number, what in counts if number)
    return [
        "\n".join([*_heading(line, width), *_now(standing, width)]),
        _commits(line, standing, points[:limit], width) if points else "",
        _steps(line, shifts, width) if shifts else "",
        _others(line, others[:limit], width) if others else "",
        "\n".join(wrap(f"Not shown: older {hidden}. --all lists them.", width)) if hidden else "",
    ]


def _heading(line: Line, width: int) -> list[str]:
    quantity, values = line.quantity, [mark.value for mark in line.marks]
    lines = [click.style(text, bold=True) for text in wrap(str(line.label), width)]
    if line.dimensions:
        lines += wrap(f"Input shapes {line.series.shapes}", width)
    if line.layer_times is not None:
        lines += wrap(f"Sum of {line.group}" if line.group else f"Layer {quantity.name}", width, most=2)
    if not values:
        return [*lines, *wrap(f"{quantity.title}: unknown on the main line.", width)]
    figures = quantity.with_unit(values[-1])
    if len(values) > 1:
        figures = f"{quantity.text(values[0])} → {figures}"
    if line.is_lower_bound:
        figures += " (a lower bound)"
    if line.is_corrected:
        figures += ", corrected"
    # The whole history fits the sparkline: a bar is the median of its stretch, but the last is the latest.
    bars = min(len(values), _MOST_BARS, max(width - len(quantity.title) - len(figures) - 4, 8))
    stretches = (values[len(values) * bar // bars : len(values) * (bar + 1) // bars] for bar in range(bars))
    heights = [*list(map(median, stretches))[:-1], values[-1]]
    return [*lines, f"{quantity.title}  {sparkline(heights)}  {figures}"]


def _commits(line: Line, standing: SeriesStatus, points: Sequence[Point], width: int) -> str:
    quantity = line.quantity
    marks = {mark.point.run_ids[0]: mark for mark in line.marks}
    before = {new.point.run_ids[0]: old.value for old, new in pairwise(line.marks)}
    shifts = {shift.mark.point.run_ids[0]: shift for shift in line.shifts}
    failed = {line.timeline.points[at].run_ids[0]: rules for at, rules in standing.failed_rules.items()}
    rows = []
    for point in points:
        first = point.run_ids[0]
        mark, shift = marks.get(first), shifts.get(first)
        value = mark.value if mark else None
        notes = [describe_state(shift.state, quantity)] if shift else []
        notes += (f"failed {rule}" for rule in failed.get(first, ()))
        notes += map(describe_change, mark.changes if mark else ())
        # Each run gets a row, so that the one to retract can be told by its figure.
        runs = [
            (run.run_id[:RUN_ID_DIGITS], quantity.text(line.value_of(run.run_id, run.totals)))
            for run in point.runs
        ]
        own = (
            runs[0][0]
            if len(runs) == 1
            else f"{'median' if point.counted == point.runs else 'latest'} of {len(runs)}"
        )
        bound = "≥ " if quantity.is_lower_bound(point.run.totals) else ""
        figures = (
            bound + quantity.text(mark.measured.value if mark else None),
            quantity.text(value) if line.is_corrected else "",
            quantity.change(before.get(first), value),
        )
        subject = point.commit.subject or ""
        rows.append([*_commit_cells(point.commit), own, *figures, "; ".join(notes), subject])
        rows += [["", "", *run, "", "", "", ""] for run in runs if len(runs) > 1]
    header = ["commit", "date", "run", _column(line), "corrected", "vs last", "note", "subject"]
    return _table(header, rows, (_column(line), "corrected", "vs last"), width)


def _steps(line: Line, shifts: Sequence[Shift], width: int) -> str:
    quantity = line.quantity
    rows = [
        [
            shift.where,
            count(shift.commits),
            quantity.text(shift.before),
            quantity.text(shift.after),
            quantity.change(shift.before, shift.after),
            state_word(shift.state, quantity),
            "; ".join(map(describe_change, shift.mark.changes)) if width >= _WIDE else "",
        ]
        for shift in shifts
    ]
    header = ["step at", "commits", "before", "after", "change", "state", "note"]
    return _table(header, rows, header[1:5], width)


def _others(line: Line, runs: Sequence[RunSummary], width: int) -> str:
    rows = [
        [
            *_commit_cells(run.commit),
            run.run_id[:RUN_ID_DIGITS],
            line.quantity.text(line.value_of(run.run_id, run.totals)),
            why_off_line(run),
            run.commit.subject or "",
        ]
        for run in runs
    ]
    header = ["commit", "date", "run", _column(line), "off the main line", "subject"]
    return _table(header, rows, (_column(line),), width)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers: Sequence[str], width: int) -> str:
    """Without empty columns, and on a narrow screen without those that git can give."""
    spare = [name for name, least_width in (("date", _WIDE), ("subject", _NARROW)) if width < least_width]
    kept = [at for at, name in enumerate(header) if name not in spare and any(row[at] for row in rows)]
    right = [place for place, at in enumerate(kept) if header[at] in numbers]
    return table([header[at] for at in kept], [[row[at] for at in kept] for row in rows], right, width)


def _column(line: Line) -> str:
    return line.quantity.name if line.layer_times is None else "layer_ms"


def _commit_cells(commit: Commit) -> tuple[str, str]:
    return short_commit(commit.sha), f"{commit.committed_at:%Y-%m-%d}" if commit.committed_at else UNKNOWN


def history_json(lines: Sequence[Line], standings: Sequence[SeriesStatus]) -> dict[str, object]:
    """Everything, the oldest first."""
    return {"series": [_series_json(*pair) for pair in zip(lines, standings, strict=True)]}


def _series_json(line: Line, standing: SeriesStatus) -> object:
    marks = {mark.point.run_ids[0]: mark for mark in line.marks}
    points = []
    for position, judged in enumerate(line.timeline.replay.judged):
        point = judged.point
        mark = marks.get(point.run_ids[0])
        band = mark.measured.band if mark else None
        points.append(
            {
                **_commit_json(point.commit),
                "run_ids": point.run_ids,
                "value": mark.measured.value if mark else None,
                "corrected": mark.value if mark and line.is_latency else None,
                "lower_bound": line.quantity.is_lower_bound(point.run.totals),
                "level": band and band.baseline_ms,
                "limit": band and band.limit_ms,
                "status": judged.latency and judged.latency.status,
                "failed_on_outputs": standing.failed_rules.get(position, ()),
                "changes": mark.changes if mark else (),
            }
        )
    is_layer = line.layer_times is not None
    return {
        **line.series._asdict(),
        "dimensions": line.dimensions,
        "total": None if is_layer else line.quantity.name,
        "layer": line.quantity.name if is_layer else None,
        "points": points,
        "steps": [
            {
                "commit": shift.mark.point.sha,
                "previous_commit": shift.previous.point.sha,
                "commits": shift.commits,
                "before": shift.before,
                "after": shift.after,
                "state": shift.state,
            }
            for shift in line.shifts
        ],
        "verdict": standing.result and standing.result.verdict,
        "warnings": standing.warning_rules,
        "checks": standing.objections,
        "others": [
            {
                **_commit_json(run.commit),
                "run_ids": [run.run_id],
                "value": line.value_of(run.run_id, run.totals),
                "reason": why_off_line(run),
            }
            for run in line.timeline.others
        ],
    }


def _commit_json(commit: Commit) -> dict[str, object]:
    return {"commit": commit.sha, "committed_at": commit.committed_at, "subject": commit.subject}


def render_voided(voided: Sequence[tuple[Void, RunSummary | None]], width: int) -> str:
    """The latest first, and each reason whole."""
    lines = [click.style("Voided runs", bold=True)]
    for void, run in reversed(voided):
        what = "not in this history"
        if run:
            ms = run.totals.interval_ms or run.totals.latency_ms
            what = f"{run.label} at {short_commit(run.commit.sha)}"
            if ms:
                what += f", {milliseconds(ms)} ms"
        lines += wrap(f"{void.run_id[:RUN_ID_DIGITS]} {what}", width)
        lines += _indented(f"{void.recorded_at:%Y-%m-%d}: {void.reason}", width)
    return "\n".join(lines)


def voided_json(voided: Sequence[tuple[Void, RunSummary | None]]) -> object:
    return [
        {
            "run_id": void.run_id,
            **(run.series._asdict() if run else dict.fromkeys(Series._fields)),
            "commit": run and run.commit.sha,
            "latency_ms": run and run.totals.latency_ms,
            "reason": void.reason,
            "voided_at": void.recorded_at,
        }
        for void, run in voided
    ]
