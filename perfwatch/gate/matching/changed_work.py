"""Group the working layers that have no equal in the other engine."""

from collections.abc import Hashable

from perfwatch.gate.matching.dataflow import elements, is_product
from perfwatch.gate.matching.fusions import absorb_unfused, group_split_products, group_subgraph
from perfwatch.gate.matching.names import is_numbered
from perfwatch.gate.matching.pairing import BothSides, GroupedFlow, Pairing
from perfwatch.gate.matching.same_work import unique_names, work_of


def pair_changed_work(pairing: Pairing) -> None:
    """Products go first, since the layers that fuse into them need their groups."""
    for gap in pairing.gaps():
        # Before any sum of MACs, which a layer that grew can equal by chance.
        pairing.pair_anywhere(gap, _same_name_and_weights)
        group_split_products(pairing, gap)
        group_subgraph(pairing, gap)
        _pair_by_source(pairing, gap, numbered_too=True)
    for key in (_same_weights, _any_product):
        for gap in pairing.gaps():
            pairing.pair_in_order(gap, key)
    absorb_unfused(pairing)
    grouped = len(pairing.groups)
    _pair_by_source(pairing, pairing.free_work(), numbered_too=False)
    for gap in pairing.gaps():
        if not pairing.names_only:
            pairing.pair_in_order(gap, lambda flow, position: work_of(flow.layers[position]))
            pairing.pair_in_order(gap, _same_type)
            pairing.pair_in_order(gap, _may_multiply)
        elif len(gap[0]) == len(gap[1]):
            pairing.add_pairs(zip(*gap, strict=True))
        else:
            pairing.add(*gap)
    if len(pairing.groups) > grouped:
        absorb_unfused(pairing)


def _pair_by_source(pairing: Pairing, gap: BothSides, numbered_too: bool) -> None:
    """Layers made from the same node, whose work differs."""
    if not all(gap):
        return
    base, head = (
        unique_names((source, at) for at in flow.free(side) for source in flow.sources(at))
        for flow, side in ((pairing.base, gap[0]), (pairing.head, gap[1]))
    )
    for source in sorted(base.keys() & head.keys(), key=lambda name: (base[name] + head[name], name)):
        x, y = base[source], head[source]
        if x in pairing.base.group or y in pairing.head.group:
            continue
        old, new = pairing.base.layers[x], pairing.head.layers[y]
        alike = is_product(old) == is_product(new) or old.macs is None or new.macs is None
        if alike and (numbered_too or not is_numbered(source)):
            pairing.add([x], [y])


def _same_name_and_weights(flow: GroupedFlow, position: int) -> Hashable:
    layer = flow.layers[position]
    return (layer.name, layer.params) if is_product(layer) and layer.params else None


def _same_weights(flow: GroupedFlow, position: int) -> Hashable:
    layer = flow.layers[position]
    return (layer.params or layer.kind) if is_product(layer) else None


def _any_product(flow: GroupedFlow, position: int) -> Hashable:
    return is_product(flow.layers[position]) or None


def _may_multiply(flow: GroupedFlow, position: int) -> Hashable:
    """A generated kernel can be a product whose cost is not known."""
    layer = flow.layers[position]
    return elements(layer.outputs) if layer.macs != 0 else None


def _same_type(flow: GroupedFlow, position: int) -> Hashable:
    layer = flow.layers[position]
    return layer.type if layer.kind == "other" else layer.kind
