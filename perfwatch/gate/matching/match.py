"""Match two engines' layers by the work that they do. docs/explanations.md gives the steps."""

from perfwatch.engine.derive import Engine
from perfwatch.engine.layer import Layer
from perfwatch.engine.stages import are_stages

Group = tuple[tuple[int, ...], tuple[int, ...]]


def match_layers(base: Engine, head: Engine) -> list[Group]:
    """Positions of the layers that do the same work. Each layer is in exactly one group.

    One side is empty for a layer that was added or removed. Groups come in the head's order,
    and the removed layers last.
    """
    if len(base.layers) == len(head.layers) and all(map(_is_same_layer, base.layers, head.layers)):
        return [((position,), (position,)) for position in range(len(head.layers))]
    if not (base.layers and head.layers):  # unknown, which is not the same as all added or removed
        return [(tuple(range(len(base.layers))), tuple(range(len(head.layers))))]
    if are_stages(head.layers):
        return _by_name(base, head)
    # Most commits leave the layers as they were, and need none of these.
    from perfwatch.gate.matching.changed_work import pair_changed_work
    from perfwatch.gate.matching.pairing import Pairing
    from perfwatch.gate.matching.pass_through import pair_pass_throughs
    from perfwatch.gate.matching.same_work import pair_same_work

    pairing = Pairing(base, head)
    pair_same_work(pairing)
    pair_changed_work(pairing)
    pair_pass_throughs(pairing)
    groups = [(tuple(sorted(old)), tuple(sorted(new))) for old, new in pairing.groups]
    groups += [((), (position,)) for position in pairing.head.free(range(len(head.layers)))]
    groups.sort(key=lambda group: group[1])
    return groups + [((position,), ()) for position in pairing.base.free(range(len(base.layers)))]


def _by_name(base: Engine, head: Engine) -> list[Group]:
    """A stage's name is all that is known of its work."""
    left: dict[str, tuple[int, ...]] = {layer.name: (position,) for position, layer in enumerate(base.layers)}
    groups: list[Group] = [
        (left.pop(layer.name, ()), (position,)) for position, layer in enumerate(head.layers)
    ]
    return groups + [(positions, ()) for positions in left.values()]


def _is_same_layer(old: Layer, new: Layer) -> bool:
    return old.name == new.name and old.kind == new.kind and old.macs == new.macs and old.inputs == new.inputs
