"""Operators that took another's place, and those that came between the parts of a fusion."""

from collections.abc import Iterator

from perfwatch.gate.explain.matched import Matched, MatchedSide, RootCause
from perfwatch.gate.explain.operators import (
    computing,
    joined,
    missing_from,
    operator_name,
    operators,
    surely_alike,
)
from perfwatch.gate.matching.dataflow import is_product

_LONGEST_EDIT = 8  # layers: an activation that is written out takes about five
_NETWORK_INPUT = -1


def operator_edits(matched: Matched) -> Iterator[RootCause]:
    # By the matched change that they follow, the layers that only one engine has.
    edits: dict[int, list[int]] = {}
    for index in matched.changed:
        change = matched.changes[index]
        old, new = change.base_positions, change.head_positions
        if old and new:
            if len(old) + len(new) > 2 or not surely_alike(matched.base.flow, matched.head.flow, *old, *new):
                edits.setdefault(index, [])
        elif (anchor := _anchor(matched, index)) is not None:
            edits.setdefault(anchor, []).append(index)
    for anchor, followers in edits.items():
        if root := _replacement(matched, anchor, followers) or _obstacle(matched, anchor, followers):
            yield root


def _anchor(matched: Matched, index: int) -> int | None:
    side = matched.side_of(index)
    position = side.positions[index][0]
    if side.flow.is_chain or not operators(side.flow, position):
        return None
    for _ in range(_LONGEST_EDIT):
        if is_product(side.flow.layers[position]):
            return None
        if not (producers := side.flow.producers(position)):
            return _NETWORK_INPUT
        position = max(producers)
        change = matched.changes[side.change_of[position]]
        if change.base_positions and change.head_positions:
            return side.change_of[position]
    return None


def _positions(side: MatchedSide, indices: list[int]) -> list[int]:
    return sorted(position for index in indices for position in side.positions[index])


def _replacement(matched: Matched, anchor: int, followers: list[int]) -> RootCause | None:
    own = [] if anchor == _NETWORK_INPUT else [anchor]
    sides = matched.base, matched.head
    was, now = (computing(side.flow, _positions(side, own + followers)) for side in sides)
    if was == now:
        return None
    old, new = joined(missing_from(was, now)), joined(missing_from(now, was))
    if not (old and new):
        return None
    fused_before, fused_now = (computing(side.flow, _positions(side, own)) for side in sides)
    headline = f"{old} became {new}"
    advice = f"Go back to {old}, unless the model needs {new}."
    is_split = any(matched.changes[index].cause == "fusion_lost" for index in own)
    if missing_from(fused_before, now) and (is_split or not missing_from(fused_now, was)):
        headline += ", which is not fused"
        advice = f"Go back to {old}, or use another operator that fuses: {new} runs as a kernel of its own."
    return RootCause(headline, advice, followers if fused_before == fused_now else own + followers)


def _obstacle(matched: Matched, anchor: int, followers: list[int]) -> RootCause | None:
    cause = None if anchor == _NETWORK_INPUT else matched.changes[anchor].cause
    if cause not in ("fusion_lost", "fusion_gained"):
        return None
    whole, split = (matched.base, matched.head) if cause == "fusion_lost" else (matched.head, matched.base)
    parts = split.positions[anchor]
    between = [
        index for index in followers if split.positions[index] and split.positions[index][0] < parts[-1]
    ]
    fused = [word for position in whole.positions[anchor] for word in operators(whole.flow, position)]
    # An operator in a layer of its own counts whatever it is, since a Cast or a Reshape splits a fusion too.
    words = [word for position in _positions(split, between) for word in operators(split.flow, position)]
    if not missing_from(fused, (word for position in parts for word in operators(split.flow, position))):
        words += computing(split.flow, parts[1:])
    if not (fused and (obstacle := joined(missing_from(words, fused)))):
        return None
    fusion = operator_name(whole.flow, whole.positions[anchor])
    if cause == "fusion_gained":
        return RootCause(f"{obstacle} is gone, so {fusion} is fused", None, [anchor, *between])
    return RootCause(
        f"a new {obstacle} breaks the fused {fusion}",
        f"Remove the {obstacle}, or move it behind the last operator of {fusion}, so that they fuse again.",
        [anchor, *between],
    )
