"""Put an optimised graph into one fixed form.

ONNX Runtime names and orders its nodes differently in each process, which would look like a new engine.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import onnx

from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.runners.build.source import declared_inputs
from perfwatch.runners.ort.provenance import source_positions

_NAMES_SHOWN = 4


def settle(engine: Path, source: Path) -> None:
    """Name each node after its source nodes, and list those in its `doc_string` as TensorRT's `Metadata`."""
    model, original = onnx.ModelProto.FromString(engine.read_bytes()), load_without_weights(source).graph
    graph = model.graph
    computed = _depending_on_inputs(original)
    ranks = []
    for node, positions in zip(graph.node, source_positions(graph, original), strict=True):
        sources = [original.node[position] for position in positions]
        node.name = _name(node, [origin for origin in sources if origin.output[0] in computed])
        node.doc_string = "\x1e".join(f"[ONNX Layer: {_label(origin)}]" for origin in sources)
        ranks.append((max(positions, default=-1), node.name, node.output[0]))
        for member in (node, *_inner_nodes(node)):
            member.attribute.sort(key=lambda attribute: attribute.name)
    places = {graph.node[at].output[0]: place for place, at in enumerate(_in_order(graph.node, ranks))}
    graph.node.sort(key=lambda node: places.get(node.output[0], 0))
    # The profiler tells nodes apart by name alone, those in subgraphs too.
    seen = Counter(inner.name for node in graph.node for inner in _inner_nodes(node))
    for node in graph.node:
        seen[node.name] += 1
        if seen[node.name] > 1:
            node.name += f" ({seen[node.name]})"
    # Before IR 4 weights are listed as inputs too, and stay listed when they are folded away.
    kept = {*declared_inputs(original), *(tensor.name for tensor in graph.initializer)}
    for at in reversed(range(len(graph.input))):
        if graph.input[at].name not in kept:
            del graph.input[at]
    graph.ClearField("value_info")
    graph.initializer.sort(key=lambda tensor: tensor.name)
    model.opset_import.sort(key=lambda opset: opset.domain)
    engine.write_bytes(model.SerializeToString(deterministic=True))


def _depending_on_inputs(graph: Any) -> set[str]:
    """The other tensors are weights, whose nodes would only clutter a layer's name."""
    tensors = set(declared_inputs(graph))
    for node in graph.node:
        if any(name in tensors for member in (node, *_inner_nodes(node)) for name in member.input):
            tensors.update(filter(None, node.output))
    return tensors


def _label(node: Any) -> str:
    return str(node.name or f"node_of_{node.output[0]}")  # as TensorRT names it


def _name(node: Any, sources: list[Any]) -> str:
    if node.op_type in ("ReorderInput", "ReorderOutput"):
        return f"{node.op_type} {node.input[0] if node.op_type == 'ReorderInput' else node.output[0]}"
    names = [_label(source) for source in sources]
    if len(names) > _NAMES_SHOWN:
        names = [names[0], "...", names[-1]]
    return " + ".join(names) or f"{node.op_type} {node.output[0]}"


def _inner_nodes(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield inner
            yield from _inner_nodes(inner)


def _in_order(nodes: Any, ranks: list[tuple[int, str, str]]) -> Iterator[int]:
    """Positions in dependency order; among nodes that are ready, the lowest rank first."""
    producer = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    graph: TopologicalSorter[int] = TopologicalSorter()
    for at, node in enumerate(nodes):
        reads = (name for member in (node, *_inner_nodes(node)) for name in member.input)
        graph.add(at, *({producer[name] for name in reads if name in producer} - {at}))
    graph.prepare()
    ready: list[tuple[tuple[int, str, str], int]] = []
    while graph.is_active():
        for at in graph.get_ready():
            heapq.heappush(ready, (ranks[at], at))
        _, at = heapq.heappop(ready)
        yield at
        graph.done(at)
