"""The verdict for a terminal: what failed, by how much, why, and what to do next, on one screen."""

from collections import Counter
from typing import NamedTuple

import click

from perfwatch.gate.verdict import Check, Result, Verdict
from perfwatch.views import wording
from perfwatch.views.text import milliseconds, printable, shorten, sparkline
from perfwatch.views.wrapping import wrap

_SCREEN_LINES = 23  # and one for the prompt
_NARROWEST = 40
_COLOURS = {"fail": "red", "warn": "yellow", "unjudged": "yellow", "new": "yellow", "pass": "green"}
_LABEL_WIDTH = 8
_MOST_REGRESSIONS = 3
_RECENT_COMMITS = 20
_NEW = "No baseline, so nothing was compared."


class _Room(NamedTuple):
    """How much of the explanation to show."""

    causes: int
    details: int  # causes that get their detail
    detail_lines: int
    remedies: int
    spaced: bool


# The first that fits the screen is used. Checks and notes are never left out.
_ROOMS = (
    _Room(5, 5, 2, 3, True),
    _Room(4, 4, 2, 2, True),
    _Room(4, 4, 1, 2, True),
    _Room(4, 3, 1, 2, False),
    _Room(3, 3, 1, 2, False),
    _Room(3, 2, 1, 1, False),
    _Room(3, 0, 0, 1, False),
    _Room(1, 0, 0, 1, False),
)


def render_verdict(verdict: Verdict, width: int) -> str:
    """Text with colours, which `click.echo` strips where they are not wanted."""
    width = max(width, _NARROWEST)
    several = len(verdict.results) > 1
    brief = [result for result in verdict.results if several and result.verdict == "pass"]
    full = [result for result in verdict.results if not several or result.verdict != "pass"]
    ending = [_one_line(result, width) for result in brief]
    notes = [note for result in brief for note in result.notes] + list(verdict.notes)
    for note in dict.fromkeys(notes):
        ending += _labelled("Note", note, width)
    if len(verdict.results) != 1:
        ending.append(_tally(verdict))
    blocks = [_fitted(result, width, _SCREEN_LINES - len(ending) - bool(ending)) for result in full]
    return "\n\n".join("\n".join(block) for block in (*blocks, ending) if block)


def _fitted(result: Result, width: int, height: int) -> list[str]:
    # With many results the screen is lost anyway, so keep the explanation useful.
    height = max(height, _SCREEN_LINES - 6)
    for room in _ROOMS:
        causes = wording.causes_of(result, room.causes)
        sections = (
            [_heading(result, width), *_reason(result, width), *_checks(result, width)],
            _causes(result, causes, room, width),
            _context(result, width) + _next_steps(result, causes, room, width),
        )
        lines = [line for section in sections if section for line in ([""] if room.spaced else []) + section]
        lines = lines[room.spaced :]
        if len(lines) <= height:
            break
    return lines


def _badge(outcome: str) -> str:
    return click.style(outcome.upper(), fg=_COLOURS[outcome], bold=True)


def _heading(result: Result, width: int) -> str:
    commits = wording.commit_range(result)
    recent = result.recent_ms[-_RECENT_COMMITS:]
    trend = sparkline(recent) if len(recent) > 2 else None
    room = width - len(result.verdict) - 2 - (len(commits) + 2 if commits else 0)
    title = shorten(printable(wording.series_title(result)), room)
    trend = trend if trend and len(title) + len(trend) + 2 <= room else None
    return "  ".join(filter(None, (_badge(result.verdict), title, commits and printable(commits), trend)))


def _one_line(result: Result, width: int) -> str:
    check = wording.latency_check(result)
    facts = []
    if check and check.head is not None:
        words = wording.check_words(check)
        facts.append(f"{words.head} ({words.change}{', faster' if wording.is_gain(result) else ''})")
    if warned := [check.rule for check in result.checks if check.status == "warn"]:
        facts.append("warns: " + ", ".join(warned))
    if result.open_regressions:
        facts.append(f"open regressions: {len(result.open_regressions)}")
    tail = shorten("  ".join(facts), width - 24)
    title = shorten(printable(wording.series_title(result)), width - len(tail) - 8)
    return "  ".join(filter(None, (_badge("pass"), title, tail)))


def _tally(verdict: Verdict) -> str:
    counts = Counter(result.verdict for result in verdict.results)
    summary = ", ".join(f"{number} {outcome}" for outcome, number in counts.items()) or "nothing was judged"
    return f"Verdict: {_badge(verdict.verdict)} ({summary})"


