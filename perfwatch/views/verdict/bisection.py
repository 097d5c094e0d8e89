"""What `bisect` found, for a terminal and as Markdown."""

import click

from perfwatch.gate.bisection import Bisection, BisectionStep
from perfwatch.views import text
from perfwatch.views.text import markdown
from perfwatch.views.text.wrapping import wrap
from perfwatch.views.verdict.markdown import render_markdown
from perfwatch.views.verdict.terminal import render_verdict
from perfwatch.views.verdict.wording import describe_check, short_commit


def headline(found: Bisection) -> str:
    if found.first_bad:
        return f"The first bad commit is {short_commit(found.first_bad)}"
    if found.candidates:
        return f"The first bad commit is one of {', '.join(map(short_commit, found.candidates))}"
    return "No bad commit"


def _subject(found: Bisection) -> str | None:
    return next((step.subject for step in found.steps if step.commit == found.first_bad), None)


def _header(found: Bisection) -> list[str]:
    figures = [found.rule] if _has_figures(found) else []
    return ["Commit", "Result", f"Time to {short_commit(found.good)}", *figures, "Subject"]


def _has_figures(found: Bisection) -> bool:
    """Other than the time, which has a column anyway."""
    return any(step.check and step.check.rule != "latency" for step in found.steps)


def _cells(found: Bisection, step: BisectionStep) -> list[str]:
    cells = [short_commit(step.commit), step.status, text.percent_change(1, step.ratio)]
    if _has_figures(found):
        cells.append(describe_check(step.check, with_limit=False) if step.check else text.UNKNOWN)
    return cells


def _skipped(found: Bisection) -> list[str]:
    return [
        f"{short_commit(step.commit)} was skipped: {step.reason.splitlines()[0]}"
        for step in found.steps
        if step.reason
    ]


def render_bisection(found: Bisection, width: int) -> str:
    rows = [[*_cells(found, step), step.subject or ""] for step in found.steps]
    title = text.printable(": ".join(filter(None, (headline(found), _subject(found)))))
    notes = [line for note in (*found.notes, *_skipped(found)) for line in wrap(note, width)]
    blocks = (
        text.table(_header(found), rows, right=(2,), width=width),
        "\n".join((click.style(title, bold=True), *notes)),
        render_verdict(found.verdict, width, of_past=True) if found.verdict else "",
    )
    return "\n\n".join(filter(None, blocks))


def render_bisection_markdown(found: Bisection, limit: int = 1 << 20) -> str:
    """`limit` is the verdict's room, in bytes."""
    header = _header(found)
    rows = [
        markdown.row(
            *map(markdown.prose, _cells(found, step)), markdown.code(step.subject) if step.subject else ""
        )
        for step in found.steps
    ]
    blocks = (
        f"## {headline(found)}",
        *map(markdown.paragraph, (*found.notes, *_skipped(found))),
        "\n".join((markdown.row(*header), markdown.row(*["---"] * len(header)), *rows)),
        render_markdown(found.verdict, limit) if found.verdict else "",
    )
    return "\n\n".join(filter(None, blocks))
