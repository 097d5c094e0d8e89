"""The verdict for a terminal: what failed, by how much, why, and what to do next, on one screen."""

from collections import Counter
from typing import NamedTuple

import click

from perfwatch.gate.explain.ranking import is_gain, latency_check
from perfwatch.gate.verdict import Result, Verdict
from perfwatch.views.text import columns, milliseconds, printable, short_names, shorten, sparkline
from perfwatch.views.text.wrapping import wrap
from perfwatch.views.verdict import wording
from perfwatch.views.verdict.outline import CheckLine, Outline, outline_of

_SCREEN_LINES = 23  # and one for the prompt
_NARROWEST = 40
_COLOURS = {"fail": "red", "warn": "yellow", "unjudged": "yellow", "new": "yellow", "pass": "green"}
_LABEL_WIDTH = 8
_MOST_DETAIL_LINES = 3
_MOST_BUILD_LINES = 3
_RECENT_COMMITS = 20


class _Room(NamedTuple):
    """How much of the explanation to show."""

    causes: int
    detail_lines: int  # at least; they also get whatever is left of the screen
    remedies: int
    spaced: bool


# The first that fits the screen is used. Checks and notes are never left out.
_ROOMS = (
    _Room(5, 8, 3, True),
    _Room(4, 6, 2, True),
    _Room(4, 5, 2, False),
    _Room(3, 4, 2, False),
    _Room(3, 3, 1, False),
    _Room(3, 0, 1, False),
    _Room(1, 0, 1, False),
)


def render_verdict(verdict: Verdict, width: int, of_past: bool = False) -> str:
    """Text with colours, which `click.echo` strips where they are not wanted.

    With `of_past` the user did not name its commits, so the commands that it advises do.
    """
    width = max(width, _NARROWEST)
    several = len(verdict.results) > 1
    brief = [result for result in verdict.results if several and result.verdict == "pass"]
    full = [result for result in verdict.results if not several or result.verdict != "pass"]
    ending = []
    for result in brief:
        ending.append(_one_line(result, _title(result, verdict), width))
        # A rule's name does not say which output moved, nor how far.
        moved = {check.rule for check in result.checks if check.fails_or_warns and check.outputs}
        for check in outline_of(result).checks if moved else ():
            ending += _check(check, len(check.rule), width) if check.rule in moved else []
    notes = [note for result in brief for note in result.notes] + list(verdict.notes)
    for note in dict.fromkeys(notes):
        ending += _labelled("Note", note, width)
    for notice in verdict.notices:
        ending += _labelled("Config", notice, width)
    if len(verdict.results) != 1:
        ending += _tally(verdict, width)
    height = _SCREEN_LINES - len(ending) - 1 if ending else _SCREEN_LINES
    blocks = [_fitted(result, verdict, width, height, of_past) for result in full]
    return "\n\n".join("\n".join(block) for block in (*blocks, ending) if block)


def _title(result: Result, verdict: Verdict) -> str:
    return printable(wording.series_title(result, verdict.results))


def _fitted(result: Result, verdict: Verdict, width: int, height: int, of_past: bool) -> list[str]:
    # With many results the screen is lost anyway, so keep the explanation useful.
    height = max(height, _SCREEN_LINES - 6)
    for room in _ROOMS:
        outline = outline_of(result, verdict.results, room.causes)
        top = [*_heading(outline, width), *_reason(outline, width), *_checks(outline, width)]
        bottom = _remarks(outline, room, width) + _next_steps(outline, width, of_past)
        bare_causes = _causes(outline, 0, width)
        spare = height - len(_stack(room, top, bare_causes, bottom))
        if spare >= len(_causes(outline, room.detail_lines, width)) - len(bare_causes):
            break
    return _stack(room, top, _causes(outline, spare, width), bottom)


def _stack(room: _Room, top: list[str], *sections: list[str]) -> list[str]:
    gap = [""] if room.spaced else []
    return top + [line for section in sections if section for line in gap + section]


