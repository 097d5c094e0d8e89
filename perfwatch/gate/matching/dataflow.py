"""Which layer feeds which."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

from perfwatch.backends import backend_named
from perfwatch.engine.derive import Engine
from perfwatch.engine.layer import Layer, Tensor

# These only pass data between the layers that do the model's work.
_PASS_THROUGH = frozenset({"reformat", "noop", "constant"})
# Fusion never removes these, and they are known by their multiply-accumulates.
_PRODUCTS = frozenset({"convolution", "deconvolution", "matmul", "attention"})


def is_pass_through(layer: Layer) -> bool:
    # An export of names alone does not type the copies that TensorRT planned and then left out.
    return layer.kind in _PASS_THROUGH or (
        layer.kind == "unknown" and layer.name.startswith("Reformatting Copy")
    )


def is_product(layer: Layer) -> bool:
    return layer.kind in _PRODUCTS or bool(layer.macs)


def elements(tensors: Sequence[Tensor]) -> int | None:
    """The first tensor's elements, which no layout or reshape changes. Dynamic axes count as 1."""
    return abs(prod(tensors[0].dims)) if tensors else None


class Dataflow:
    """An engine's layers by position. An export without tensors is taken as a chain."""

    def __init__(self, engine: Engine, as_chain: bool = False) -> None:
        self.engine = engine
        self.layers = engine.layers
        self.is_chain = as_chain or not has_tensors(engine)
        self.on_cpu = backend_named(engine.measurement.backend).device == "CPU"
        self.input_names, self.output_names = frozenset(engine.input_names), frozenset(engine.output_names)

    @cached_property
    def working(self) -> list[int]:
        return [position for position, layer in enumerate(self.layers) if not is_pass_through(layer)]

    @cached_property
    def attentions(self) -> list[tuple[int, ...]]:
        """The positions of each attention, fused or not, in order."""
        from perfwatch.engine.attention import unfused_attentions

        fused = [(position,) for position, layer in enumerate(self.layers) if layer.kind == "attention"]
        return sorted([*fused, *unfused_attentions(self.layers)])

    @cached_property
    def operator_of_node(self) -> dict[str, str]:
        graph = self.engine.measurement.model_graph
        return {node.name: graph.operator_of(node) for node in graph.nodes} if graph else {}

    @cached_property
    def writers(self) -> list[list[int]]:
        """For each layer, those that wrote its inputs, each input's latest writer first."""
        if self.is_chain:
            return [[position - 1] if position else [] for position in range(len(self.layers))]
        latest: dict[str, int] = {}
        # TensorRT concatenates by having several layers write parts of one tensor. The earlier
        # ones are linked to its next reader only, which keeps the links linear in number.
        unread: dict[str, list[int]] = {}
        writers = []
        for position, layer in enumerate(self.layers):
            found = [latest[tensor.name] for tensor in layer.inputs if tensor.name in latest]
            for tensor in layer.inputs:
                found += unread.pop(tensor.name, [])[:-1]
            writers.append(found)
            for tensor in layer.outputs:
                latest[tensor.name] = position
                unread.setdefault(tensor.name, []).append(position)
        return writers

    @cached_property
    def readers(self) -> list[list[int]]:
        """For each layer, those that read its outputs."""
        readers: list[list[int]] = [[] for _ in self.layers]
        for position, writers in enumerate(self.writers):
            for writer in writers:
                readers[writer].append(position)
        return readers

    def producers(self, position: int) -> list[int]:
        """The working layers that feed this one, through any reformats and no-ops."""
        found = (self._origin[writer] for writer in self.writers[position])
        return [origin for origin in found if origin is not None]

    def consumers(self, position: int) -> list[int]:
        """The working layers that this one feeds, through any reformats and no-ops."""
        found = (self._destination[reader] for reader in self.readers[position])
        return [destination for destination in found if destination is not None]

    def producer(self, position: int) -> int | None:
        return self._origin[position]

    def consumer(self, position: int) -> int | None:
        return self._destination[position]

    @cached_property
    def _origin(self) -> list[int | None]:
        return self._nearest_working(self.writers, range(len(self.layers)))

    @cached_property
    def _destination(self) -> list[int | None]:
        return self._nearest_working(self.readers, range(len(self.layers) - 1, -1, -1))

    def _nearest_working(self, links: list[list[int]], order: range) -> list[int | None]:
        nearest: list[int | None] = [None] * len(self.layers)
        for position in self.working:
            nearest[position] = position
        for position in order:
            if nearest[position] is None:
                found = (nearest[linked] for linked in links[position])
                nearest[position] = next((working for working in found if working is not None), None)
        return nearest


def has_tensors(engine: Engine) -> bool:
    return any(layer.outputs for layer in engine.layers)
