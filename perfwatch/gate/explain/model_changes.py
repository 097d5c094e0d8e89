"""What changed in the ONNX graph."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise

from msgspec.structs import replace

from perfwatch.engine.formats import volume
from perfwatch.engine.kinds import MULTIPLYING, kind_of_type
from perfwatch.engine.model_graph import ModelGraph, Node
from perfwatch.gate.matching.alignment import Match, align

_MOST_NAMED = 3
_LEAST_SHARE = 0.01  # of the stored weights; below it lie scales and indices


def describe_model_changes(base: ModelGraph, head: ModelGraph) -> list[str]:
    """`6 Relu → Softplus`, `added 2 Cast`, `opset 17 → 18`. Nodes that only compute shapes are left out."""
    if not (base.authoring and head.authoring):
        base, head = replace(base, authoring=None), replace(head, authoring=None)
    old, new = _operators(base), _operators(head)
    equal = align([node.op for node in old], [node.op for node in new])
    was, now = (Counter(node.op for node in nodes) for nodes in (old, new))
    removed, added = was - now, now - was
    retyped: Counter[str] = Counter()
    for before, after in _in_each_others_place(old, new, equal):
        if removed[before] and added[after]:
            removed[before] -= 1
            added[after] -= 1
            retyped[f"{before} → {after}"] += 1
    edited: Counter[str] = Counter()
    if base.authoring and head.authoring and base.opset == head.opset:
        for x, y in equal:
            # Where nodes came or went, two of one type may only seem to be in each other's place.
            if was == now or old[x].name == new[y].name:
                edits = changed_attributes(
                    base.authoring.attributes.get(old[x].name, {}),
                    head.authoring.attributes.get(new[y].name, {}),
                )
                edited.update(f"{new[y].op}'s {key} {before} → {after}" for key, before, after in edits)
    phrases = [
        verb + _counted(counts)
        for verb, counts in (("", retyped), ("added ", +added), ("removed ", +removed), ("", edited))
        if counts
    ]
    types = _weight_types(base), _weight_types(head)
    if all(types) and types[0] != types[1]:
        phrases.append(f"weights {types[0]} → {types[1]}")
    if base.opset and head.opset and base.opset != head.opset:
        phrases.append(f"opset {base.opset} → {head.opset}")
    return phrases


def changed_attributes(was: Mapping[str, str], now: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """The name and both values. One that only a side sets may be at its default, so it is left out."""
    return ((key, was[key], value) for key, value in now.items() if was.get(key, value) != value)


def _operators(graph: ModelGraph) -> list[Node]:
    """The nodes under their author's names. An activation's last node, a Mul, stands for all of it."""
    parts = graph.authoring.activations if graph.authoring else {}
    return [
        replace(node, op=graph.operator_of(node))
        for node in graph.nodes
        if node.name not in parts or node.op == "Mul"
    ]


def _in_each_others_place(
    base: list[Node], head: list[Node], equal: list[Match]
) -> Iterator[tuple[str, str]]:
    """Between the same unchanged nodes, those that read and write the same shapes."""
    for (x, y), (x_end, y_end) in pairwise([(-1, -1), *equal, (len(base), len(head))]):
        waiting: dict[object, list[Node]] = {}
        for node in reversed(base[x + 1 : x_end]):
            waiting.setdefault(_role(node), []).append(node)
        for node in head[y + 1 : y_end]:
            if alike := waiting.get(_role(node)):
                yield alike.pop().op, node.op


def _role(node: Node) -> object:
    return kind_of_type(node.op) in MULTIPLYING, node.inputs[:1], node.outputs[:1]


def _counted(counts: Counter[str]) -> str:
    named = [f"{count:,} {what}" for what, count in counts.most_common(_MOST_NAMED)]
    rest = counts.total() - sum(count for _, count in counts.most_common(_MOST_NAMED))
    return f"{', '.join(named)} and {rest:,} more" if rest else ", ".join(named)


def _weight_types(graph: ModelGraph) -> str:
    sizes: Counter[str] = Counter()
    for weight in graph.weights:
        if weight.dtype and len(weight.dims) > 1:
            sizes[weight.dtype] += volume(weight.dims) or 0
    return "+".join(sorted(dtype for dtype, size in sizes.items() if size > _LEAST_SHARE * sizes.total()))
