"""Pair the layers whose work is unchanged. Names and order only choose among those."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator

from perfwatch.engine.layer import Layer
from perfwatch.gate.matching.alignment import Match, align
from perfwatch.gate.matching.dataflow import elements, is_product
from perfwatch.gate.matching.names import is_numbered, operations
from perfwatch.gate.matching.pairing import BothSides, GroupedFlow, Pairing, between

# For each engine: a number for the work of each working layer, by position.
_WorkCounts = tuple[dict[int, int], dict[int, int]]

# The builder may run a layer this many places sooner or later than its neighbours.
_SCHEDULING_SLACK = 8


def pair_same_work(pairing: Pairing) -> None:
    work = _number_work(pairing)
    named = _pair_by_name(pairing, work)
    aligned = [pair for gap in between(named, _left_by(named, work)) for pair in _align(gap, work)]
    if named and _share_work(_left_by(named + aligned, work), work):
        # Names that leave equal work unmatched may have been renumbered: see if order alone does better.
        unnamed = _align(_left_by([], work), work)
        if len(unnamed) > len(named) + len(aligned):
            named, aligned = [], unnamed
    pairing.add_pairs(named + _add_rescheduled(aligned, _left_by(named + aligned, work), work))

    def beside(flow: GroupedFlow, position: int, neighbours: list[int]) -> Hashable:
        group = flow.group.get(neighbours[0]) if neighbours else None
        return None if group is None else (group, work[flow.index][position])

    free = pairing.free_work()
    if _share_work(free, work):
        pairing.pair_anywhere(free, lambda flow, at: beside(flow, at, flow.producers(at)))
        pairing.pair_anywhere(free, lambda flow, at: beside(flow, at, flow.consumers(at)))


def work_of(layer: Layer) -> Hashable:
    """What stays the same under another name, precision, layout or kernel."""
    if is_product(layer):
        # Not the output: a fused pooling shrinks it.
        size = layer.macs or (layer.params, elements(layer.outputs))
        return size, elements(layer.inputs)
    return layer.kind, elements(layer.inputs), elements(layer.outputs)


def _first_operation(layer: Layer) -> Hashable:
    return next(iter(operations(layer)), None)


def _number_work(pairing: Pairing) -> _WorkCounts:
    flows = pairing.base, pairing.head
    describe = _first_operation if pairing.names_only else work_of
    # A sum and an activation can be equal in size. Their labels part them, where both engines use those.
    labels = [
        {
            at: (layer.type, _first_operation(layer))
            for at in flow.working
            if (layer := flow.layers[at]).kind == "other" and not layer.macs
        }
        for flow in flows
    ]
    shared = {label for label in labels[0].values() if label[1]} & set(labels[1].values())
    types = {label[0] for label in labels[0].values()} & {label[0] for label in labels[1].values()}
    numbers: dict[Hashable, int] = {}
    work: _WorkCounts = {}, {}
    for flow in flows:
        for at in flow.working:
            label = None if pairing.names_only else labels[flow.index].get(at)
            told = label and (label if label in shared else label[0] in types and label[0])
            work[flow.index][at] = numbers.setdefault((describe(flow.layers[at]), told), len(numbers))
    return work


def _pair_by_name(pairing: Pairing, work: _WorkCounts) -> list[Match]:
    """Equal work under a name that each side uses once: the whole name, else a weight's or node's."""

    def names(flow: GroupedFlow, position: int, whole: bool) -> Iterable[str]:
        return (flow.layers[position].name,) if whole else flow.sources(position)

    pairs: list[Match] = []
    for whole in (True, False):
        base_free, head_free = _left_by(pairs, work)
        if not (base_free and head_free):
            break
        base, head = (
            unique_names((name, at) for at in free for name in names(flow, at, whole))
            for flow, free in ((pairing.base, base_free), (pairing.head, head_free))
        )
        taken: tuple[set[int], set[int]] = set(), set()
        for name in sorted(base.keys() & head.keys(), key=lambda name: (is_numbered(name), name)):
            x, y = base[name], head[name]
            if work[0][x] == work[1][y] and x not in taken[0] and y not in taken[1]:
                pairs.append((x, y))
                taken[0].add(x)
                taken[1].add(y)
    return pairs


def unique_names(uses: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The position behind each name that only one layer uses."""
    positions: dict[str, int] = {}
    for name, position in uses:
        positions[name] = -1 if name in positions else position
    return {name: position for name, position in positions.items() if position >= 0}


def _left_by(pairs: list[Match], work: _WorkCounts) -> BothSides:
    base, head = {x for x, _ in pairs}, {y for _, y in pairs}
    return [x for x in work[0] if x not in base], [y for y in work[1] if y not in head]


def _share_work(free: BothSides, work: _WorkCounts) -> bool:
    return not {work[0][x] for x in free[0]}.isdisjoint(work[1][y] for y in free[1])


def _align(gap: BothSides, work: _WorkCounts) -> list[Match]:
    base, head = gap
    return [(base[x], head[y]) for x, y in align([work[0][x] for x in base], [work[1][y] for y in head])]


def _add_rescheduled(aligned: list[Match], free: BothSides, work: _WorkCounts) -> list[Match]:
    """Pair the layers that only changed places, as a shortcut's convolution does with its block's."""
    if not _share_work(free, work):
        return aligned
    paired: dict[int, BothSides] = {}
    for x, y in sorted(aligned):
        base, head = paired.setdefault(work[0][x], ([], []))
        base.append(x)
        head.append(y)
    unmatched: dict[int, BothSides] = {}
    for side in (0, 1):
        for position in free[side]:
            unmatched.setdefault(work[side][position], ([], []))[side].append(position)
    places = [{position: place for place, position in enumerate(side)} for side in work]
    for number, left in unmatched.items():
        base, head = paired.setdefault(number, ([], []))
        for x, y in list(_within_reach(left, (base, head), places)):
            base.append(x)
            head.append(y)
    return [pair for base, head in paired.values() for pair in zip(sorted(base), sorted(head), strict=True)]


def _within_reach(left: BothSides, paired: BothSides, places: list[dict[int, int]]) -> Iterator[Match]:
    """Taking in two more layers of one kind shifts the pairs between them, which must cross few others."""
    base, head = left[0][::-1], left[1][::-1]
    while base and head:
        ranks = bisect_left(paired[0], base[-1]), bisect_left(paired[1], head[-1])
        sooner = 0 if ranks[0] < ranks[1] else 1
        shifted = abs(ranks[0] - ranks[1])
        if shifted:
            first, last = (base, head)[sooner][-1], paired[sooner][max(ranks) - 1]
            if places[sooner][last] - places[sooner][first] - shifted > _SCHEDULING_SLACK:
                (base, head)[sooner].pop()
                continue
        yield base.pop(), head.pop()
