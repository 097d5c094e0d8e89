"""Findings by rule, with what each block repeats told once."""

from collections.abc import Hashable, Iterable
from math import fsum
from typing import NamedTuple

from perfwatch.engine.derive import Engine
from perfwatch.engine.layer import Layer
from perfwatch.gate.explain.blocks import Blocks
from perfwatch.gate.explain.lint import Finding, LintRule, Located, locate_findings
from perfwatch.gate.explain.ranking import repeats
from perfwatch.gate.matching.dataflow import Dataflow, elements


class Repeated(NamedTuple):
    """Findings with one remedy, on layers of one type, size and format."""

    first: Finding  # the costliest
    topic: str  # the same for all with that remedy
    findings: int
    blocks: int | None
    cost_ms: float | None


class FindingGroup(NamedTuple):
    rule: LintRule
    rows: list[Repeated]
    findings: int
    cost_ms: float | None


def group_findings(engine: Engine) -> list[FindingGroup]:
    """The costliest first, and so are each one's rows."""
    flow = Dataflow(engine)
    blocks = Blocks(flow)
    alike: dict[LintRule, dict[Hashable, list[Located]]] = {}
    for found in locate_findings(flow):
        outline = _outline(flow.layers[found.position]) or found.position
        alike.setdefault(found.finding.rule, {}).setdefault((found.topic, outline), []).append(found)
    groups = []
    for rule, by_outline in alike.items():
        rows = [
            Repeated(
                some[0].finding,
                some[0].topic,
                len(some),
                repeats([blocks.of(located.position) for located in some]),
                total_cost_ms(located.finding for located in some),
            )
            for some in by_outline.values()
        ]
        rows.sort(key=lambda row: -(row.cost_ms or 0))
        count = sum(row.findings for row in rows)
        groups.append(FindingGroup(rule, rows, count, total_cost_ms(rows)))
    return sorted(groups, key=lambda group: -(group.cost_ms or 0))


def by_remedy(rows: Iterable[Repeated]) -> list[list[Repeated]]:
    alike: dict[str, list[Repeated]] = {}
    for row in rows:
        alike.setdefault(row.topic, []).append(row)
    return list(alike.values())


def total_cost_ms(costed: Iterable[Finding | Repeated]) -> float | None:
    costs = [item.cost_ms for item in costed if item.cost_ms is not None]
    return fsum(costs) if costs else None


def _outline(layer: Layer) -> Hashable:
    """None where the export gives no tensors."""
    formats = tuple((tensor.dtype, tensor.layout) for tensor in layer.inputs[:1] + layer.outputs[:1])
    return (layer.type, layer.macs, elements(layer.outputs), formats) if formats else None