def _reason(result: Result, width: int) -> list[str]:
    """Why there is no judgement, where nobody can miss it."""
    if result.verdict not in ("new", "unjudged"):
        return []
    sentences = [_NEW] * (result.verdict == "new") + list(result.notes[:1])
    return [click.style(line, fg="yellow", bold=True) for line in wrap(" ".join(sentences), width, "  ")]


def _checks(result: Result, width: int) -> list[str]:
    checks = wording.notable_checks(result)
    rule_width = max((len(check.rule) for check in checks), default=0)
    return [line for check in checks for line in _check(result, check, rule_width, width)]


def _check(result: Result, check: Check, rule_width: int, width: int) -> list[str]:
    figures = wording.describe_check(check)
    if check.rule == "latency" and wording.is_gain(result):
        figures = f"faster: {figures}"
    lead = f"  {check.status}  {check.rule:{rule_width}}  "
    text = ". ".join(filter(None, (figures, check.note)))
    if len(lead) + len(text) <= width or not figures:
        lines = wrap(text, width, lead, " " * _LABEL_WIDTH) or [lead.rstrip()]
    else:
        lines = wrap(figures, width, lead, " " * _LABEL_WIDTH) + wrap(
            check.note or "", width, " " * _LABEL_WIDTH
        )
    lines[0] = lines[0].replace(check.status, click.style(check.status, fg=_COLOURS.get(check.status)), 1)
    return lines


def _causes(result: Result, causes: list[wording.CauseGroup], room: _Room, width: int) -> list[str]:
    if not causes:
        return []
    total = wording.total_ms(result.changes)
    if total is None:
        lines = [click.style("Layers", bold=True) + "  without timings"]
    else:
        lines = [click.style("Layers", bold=True) + f"  {milliseconds(total, signed=True)} ms in all"]
    rest = wording.rest_ms(result.changes, causes)
    figures = ["" if group.delta_ms is None else milliseconds(group.delta_ms, True) for group in causes]
    figure_width = max(map(len, figures))
    label_width = max(len(group.label) for group in causes)
    for index, (group, figure) in enumerate(zip(causes, figures, strict=True)):
        margin = f"  {figure:>{figure_width}}  " if figure_width else "  "
        names = _names(group.layers, width - len(margin) - label_width - 2)
        lines.append(f"{margin}{click.style(group.label.ljust(label_width), bold=True)}  {names}")
        if group.detail and index < room.details:
            detail = group.detail if len(group.changes) == 1 else f"e.g. {group.detail}"
            lines += wrap(detail, width, " " * (len(margin) + 2), most=room.detail_lines)
    if rest is not None:
        lines.append(f"  {milliseconds(rest, signed=True):>{figure_width}}  the other layers")
    return lines


def _names(names: list[str], width: int) -> str:
    """As many whole names as fit."""
    more = ", …"
    text = shorten(printable(names[0]), max(width - len(more) * (len(names) > 1), 2))
    for index, name in enumerate(names[1:], 2):
        longer = f"{text}, {printable(name)}"
        if len(longer) + len(more) * (index < len(names)) > width:
            return text + more
        text = longer
    return text


def _context(result: Result, width: int) -> list[str]:
    lines = []
    if unexplained := wording.describe_unexplained(result):
        lines += _labelled("Time", unexplained, width)
    raised = any(check.status in ("fail", "warn") for check in result.checks)
    if result.input_summary and (raised or result.input_changes or wording.is_gain(result)):
        lines += _labelled("Inputs", result.input_summary, width, most=3)
    if regressions := result.open_regressions:
        listed = [wording.describe_regression(regression) for regression in regressions[:_MOST_REGRESSIONS]]
        listed += [f"{len(regressions) - len(listed)} more"] * (len(regressions) > len(listed))
        lines += _labelled("Open", f"Slower since {'; '.join(listed)}.", width)
    for note in result.notes[result.verdict in ("new", "unjudged") :]:
        lines += _labelled("Note", note, width)
    return lines


def _next_steps(result: Result, causes: list[wording.CauseGroup], room: _Room, width: int) -> list[str]:
    lines = []
    for advice in wording.advice_for(causes)[: room.remedies]:
        lines += _labelled("Try", advice, width)
    steps = ['If intended: perfwatch accept --reason "…".'] * wording.can_accept(result)
    steps += ["For all layers: --html FILE."] * (result.verdict == "fail" and bool(result.changes))
    return lines + _labelled("Next", " ".join(steps), width)


def _labelled(label: str, text: str, width: int, most: int | None = None) -> list[str]:
    lines = wrap(text, width, label.ljust(_LABEL_WIDTH), " " * _LABEL_WIDTH, most)
    return [click.style(label, bold=True) + line[len(label) :] for line in lines[:1]] + lines[1:]
