"""Tie together the changes that have one reason, and name each change's operator and block."""

from collections.abc import Iterator

from msgspec.structs import replace

from perfwatch.gate.explain.blocks import Blocks
from perfwatch.gate.explain.machine import common_slowdown
from perfwatch.gate.explain.matched import Matched, RootCause
from perfwatch.gate.explain.operator_edits import operator_edits
from perfwatch.gate.explain.operators import operator_name
from perfwatch.gate.explain.precision_shifts import precision_shifts
from perfwatch.gate.explain.round_trips import round_trip
from perfwatch.gate.matching.dataflow import Dataflow
from perfwatch.gate.verdict import Change


def with_root_causes(base: Dataflow, head: Dataflow, changes: list[Change]) -> list[Change]:
    matched = Matched(base, head, changes)
    roots: dict[int, RootCause] = {}
    # The first that claims a change keeps it.
    for find in (common_slowdown, precision_shifts, operator_edits, _round_trips):
        found = {index: root for root in find(matched) for index in root.members if index not in roots}
        roots |= found
        if found and find is not common_slowdown:
            roots |= {index: root for index, root in _side_effects(matched, found) if index not in roots}
    blocks = {side: Blocks(side.flow) for side in (matched.base, matched.head)}
    explained = list(changes)
    for index in {*matched.changed, *roots}:
        change, root = changes[index], roots.get(index)
        # A fusion is named after the one layer that it was or became.
        side = matched.base if change.cause == "fusion_lost" else matched.side_of(index)
        placed = matched.side_of(index)
        positions = side.positions[index]
        layer = side.flow.layers[positions[0]]
        costs = change.delta_ms is None or change.delta_ms > 0 or change.cause == "reformat_added"
        explained[index] = replace(
            change,
            operator=None
            if layer.is_reformat and layer.type != "Cast"
            else operator_name(side.flow, positions),
            block=blocks[placed].of(placed.positions[index][0]),
            root_cause=root.headline if root else None,
            advice=root.advice if root and root.advice and costs else change.advice,
        )
    return explained


def _round_trips(matched: Matched) -> Iterator[RootCause]:
    head = matched.head
    for index in matched.changed:
        change = matched.changes[index]
        if change.cause == "reformat_added" and (trip := round_trip(head.flow, change.head_positions[0])):
            inside = {head.change_of[position] for position in trip.layers}
            changed = [member for member in inside if matched.changes[member].cause != "same_kernel"]
            yield RootCause(trip.headline, trip.advice, [index, *changed])


def _side_effects(matched: Matched, roots: dict[int, RootCause]) -> Iterator[tuple[int, RootCause]]:
    """The reformats beside a root cause's layers, and neighbours that took over some of their work."""
    for index in matched.changed:
        if index in roots:
            continue
        side = matched.side_of(index)
        layer = side.flow.layers[side.positions[index][0]]
        for neighbour in sorted(roots.keys() & side.neighbours(index)):
            if layer.is_reformat or _took_work(matched, index, neighbour):
                yield index, roots[neighbour]
                break


def _took_work(matched: Matched, index: int, giver: int) -> bool:
    layers = matched.base.flow.layers, matched.head.flow.layers
    had = {node for position in matched.base.positions[giver] for node in layers[0][position].onnx_nodes}
    has = (node for position in matched.head.positions[index] for node in layers[1][position].onnx_nodes)
    change = matched.changes[index]
    return change.cause == "tactic" and (change.delta_ms or 0) > 0 and not had.isdisjoint(has)
