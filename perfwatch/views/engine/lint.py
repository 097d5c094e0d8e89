"""Lint findings for a terminal."""

from collections.abc import Sequence

import click

from perfwatch.gate.explain.lint_groups import FindingGroup, Repeated, by_remedy, total_cost_ms
from perfwatch.views.text import milliseconds, printable, short_names, shorten
from perfwatch.views.text.wrapping import wrap

_NARROWEST = 40
_MOST_LINES = 56  # and a few for the notes on standard error
# Rows of each group, and lines of each row's detail. The first that fits is used.
_ROOMS = (*((rows, 2) for rows in (25, 15, 10, 8, 6, 5, 4, 3, 2)), (2, 1), (1, 1), (1, 0))


def describe_extent(row: Repeated) -> str:
    """`in each of 12 blocks`; empty for a finding that stands alone."""
    if row.findings == 1:
        return ""
    if not row.blocks:
        return f"{row.findings:,} times"
    each = row.findings // row.blocks
    blocks = f"in each of {row.blocks:,} blocks"
    return f"{each:,} times {blocks}" if each > 1 else blocks


def render_findings(groups: Sequence[FindingGroup], layer_sum_ms: float | None, width: int) -> str:
    if not groups:
        return "No findings."
    width = max(width, _NARROWEST)
    count = sum(group.findings for group in groups)
    total = f"{count:,} findings, all listed by --format json." if count > 1 else "1 finding."
    if layer_sum_ms is not None:
        total += " A cost is the layers' whole time: the most that a remedy can save."
    for rows, detail_lines in _ROOMS:
        blocks = [_group(group, layer_sum_ms, width, rows, detail_lines) for group in groups]
        text = "\n\n".join("\n".join(block) for block in (*blocks, wrap(total, width)))
        if text.count("\n") < _MOST_LINES:
            break
    return text


def _group(
    group: FindingGroup, layer_sum_ms: float | None, width: int, most: int, detail_lines: int
) -> list[str]:
    heading = f"{click.style(group.rule, bold=True)} ({group.findings:,})"
    if group.cost_ms is not None:
        heading += f"  {milliseconds(group.cost_ms)} ms"
        heading += f", {group.cost_ms / layer_sum_ms:.1%}" if layer_sum_ms else ""

    def margin(cost_ms: float | None) -> str:
        return (
            "  "
            if group.cost_ms is None
            else f"  {milliseconds(cost_ms):>{len(milliseconds(group.cost_ms))}}  "
        )

    lines, listed = [heading], [printable(row.first.layers[0]) for row in group.rows[:most]]
    for rows in by_remedy(group.rows[:most]):
        for row in rows:
            lines += _row(row, listed, margin(row.cost_ms), width, detail_lines)
        lines += wrap(rows[0].first.advice, width, "  Try: ", " " * 7)
    if rest := group.rows[most:]:
        lines.append(f"{margin(total_cost_ms(rest))}the other {sum(row.findings for row in rest):,}")
    return lines


def _row(row: Repeated, listed: list[str], margin: str, width: int, detail_lines: int) -> list[str]:
    extent, names = describe_extent(row), row.first.layers
    lead = f"{margin}{extent}: " if extent else margin
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    name = short_names(listed, max(width - len(lead + more), 8))[printable(names[0])]
    line = shorten(lead + name + more, width)
    detail = f"e.g. {row.first.detail}" if extent else row.first.detail
    return [line, *(wrap(detail, width, " " * (len(margin) + 2), most=detail_lines) if detail_lines else ())]