def _badge(outcome: str) -> str:
    return click.style(outcome.upper(), fg=_COLOURS[outcome], bold=True)


def _heading(outline: Outline, width: int) -> list[str]:
    """The commits move to a second line before the series' label is cut."""
    result, title, commits = outline.result, printable(str(outline.label)), printable(outline.commits or "")
    recent = result.recent_ms[-_RECENT_COMMITS:]
    trend = sparkline(recent) if len(recent) > 2 else ""
    indent = len(result.verdict) + 2
    first = "  ".join(filter(None, (_badge(result.verdict), shorten(title, width - indent))))
    rest = "  ".join(filter(None, (commits, trend)))
    if not rest or indent + columns(title) + 2 + len(rest) <= width:
        return [f"{first}  {rest}".rstrip()]
    return [first, " " * indent + shorten(rest, width - indent)]


def _one_line(result: Result, title: str, width: int) -> str:
    check = latency_check(result)
    facts = []
    if check and check.head is not None:
        words = wording.check_words(check)
        facts.append(f"{words.head} ({words.change}{', faster' if is_gain(result) else ''})")
    if warned := [check.rule for check in result.checks if check.status == "warn"]:
        facts.append("warns: " + ", ".join(warned))
    if result.open_regressions:
        facts.append(f"open regressions: {len(result.open_regressions)}")
    tail = shorten("  ".join(facts), width - 24)
    title = shorten(title, width - len(tail) - 8)
    return "  ".join(filter(None, (_badge("pass"), title, tail)))


def _tally(verdict: Verdict, width: int) -> list[str]:
    counts = Counter(result.verdict for result in verdict.results)
    summary = ", ".join(f"{number} {outcome}" for outcome, number in counts.items()) or "nothing was judged"
    word = verdict.verdict.upper()
    lines = wrap(f"Verdict: {word} ({summary})", width, indent=" " * _LABEL_WIDTH)
    return [line.replace(word, _badge(verdict.verdict)) for line in lines]


def _reason(outline: Outline, width: int) -> list[str]:
    """Why there is no judgement, where nobody can miss it."""
    return [click.style(line, fg="yellow", bold=True) for line in wrap(outline.reason or "", width, "  ")]


def _checks(outline: Outline, width: int) -> list[str]:
    rule_width = max((len(check.rule) for check in outline.checks), default=0)
    lines = [line for check in outline.checks for line in _check(check, rule_width, width)]
    return lines + _coloured(_rule_names(outline.other_passes, "  pass  ", width), "pass")


def _rule_names(rules: list[str], lead: str, width: int) -> list[str]:
    """One line, however many rules there are."""
    for shown in range(len(rules), 0, -1):
        line = lead + ", ".join(rules[:shown])
        if shown < len(rules):
            line += f" and {len(rules) - shown} more"
        if len(line) <= width:
            return [line]
    return []


def _coloured(lines: list[str], status: str) -> list[str]:
    styled = click.style(status, fg=_COLOURS.get(status))
    return [line.replace(status, styled, 1) for line in lines[:1]] + lines[1:]


def _check(check: CheckLine, rule_width: int, width: int) -> list[str]:
    figures = check.figures
    note = printable(check.note or "")
    if check.rule == "layer_latency":  # its note is a layer's name
        note = shorten(note, width - _LABEL_WIDTH - 1)
    lead = f"  {check.status}  {check.rule:{rule_width}}  "
    text = ". ".join(filter(None, (figures, note)))
    if columns(lead + text) <= width or not figures:
        lines = wrap(text, width, lead, " " * _LABEL_WIDTH) or [lead.rstrip()]
    else:
        lines = wrap(figures, width, lead, " " * _LABEL_WIDTH) + wrap(note, width, " " * _LABEL_WIDTH)
    return _coloured(lines, check.status)


