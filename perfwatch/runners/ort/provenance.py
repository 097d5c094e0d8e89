"""Which of the model's nodes each optimised node does the work of. ONNX Runtime keeps no such record."""

import re
from collections import defaultdict
from typing import Any

BLOCKED_DOMAIN = "com.microsoft.nchwc"
_TOKEN = re.compile(r"(?:_token_\d+)+$")
_BLOCKED_NAME = re.compile(r"(.*?)(?:_bn|_mul)?_nchwc(?:_token_\d+)?", re.DOTALL)
_FUSED_ACTIVATIONS = ("QuickGelu", "Gelu", "FastGelu")
_FORMULA_STEPS = ("Sigmoid", "Erf", "Tanh", "Pow", "Div", "Mul", "Add")


def source_positions(optimized: Any, source: Any) -> list[list[int]]:
    """For each node of the optimised graph, positions in the source graph. None is given twice."""
    model = _SourceGraph(source)
    # The source tensor whose values an optimised tensor holds.
    same = {name: name for name in (*model.producer, *(value.name for value in source.input))}
    for node in optimized.node:
        if node.output[0] not in same:
            same |= zip(node.output, model.results_of(node, same), strict=False)
    kept = {same.get(name) for node in optimized.node for name in node.output}
    taken: set[int] = set()
    positions = []
    for node in optimized.node:
        mine = []
        pending = [same[name] for name in node.output if name in same]
        while pending:
            position = model.producer.get(pending.pop())
            if position is not None and position not in taken:
                taken.add(position)
                mine.append(position)
                pending += (name for name in source.node[position].input if name not in kept)
        positions.append(sorted(mine))
    return positions


class _SourceGraph:
    def __init__(self, graph: Any) -> None:
        self._nodes = list(graph.node)
        self.producer = {name: at for at, node in enumerate(self._nodes) for name in node.output if name}
        self._named = {node.name: node for node in self._nodes if node.name}
        self._constants = {tensor.name for tensor in graph.initializer}
        self._constants.update(node.output[0] for node in self._nodes if node.op_type == "Constant")
        self._readers = defaultdict(list)
        for node in self._nodes:
            for name in node.input:
                self._readers[name].append(node)

    def results_of(self, node: Any, same: dict[str, str]) -> list[str]:
        """The source tensors behind outputs that ONNX Runtime renamed."""
        first = same.get(node.input[0]) if node.input else None
        if node.op_type == "ReorderInput":
            return [first] if first else []
        blocked = _BLOCKED_NAME.fullmatch(node.name) if node.domain == BLOCKED_DOMAIN else None
        if blocked and blocked[1] in self.producer:
            return [self._after_fusions(node, blocked[1])]
        if node.op_type.startswith(("QLinear", "QGemm")) and (
            named := self._named.get(_TOKEN.sub("", node.name))
        ):
            return self._quantized(named)
        if node.name in self._named:
            return list(self._named[node.name].output)
        if first and node.op_type in _FUSED_ACTIVATIONS:
            return self._read_by(first, node.op_type) or [self._end_of_formula(first)]
        return self._read_by(first, node.op_type)

    def _end_of_formula(self, tensor: str) -> str:
        """The result of an activation that is written out: elementwise steps on it and on constants."""
        known = [tensor]
        for computed in known:  # which grows on the way
            for node in self._readers.get(computed, ()):
                is_step = node.op_type in _FORMULA_STEPS and node.output[0] not in known
                if is_step and all(name in known or name in self._constants for name in node.input):
                    known.append(node.output[0])
        return known[-1]

    def _quantized(self, node: Any) -> list[str]:
        """An integer kernel is named after its float node, and ends with the next QuantizeLinear."""
        tensor = node.output[0]
        tensor = (self._read_by(tensor, "Relu") or self._read_by(tensor, "Clip") or [tensor])[0]
        return self._read_by(tensor, "QuantizeLinear") or list(node.output)

    def _after_fusions(self, node: Any, tensor: str) -> str:
        """A blocked node is named after its output before a residual and an activation were fused in."""
        if len(node.input) > 3:
            tensor = (self._read_by(tensor, "Add") or self._read_by(tensor, "Sum") or [tensor])[0]
        activation = next((item.s.decode() for item in node.attribute if item.name == "activation"), None)
        if activation and self._nodes[self.producer[tensor]].op_type != activation:
            tensor = (self._read_by(tensor, activation) or [tensor])[0]
        return tensor

    def _read_by(self, tensor: str | None, op_type: str) -> list[str]:
        readers = self._readers.get(tensor, ())
        return next((list(node.output) for node in readers if node.op_type == op_type), [])
