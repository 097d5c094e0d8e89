"""Match two engines' layers by the work that they do. docs/explanations.md gives the steps."""

from collections.abc import Hashable

from perfwatch.engine.derive import Engine
from perfwatch.gate.dataflow import is_carrier, is_product
from perfwatch.gate.fusions import absorb_unfused, group_split_products, group_subgraph
from perfwatch.gate.names import is_numbered
from perfwatch.gate.pairing import Gap, Half, Key, Pairing, volume
from perfwatch.gate.same_work import pair_same_work, sole_owners

Group = tuple[tuple[int, ...], tuple[int, ...]]

_NETWORK_EDGE = -1


def match_layers(base: Engine, head: Engine) -> list[Group]:
    """Positions of the layers that do the same work. Each layer is in exactly one group.

    One side is empty for a layer that was added or removed. Groups come in the head's order,
    and the removed layers last.
    """
    if _same_engine(base, head):
        return [((position,), (position,)) for position in range(len(head.layers))]
    if not (base.layers and head.layers):  # unknown, which is not the same as all added or removed
        return [(tuple(range(len(base.layers))), tuple(range(len(head.layers))))]
    pairing = Pairing(base, head)
    pair_same_work(pairing)
    _pair_changed_work(pairing)
    _pair_carriers(pairing)
    groups = [(tuple(sorted(base)), tuple(sorted(head))) for base, head in pairing.groups]
    groups += [((), (position,)) for position in pairing.head.free(range(len(head.layers)))]
    groups.sort(key=lambda group: group[1])
    return groups + [((position,), ()) for position in pairing.base.free(range(len(base.layers)))]


def _same_engine(base: Engine, head: Engine) -> bool:
    return (
        base.measurement.layer_info == head.measurement.layer_info
        and len(base.layers) == len(head.layers)
        and all(
            (old.name, old.kind, old.inputs) == (new.name, new.kind, new.inputs)
            for old, new in zip(base.layers, head.layers, strict=True)
        )
    )


def _pair_changed_work(pairing: Pairing) -> None:
    """Products go first, since the layers that fuse into them need their groups."""
    for gap in pairing.gaps():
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
            pairing.pair_in_order(gap, _same_type)
            pairing.pair_in_order(gap, _may_multiply)
        elif len(gap[0]) == len(gap[1]):
            pairing.add_pairs(zip(*gap, strict=True))
        else:
            pairing.add(*gap)
    if len(pairing.groups) > grouped:
        absorb_unfused(pairing)


def _pair_by_source(pairing: Pairing, gap: Gap, numbered_too: bool) -> None:
    """Layers made from the same node, whose work differs."""
    if not all(gap):
        return
    base, head = (
        sole_owners((source, at) for at in half.free(side) for source in half.sources(at))
        for half, side in ((pairing.base, gap[0]), (pairing.head, gap[1]))
    )
    for source in sorted(base.keys() & head.keys(), key=lambda name: (base[name] + head[name], name)):
        x, y = base[source], head[source]
        if x in pairing.base.group or y in pairing.head.group:
            continue
        old, new = pairing.base.layers[x], pairing.head.layers[y]
        alike = is_product(old) == is_product(new) or old.macs is None or new.macs is None
        if alike and (numbered_too or not is_numbered(source)):
            pairing.add([x], [y])


def _same_weights(half: Half, position: int) -> Hashable:
    layer = half.layers[position]
    return (layer.params or layer.kind) if is_product(layer) else None


def _any_product(half: Half, position: int) -> Hashable:
    return is_product(half.layers[position]) or None


def _may_multiply(half: Half, position: int) -> Hashable:
    """A generated kernel can be a product whose cost is not known."""
    layer = half.layers[position]
    return volume(layer.outputs) if layer.macs != 0 else None


def _same_type(half: Half, position: int) -> Hashable:
    layer = half.layers[position]
    return layer.type if layer.kind == "other" else layer.kind


def _pair_carriers(pairing: Pairing) -> None:
    """A reformat or a no-op is known by the layers on either side of it."""

    def group_of(half: Half, neighbour: int | None) -> Hashable:
        # A neighbour without a group is in this engine only, so it equals nothing in the other.
        return _NETWORK_EDGE if neighbour is None else half.group.get(neighbour, (half.index, neighbour))

    def by(producer: bool, consumer: bool, conversion: bool) -> Key:
        def key(half: Half, position: int) -> Hashable:
            layer = half.layers[position]
            return (
                layer.is_reformat,
                producer and group_of(half, half.producer(position)),
                consumer and group_of(half, half.consumer(position)),
                pairing.names_only or volume(layer.outputs),
                conversion and (layer.name if pairing.names_only else _conversion(half, position)),
            )

        return key

    base, head = (
        [position for position, layer in enumerate(half.layers) if is_carrier(layer)]
        for half in (pairing.base, pairing.head)
    )
    for key in (by(True, True, True), by(True, True, False), by(True, False, True), by(False, True, True)):
        pairing.pair_anywhere((base, head), key)

    def resized(half: Half, position: int) -> Hashable:
        ends = group_of(half, half.producer(position)), group_of(half, half.consumer(position))
        return half.layers[position].is_reformat, ends

    def now_free(half: Half, position: int) -> Hashable:
        """A reshape is a kernel in one layout, and a no-op in another."""
        layer = half.layers[position]
        return (layer.name, volume(layer.outputs)) if layer.kind in ("noop", "other") else None

    pairing.pair_anywhere((base, head), resized)
    pairing.pair_anywhere((base, pairing.head.working), now_free)
    pairing.pair_anywhere((pairing.base.working, head), now_free)


def _conversion(half: Half, position: int) -> Hashable:
    layer = half.layers[position]
    return tuple((tensor.dtype, tensor.layout) for tensor in layer.inputs[:1] + layer.outputs[:1])
