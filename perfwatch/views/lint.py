"""Lint findings for a terminal."""

from collections.abc import Sequence
from math import fsum

import click

from perfwatch.gate.lint import Finding
from perfwatch.views.text import milliseconds, printable, shorten
from perfwatch.views.wrapping import wrap

_NARROWEST = 40


def render_findings(findings: Sequence[Finding], layer_sum_ms: float | None, width: int) -> str:
    """Findings with one rule and one remedy stand together, the dearest group first."""
    if not findings:
        return "No findings."
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.rule, finding.advice), []).append(finding)
    dearest_first = sorted(groups.values(), key=lambda group: -(_cost_ms(group) or 0))
    blocks = [_group(group, layer_sum_ms, max(width, _NARROWEST)) for group in dearest_first]
    total = f"{len(findings):,} finding{'s' * (len(findings) > 1)}."
    if layer_sum_ms is not None:
        total += " A cost is the layer's whole time: the most that a remedy can save."
    return "\n\n".join("\n".join(block) for block in (*blocks, wrap(total, max(width, _NARROWEST))))


def _cost_ms(findings: Sequence[Finding]) -> float | None:
    costs = [finding.cost_ms for finding in findings if finding.cost_ms is not None]
    return fsum(costs) if costs else None


def _group(findings: Sequence[Finding], layer_sum_ms: float | None, width: int) -> list[str]:
    heading = f"{click.style(findings[0].rule, bold=True)} ({len(findings):,})"
    cost_ms = _cost_ms(findings)
    if cost_ms is not None:
        heading += f"  {milliseconds(cost_ms)} ms" + (
            f", {cost_ms / layer_sum_ms:.1%}" if layer_sum_ms else ""
        )
    lines = [heading]
    costs = [milliseconds(finding.cost_ms) for finding in findings]
    cost_width = max(map(len, costs))
    for finding, cost in zip(findings, costs, strict=True):
        margin = "  " if cost_ms is None else f"  {cost:>{cost_width}}  "
        lines.append(margin + shorten(printable(", ".join(finding.layers)), width - len(margin)))
        lines += wrap(finding.detail, width, " " * (len(margin) + 2), most=2)
    return lines + wrap(findings[0].advice, width, "  Try: ", " " * 7)
