"""The verdict as Markdown, for a pull request's comment or a job's summary."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape

from perfwatch.gate.explain.ranking import is_gain, latency_check
from perfwatch.gate.verdict import Verdict
from perfwatch.metrics import rules_of
from perfwatch.runs.label import Label
from perfwatch.views.text import UNKNOWN, count, milliseconds, printable, short_names, shorten, sparkline
from perfwatch.views.text.markdown import NAME_WIDTH, code, paragraph, prose, row
from perfwatch.views.verdict import wording
from perfwatch.views.verdict.outline import Outline, outline_of

_SIGNS = {"fail": "❌", "unjudged": "❓", "warn": "⚠️", "pass": "✅", "new": "🆕"}
_HEADLINES = {
    "fail": "performance regressed",
    "unjudged": "no verdict could be had",
    "pass": "no regression",
    "new": "no baseline, so nothing was compared",
}
_COLUMNS = ("Verdict", "Model", "GPU", "Baseline", "Latency", "Change", "Limit", "Reformats", "Trend")
_ALIGNMENTS = ("---", "---", "---", "--:", "--:", "--:", "--:", "--:", "---")
_MOST_LAYERS = 3
_COMMAND_WIDTH = 400
_FOLDED_TITLE_WIDTH = 100
_RESERVED_BYTES = 200  # for the lines that count what was cut


def render_markdown(verdict: Verdict, limit: int = sys.maxsize) -> str:
    """To stay within `limit` bytes of UTF-8, the mildest results are cut."""
    blocks = [_headline(verdict), *_warning(verdict.notices, limit // 4)]
    blocks += _counted([paragraph(note) for note in verdict.notes], limit // 4, "note(s)")
    room = limit - _size(blocks) - _RESERVED_BYTES
    outlines = [outline_of(result, verdict.results) for result in verdict.results]
    sections = [text for outline in outlines if (text := _section(outline))]
    if verdict.results:
        rows = [_row(outline) for outline in outlines]
        head = [row(*_COLUMNS), row(*_ALIGNMENTS)]
        shown = _fitting(rows, max(room // 2, room - _size(sections)) - _size(head))
        table = ["\n".join(head + shown), *_left_out(len(rows) - len(shown), "row(s)")]
        blocks, room = blocks + table, room - _size(table)
    return "\n\n".join(blocks + _counted(sections, room, "explanation(s)"))


def _size(blocks: Iterable[str]) -> int:
    return sum(len(block.encode()) + 2 for block in blocks)


def _fitting(blocks: list[str], room: int) -> list[str]:
    for index, block in enumerate(blocks):
        if (room := room - _size([block])) < 0:
            return blocks[:index]
    return blocks


def _counted(blocks: list[str], room: int, noun: str) -> list[str]:
    shown = _fitting(blocks, room)
    return shown + _left_out(len(blocks) - len(shown), noun)


def _left_out(number: int, noun: str) -> list[str]:
    return [f"*{number:,} more {noun} did not fit.*"] if number > 0 else []


def _headline(verdict: Verdict) -> str:
    counts = Counter(result.verdict for result in verdict.results)
    tally = ", ".join(f"{number} {outcome}" for outcome, number in counts.items())
    failed = {check.rule for result in verdict.results for check in result.checks if check.status == "fail"}
    words = "accuracy regressed" if failed and failed <= rules_of("outputs") else _HEADLINES[verdict.verdict]
    text = f"## {_SIGNS[verdict.verdict]} perfwatch: {words}"
    return f"{text} ({tally})" if len(verdict.results) > 1 else text


def _warning(notices: Sequence[str], room: int) -> list[str]:
    if not notices:
        return []
    lines = _fitting([f"> - {prose(notice)}" for notice in notices], room)
    lines += [f"> - {line}" for line in _left_out(len(notices) - len(lines), "notice(s)")]
    return ["\n".join(["> [!WARNING]", "> **Look at this before you trust the verdict.**", *lines])]


def _escaped(label: Label) -> Label:
    """The names are users' own, so they are set as code."""
    model, gpu = (name and code(name) for name in label[:2])
    backend, shapes, dimensions = (part and prose(part) for part in label[2:])
    return Label(model, gpu, backend, shapes, dimensions)