def _causes(outline: Outline, detail_lines: int, width: int) -> list[str]:
    causes, total, rest = outline.causes, outline.layers_ms, outline.rest_ms
    if not causes:
        return []
    in_all = "without timings" if total is None else f"{milliseconds(total, signed=True)} ms in all"
    lines = [f"{click.style('Layers', bold=True)}  {in_all}"]
    figures = ["" if group.delta_ms is None else milliseconds(group.delta_ms, True) for group in causes]
    figure_width = max(map(len, figures))
    label_width = max((len(group.label) for group in causes if not group.is_headline), default=0)
    indent = figure_width + 4 if figure_width else 2
    details = _details(causes, detail_lines, width, " " * (indent + 2))
    firsts = [printable(wording.layer_name(group.changes[0])) for group in causes]
    for group, figure, detail in zip(causes, figures, details, strict=True):
        lead = f"{figure:>{indent - 2}}  "
        if group.is_headline:
            headline = wrap(group.label, width, lead, " " * indent, most=_MOST_DETAIL_LINES)
            lines += [line[:indent] + click.style(line[indent:], bold=True) for line in headline]
            lines.append(" " * (indent + 2) + _names(group.layers, firsts, width - indent - 2))
        else:
            label = click.style(group.label.ljust(label_width), bold=True)
            lines.append(f"{lead}{label}  {_names(group.layers, firsts, width - indent - label_width - 2)}")
        lines += detail
    if rest is not None:
        lines.append(f"  {milliseconds(rest, signed=True):>{figure_width}}  {wording.OTHER_LAYERS}")
    return lines


def _details(causes: list[wording.CauseWords], spare: int, width: int, indent: str) -> list[list[str]]:
    """Deal out the spare lines in rounds, from the largest cause down."""
    details: list[list[str]] = [[] for _ in causes]
    for most in range(1, _MOST_DETAIL_LINES + 1):
        for index, group in enumerate(causes):
            if group.detail and spare > 0:
                lines = wrap(group.detail, width, indent, most=most)
                spare -= len(lines) - len(details[index])
                details[index] = lines
    return details


def _names(names: list[str], among: list[str], width: int) -> str:
    """As many whole names as fit. The first may be cut, but stays apart from the others `among`."""
    more = ", …"
    room = width - len(more)  # for any name but the last
    text = short_names(among, max(room if names[1:] else width, 2))[printable(names[0])]
    for count, name in enumerate(names[1:], 2):
        longer = f"{text}, {printable(name)}"
        if len(longer) > (room if count < len(names) else width):
            return text + more
        text = longer
    return text


def _remarks(outline: Outline, room: _Room, width: int) -> list[str]:
    lines = []
    for label, text in outline.remarks:
        lines += _labelled(label, text, width, most=_MOST_BUILD_LINES if label == "Build" else None)
    for advice in outline.advice[: room.remedies]:
        lines += _labelled("Try", advice, width)
    return lines


def _next_steps(outline: Outline, width: int, of_past: bool) -> list[str]:
    result = outline.result
    steps = [outline.try_note] if outline.try_note else []
    if outline.accept_command:
        steps.append(f"If intended: {outline.accept_command}.")
    if result.verdict == "fail" and result.changes:
        option = "--html FILE"
        if of_past and result.base and result.head:
            base, head = (wording.short_commit(str(side.commit)) for side in (result.base, result.head))
            option = f"perfwatch compare {base} {head} {option}"
        steps.append(f"For all layers: {option}.")
    if outline.try_command:  # on a line of its own, to be copied
        below = wrap(" ".join(steps), width, " " * _LABEL_WIDTH)
        return _labelled("Next", outline.try_command, width) + below
    return _labelled("Next", " ".join(steps), width)


def _labelled(label: str, text: str, width: int, most: int | None = None) -> list[str]:
    lines = wrap(text, width, label.ljust(_LABEL_WIDTH), " " * _LABEL_WIDTH, most)
    return [click.style(label, bold=True) + line[len(label) :] for line in lines[:1]] + lines[1:]
