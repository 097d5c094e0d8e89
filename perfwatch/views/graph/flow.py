"""Which layer feeds which. An export names tensors and leaves the connections to be worked out."""

import math
from collections import defaultdict
from typing import Literal, NamedTuple

from perfwatch.engine.derive import Engine
from perfwatch.engine.layer import Layer, Tensor
from perfwatch.engine.network import unmarked

# How far back a read looks for the other parts of its tensor.
_MOST_PARTS = 64


class GraphNode(NamedTuple):
    role: Literal["layer", "input", "output", "constant"]
    position: int = -1  # a layer's
    tensor: Tensor | None = None  # of the others


class GraphLink(NamedTuple):
    source: GraphNode
    target: GraphNode
    tensor: Tensor | None  # None where only the order of execution is known


class Flow(NamedTuple):
    layers: tuple[int, ...]  # positions
    links: tuple[GraphLink, ...]


class _Writes:
    """The writers of one tensor name. TensorRT concatenates by having each write a part."""

    def __init__(self) -> None:
        self._parts: list[tuple[GraphNode, Tensor]] = []
        self._fresh = 0  # where the writes since the last read begin
        self._was_read = False

    def add(self, writer: GraphNode, tensor: Tensor) -> None:
        if self._was_read:
            self._fresh, self._was_read = len(self._parts), False
        self._parts.append((writer, tensor))

    def read(self, tensor: Tensor | None) -> list[tuple[GraphNode, Tensor]]:
        """The latest writes, and as many earlier ones as it takes to fill `tensor`."""
        self._was_read = True
        first = self._fresh
        missing = _volume(tensor) - sum(_volume(part) for _, part in self._parts[first:])
        while missing > 0 and first > max(0, self._fresh - _MOST_PARTS):
            first -= 1
            missing -= _volume(self._parts[first][1])
        return self._parts[first:]


def _volume(tensor: Tensor | None) -> int:
    return 0 if tensor is None else abs(math.prod(tensor.dims))


def trace_flow(engine: Engine, constants: bool) -> Flow:
    """Connect the layers. No-ops that cost nothing are folded away, and constants unless asked for."""
    writes: defaultdict[str, _Writes] = defaultdict(_Writes)
    inputs: dict[str, GraphNode] = {}
    input_names = set(engine.input_names)

    def sources(tensor: Tensor, first: bool) -> list[tuple[GraphNode, Tensor]]:
        if tensor.name in writes:
            parts = writes[tensor.name].read(tensor)
            return parts if len(parts) > 1 else [(parts[0][0], tensor)]
        # Old exports list no inputs. Weights, which have no writer either, never come first.
        if unmarked(tensor.name) in input_names or (first and not input_names):
            return [(inputs.setdefault(tensor.name, GraphNode("input", tensor=tensor)), tensor)]
        return [(GraphNode("constant", tensor=tensor), tensor)]

    shown: list[int] = []
    links: list[GraphLink] = []
    for position, layer in enumerate(engine.layers):
        feeds = [feed for index, tensor in enumerate(layer.inputs) for feed in sources(tensor, index == 0)]
        writers = [GraphNode("layer", position)]
        if is_folded(layer, constants):
            writers = list(dict.fromkeys(source for source, _ in feeds))
        else:
            node = writers[0]
            if shown and layer.kind != "constant" and all(source.role == "constant" for source, _ in feeds):
                links.append(GraphLink(GraphNode("layer", shown[-1]), node, None))
            feeds += [(GraphNode("constant", tensor=tensor), tensor) for tensor in layer.constants]
            links += [GraphLink(source, node, tensor) for source, tensor in dict.fromkeys(feeds)]
            shown.append(position)
        for tensor in layer.outputs:
            for writer in writers or [GraphNode("constant", tensor=tensor)]:
                writes[tensor.name].add(writer, tensor)

    output_names = set(engine.output_names)
    for name, written in writes.items():
        if unmarked(name) in output_names:
            links += _output_links(name, written.read(None))
    return Flow(tuple(shown), tuple(link for link in links if constants or link.source.role != "constant"))


def _output_links(name: str, parts: list[tuple[GraphNode, Tensor]]) -> list[GraphLink]:
    whole = parts[0][1] if len(parts) == 1 else Tensor(name, (), None, None, None)
    return [GraphLink(writer, GraphNode("output", tensor=whole), part) for writer, part in parts]


def is_folded(layer: Layer, constants: bool) -> bool:
    if layer.kind == "constant":
        return not constants
    return layer.kind == "noop" and not layer.latency_ms
