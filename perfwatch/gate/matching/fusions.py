"""Group the layers that are one kernel in one engine and several in the other."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate

from perfwatch.engine.layer import Layer
from perfwatch.gate.matching.dataflow import elements, is_product
from perfwatch.gate.matching.names import operations
from perfwatch.gate.matching.pairing import BothSides, GroupedFlow, Pairing

_MOST_PARTS = 16  # of one product; it bounds the search
_MOST_BETWEEN = 2  # new layers between two that used to fuse


def group_split_products(pairing: Pairing, gap: BothSides) -> None:
    """A product whose multiply-accumulates are the sum of several: fused Q, K and V, or attention."""
    for whole, parts in ((pairing.base, pairing.head), (pairing.head, pairing.base)):
        free = parts.free(gap[parts.index])
        products = [index for index, position in enumerate(free) if parts.layers[position].macs]
        sizes = [parts.layers[free[index]].macs or 0 for index in products]
        start = 0
        for position in whole.free(gap[whole.index]) if len(products) > 1 else ():
            if found := _run_with_sum(sizes, start, whole.layers[position].macs or 0):
                first, start = found
                several = free[products[first] : products[start - 1] + 1]
                pairing.add(*(([position], several) if whole is pairing.base else (several, [position])))


def _run_with_sum(sizes: list[int], start: int, wanted: int) -> tuple[int, int] | None:
    for first in range(start, min(start + _MOST_PARTS, len(sizes))):
        for end, total in enumerate(accumulate(sizes[first : first + _MOST_PARTS]), first + 1):
            if total == wanted and end - first > 1:
                return first, end
            if total >= wanted:
                break
    return None


def group_subgraph(pairing: Pairing, gap: BothSides) -> None:
    """An opaque layer stands for whatever the other engine runs in its place."""
    base, head = pairing.base.free(gap[0]), pairing.head.free(gap[1])
    opaque = [
        [flow.layers[position].kind == "opaque" for position in side]
        for flow, side in ((pairing.base, base), (pairing.head, head))
    ]
    is_one_side_opaque = any(all(ours) and not any(theirs) for ours, theirs in (opaque, opaque[::-1]))
    if base and head and is_one_side_opaque:
        pairing.add(base, head)


def absorb_unfused(pairing: Pairing) -> None:
    """Add a free layer to its neighbour's group, where the other engine does its work in that group."""
    for flow, other in ((pairing.base, pairing.head), (pairing.head, pairing.base)):
        fusions: dict[int, _Fusion] = {}
        free = flow.free(flow.working)
        for follows, neighbours in ((True, flow.producers), (False, flow.consumers)):
            for position in flow.free(free if follows else reversed(free)):
                for neighbour in _past_free_layers(flow, position, neighbours):
                    group = flow.group[neighbour]
                    if group not in fusions:
                        fusions[group] = _Fusion(flow, other, pairing.groups[group])
                    if fusions[group].takes(position, flow.layers[neighbour], follows):
                        pairing.join(flow, position, group)
                        break


def _past_free_layers(
    flow: GroupedFlow, position: int, neighbours: Callable[[int], list[int]]
) -> Iterator[int]:
    """The nearest layers with a group. A new layer in between is often what broke the fusion."""
    for _ in range(_MOST_BETWEEN + 1):
        found = neighbours(position)
        yield from (neighbour for neighbour in found if neighbour in flow.group)
        if len(found) != 1 or found[0] in flow.group or is_product(flow.layers[found[0]]):
            return
        position = found[0]


class _Fusion:
    """What a group does in the other engine that its layers in this one do not account for."""

    def __init__(self, flow: GroupedFlow, other: GroupedFlow, group: BothSides) -> None:
        mine = [flow.layers[position] for position in group[flow.index]]
        self._half = flow
        self._theirs = theirs = [other.layers[position] for position in sorted(group[other.index])]
        self._sources = {source for position in group[other.index] for source in other.sources(position)}
        self._operations = Counter(word for layer in theirs for word in operations(layer))
        kept = [word for layer in mine for word in operations(layer)]
        names_agree = not self._operations.keys().isdisjoint(kept)
        self._operations.subtract(kept)
        # Where the names say what is missing, there is no need to guess it from the attributes.
        self._may_guess = not (names_agree and +self._operations)
        self._activations = sum(map(_has_activation, theirs)) - sum(map(_has_activation, mine))
        self._operands = sum(len(layer.inputs) - 1 for layer in theirs if layer.kind == "convolution")
        self._operands -= sum(len(layer.inputs) - 1 for layer in mine)
        self._macs = sum(layer.macs or 0 for layer in theirs) - sum(layer.macs or 0 for layer in mine)

    def takes(self, position: int, neighbour: Layer, follows: bool) -> bool:
        layer = self._half.layers[position]
        words = operations(layer)
        named = not self._sources.isdisjoint(self._half.sources(position))
        if is_product(layer):
            fits = named and (self._macs > 0 or any(other.macs is None for other in self._theirs))
        else:
            fits = (
                named
                or (bool(words) and all(self._operations[word] > 0 for word in words))
                or self._restores_size(layer, neighbour, follows)
                or (follows and self._may_guess and self._takes_epilogue(layer))
            )
        if fits:
            self._operations.subtract(words)
            self._macs -= layer.macs or 0
        return fits

    def _restores_size(self, layer: Layer, neighbour: Layer, follows: bool) -> bool:
        """Only with this layer does the group read or write what the other engine's does."""
        if follows:
            sizes = neighbour.outputs, layer.outputs, self._theirs[-1].outputs
        else:
            sizes = neighbour.inputs, layer.inputs, self._theirs[0].inputs
        without, with_it, theirs = map(elements, sizes)
        return theirs is not None and with_it == theirs != without

    def _takes_epilogue(self, layer: Layer) -> bool:
        """A residual sum or an activation that the convolution no longer applies itself."""
        if layer.kind != "other" or not layer.outputs or elements(layer.inputs) != elements(layer.outputs):
            return False
        if len(layer.inputs) > 1 and self._operands > 0:
            self._operands -= 1
            return True
        self._activations -= 1
        return self._activations >= 0


def _has_activation(layer: Layer) -> bool:
    exported = layer.exported
    return str(exported.get("Activation", exported.get("ConvActivation", "NONE"))) != "NONE"