def _row(outline: Outline) -> str:
    result, label = outline.result, outline.label
    check, head, base = latency_check(result), result.head, result.base
    figures = [UNKNOWN] * 4
    if check and check.head is not None:
        words = wording.check_words(check)
        stands_out = check.status in ("fail", "warn") or is_gain(result)
        figures = [words.base, words.head, f"**{words.change}**" if stands_out else words.change, words.limit]
    elif head and head.totals.latency_ms is not None:
        figures[1] = f"{milliseconds(head.totals.latency_ms)} ms"
    reformats = [count(side.totals.reformat_count) for side in (base, head) if side]
    return row(
        f"{_SIGNS[outline.badge]} {result.verdict}",
        code(label.model) if label.model else UNKNOWN,
        _escaped(label).without_model or UNKNOWN,
        *figures,
        " → ".join(dict.fromkeys(reformats)) or UNKNOWN,
        sparkline(result.recent_ms) if len(result.recent_ms) > 1 else "",
    )


def _section(outline: Outline) -> str | None:
    """What the table cannot say. That of a pass is folded away, unless it warns."""
    if outline.badge == "pass" and not (outline.causes or outline.remarks):
        return None
    title = f"{_SIGNS[outline.badge]} {str(_escaped(outline.label)) or outline.result.verdict}"
    blocks = [
        f"### {title}: {prose(outline.commits)}" if outline.commits else f"### {title}",
        paragraph(outline.reason or ""),
        "\n".join(_checks(outline)),
        _causes(outline),
        "\n".join(_remarks(outline)),
    ]
    text = "\n\n".join(filter(None, blocks))
    if outline.badge == "pass":
        return f"<details><summary>{_folded_title(outline.label)}</summary>\n\n{text}\n\n</details>"
    return text


def _folded_title(label: Label) -> str:
    """In HTML, since Markdown does not work in a summary."""
    named = escape(shorten(printable(str(label)), _FOLDED_TITLE_WIDTH))
    return f"More on <code>{named}</code>" if named else "More"


def _checks(outline: Outline) -> Iterable[str]:
    for check in outline.checks:
        yield f"- **{check.status}** {code(check.rule)} {prose(check.text)}".rstrip()


def _causes(outline: Outline) -> str:
    causes, rest_ms, layers_ms = outline.causes, outline.rest_ms, outline.layers_ms
    if not causes:
        return ""
    lines = [row("Cause", "ms", "Layers", "What happened"), row("---", "--:", "---", "---")]
    listed = (printable(name) for group in causes for name in group.layers[:_MOST_LAYERS])
    short = short_names(listed, NAME_WIDTH)
    for group in causes:
        names = [code(short[printable(name)]) for name in group.layers[:_MOST_LAYERS]]
        if len(group.layers) > _MOST_LAYERS:
            names.append("…")
        detail = prose(group.detail or "")
        lines.append(
            row(prose(group.label), milliseconds(group.delta_ms, signed=True), ", ".join(names), detail)
        )
    if rest_ms is not None:
        lines.append(row(wording.OTHER_LAYERS, milliseconds(rest_ms, signed=True), "", ""))
    if layers_ms is not None and (causes[1:] or rest_ms is not None):
        lines.append(row("**all layers**", f"**{milliseconds(layers_ms, signed=True)}**", "", ""))
    return "\n".join(lines)


def _remarks(outline: Outline) -> Iterable[str]:
    for label, text in outline.remarks:
        yield f"- **{label}:** {prose(text)}"
    for advice in outline.advice:
        yield f"- **Try:** {prose(advice)}"
    if outline.try_command:
        note = outline.try_note or "It measures the remedies that fit."
        yield f"- **Next:** {code(outline.try_command, _COMMAND_WIDTH)} {note}"
    if outline.accept_command:
        yield f"- **If intended:** Run {code(outline.accept_command)} and commit what it writes."
