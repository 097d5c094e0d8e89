"""The groups found so far while two engines are matched, and the ways to add to them."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable
from functools import cache

from perfwatch.engine.derive import Engine
from perfwatch.gate.matching.alignment import Match, align, in_order
from perfwatch.gate.matching.dataflow import Dataflow, has_tensors
from perfwatch.gate.matching.names import sources

BothSides = tuple[list[int], list[int]]  # positions of layers: in the base, and in the head


class GroupedFlow(Dataflow):
    """One engine of the two, with the group of each layer that has one."""

    def __init__(self, engine: Engine, index: int, as_chain: bool) -> None:
        super().__init__(engine, as_chain)
        self.index = index  # of this engine's layers within a group
        self.group: dict[int, int] = {}
        self.sources = cache(lambda position: sources(engine.layers[position]))

    def free(self, positions: Iterable[int]) -> list[int]:
        return [position for position in positions if position not in self.group]


# What must be equal in two layers for them to pair. None pairs with nothing.
Key = Callable[[GroupedFlow, int], Hashable]


class Pairing:
    def __init__(self, base: Engine, head: Engine) -> None:
        # Only what both exports tell can be compared.
        self.names_only = not (has_tensors(base) and has_tensors(head))
        self.base = GroupedFlow(base, 0, self.names_only)
        self.head = GroupedFlow(head, 1, self.names_only)
        self.groups: list[BothSides] = []

    def add(self, base: list[int], head: list[int]) -> None:
        number = len(self.groups)
        for position in base:
            self.base.group[position] = number
        for position in head:
            self.head.group[position] = number
        self.groups.append((base, head))

    def add_pairs(self, pairs: Iterable[Match]) -> None:
        for base, head in pairs:
            self.add([base], [head])

    def join(self, flow: GroupedFlow, position: int, group: int) -> None:
        flow.group[position] = group
        self.groups[group][flow.index].append(position)

    def free_work(self) -> BothSides:
        return self.base.free(self.base.working), self.head.free(self.head.working)

    def gaps(self) -> list[BothSides]:
        """Working layers still free on both sides, between the same two groups."""
        free = self.free_work()
        return between(((base[0], head[0]) for base, head in self.groups), free) if all(free) else []

    def pair_anywhere(self, candidates: BothSides, key: Key) -> None:
        """Pair the free candidates that have equal keys, first with first."""
        base, head = self.base.free(candidates[0]), self.head.free(candidates[1])
        if not (base and head):
            return
        waiting: dict[Hashable, list[int]] = {}
        for position in reversed(base):
            waiting.setdefault(key(self.base, position), []).append(position)
        waiting.pop(None, None)
        for position in head:
            if equals := waiting.get(key(self.head, position)):
                self.add([equals.pop()], [position])

    def pair_in_order(self, gap: BothSides, key: Key) -> None:
        """Pair the free layers of a gap that have equal keys, without crossing."""
        base, head = (
            [(position, value) for position in flow.free(side) if (value := key(flow, position)) is not None]
            for flow, side in zip((self.base, self.head), gap, strict=True)
        )
        if base and head:
            aligned = align([value for _, value in base], [value for _, value in head])
            self.add_pairs((base[x][0], head[y][0]) for x, y in aligned)


def between(pairs: Iterable[Match], free: BothSides) -> list[BothSides]:
    """Sort free positions into the stretches that `pairs` leave open on both sides."""
    anchors = in_order(pairs)
    gaps: dict[int, BothSides] = {}
    for side in (0, 1):
        edges = [anchor[side] for anchor in anchors]
        for position in free[side]:
            gaps.setdefault(bisect_left(edges, position), ([], []))[side].append(position)
    return [gap for gap in gaps.values() if all(gap)]
