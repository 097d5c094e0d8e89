"""Go through an ONNX graph in order, into its functions and subgraphs, and note each node's shapes."""

import contextlib
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from perfwatch.engine.formats import dtype_label
from perfwatch.engine.model_costs import CACHE_LENGTHS, is_quantizer
from perfwatch.engine.model_graph import TRAINING_MODE, ModelWeight, Node
from perfwatch.readers.onnx.misfit import misfit
from perfwatch.readers.onnx.shapes import Value, infer_outputs, value_of_type

MAX_NODES = 1_000_000
MAX_NESTING = 50
_KEPT_ATTRIBUTES = frozenset(("transA", "transB", "equation", "group", "K", "N"))
# These hand a stored tensor on in another form, so their result is the same weight.
_FORWARDING = ("Identity", "Cast", "CastLike", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten")

VisibleValues = MutableMapping[str, Value]


class _NodePlace(NamedTuple):
    """Where in the model a node stands."""

    opsets: Mapping[str, int]
    caller: str | None = None
    conditional: bool = False
    depth: int = 0
    arguments: Mapping[str, AttributeProto] = {}  # the attributes of the function call that holds it


class Walk:
    """Raises ValueError where the model is past the limits."""

    def __init__(self, model: onnx.ModelProto, folder: Path, symbols: Mapping[str, int]) -> None:
        self.nodes: list[Node] = []
        self.weights: list[ModelWeight] = []
        self.misfit: str | None = None  # the first node that cannot run at its shapes, and why
        self._is_certain = True  # no shape so far rests on the model's own notes, which may be stale
        self._model, self._folder, self._symbols = model, folder, symbols
        self._functions = {
            (function.domain, function.name, function.overload): function for function in model.functions
        }
        self._visited = 0
        self._dynamic_scales: set[str] = set()

    def run(self, inputs: Mapping[str, Value]) -> None:
        self._graph(self._model.graph, dict(inputs), _NodePlace(_opsets(self._model.opset_import)))

    def _graph(self, graph: GraphProto, scope: VisibleValues, place: _NodePlace) -> list[Value]:
        for tensor in graph.initializer:
            scope[tensor.name] = self._stored(tensor)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = self._weight(Value(sparse.values.data_type, tuple(sparse.dims)))
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        self._nodes(graph.node, scope, place, declared)
        return [scope.get(output.name, Value()) for output in graph.output]

    def _nodes(
        self,
        nodes: Sequence[NodeProto],
        scope: VisibleValues,
        place: _NodePlace,
        declared: Mapping[str, onnx.TypeProto],
    ) -> None:
        self._visited += len(nodes)
        if self._visited > MAX_NODES or place.depth > MAX_NESTING:
            raise ValueError(f"it has over {MAX_NODES:,} nodes, or is nested over {MAX_NESTING} deep")
        for node in nodes:
            if node.domain == "ai.onnx":
                node.domain = ""
            node = _with_arguments(node, place.arguments)
            inputs = [scope.get(name, Value()) if name else None for name in node.input]
            outputs = self._node(node, inputs, scope, place, declared)
            scope.update(zip(node.output, outputs, strict=False))

    def _node(
        self,
        node: NodeProto,
        inputs: list[Value | None],
        scope: VisibleValues,
        place: _NodePlace,
        declared: Mapping[str, onnx.TypeProto],
    ) -> list[Value]:
        op = _qualified_op(node)
        name = str(node.name or f"node_of_{next(iter(node.output), op)}")  # as TensorRT names it
        inside = place._replace(caller=place.caller or name, depth=place.depth + 1)
        if op == "Constant":
            return [self._constant(node)]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, inside)
        if any(attribute.HasField("g") for attribute in node.attribute):
            outputs = self._subgraphs(node, inputs, scope, inside)
        else:
            outputs = infer_outputs(node, inputs, place.opsets)
        outputs = [*outputs, *[Value()] * len(node.output)][: len(node.output)]
        inferred = self._record(node, name, op, inputs, outputs, place)
        if self._is_certain and not (self.misfit or place.conditional) and (cause := misfit(inferred)):
            self.misfit = f"the {op} {name!r} {cause}"
        for position, output in enumerate(node.output):
            outputs[position] = self._completed(outputs[position], declared.get(output))
        shapes = tuple(value.dims for value in outputs)
        self._is_certain = self._is_certain and shapes == inferred.outputs
        first = inputs[0] if inputs else None
        if outputs and first and first.weight is not None:
            if op == "DequantizeLinear" and first.element_type == TensorProto.INT32:  # a bias, not indices
                self.weights[first.weight] = ModelWeight(self.weights[first.weight].dims, "FP32")
            if op in _FORWARDING or is_quantizer(op):
                return [outputs[0]._replace(weight=first.weight), *outputs[1:]]
            if op == "ConstantOfShape":  # a weight that is filled in on loading
                return [self._weight(outputs[0])]
        if op == "DynamicQuantizeLinear":
            self._dynamic_scales.update(node.output[1:2])
        only_shapes = all(value.data is not None and value.data.dtype.kind != "f" for value in outputs)
        if not only_shapes:
            self.nodes.append(replace(inferred, outputs=shapes))
        return outputs

    def _record(
        self,
        node: NodeProto,
        name: str,
        op: str,
        inputs: list[Value | None],
        outputs: list[Value],
        place: _NodePlace,
    ) -> Node:
        weights = [
            (at, value.weight) for at, value in enumerate(inputs) if value and value.weight is not None
        ]
        joins_scales = op == "Mul" and not self._dynamic_scales.isdisjoint(node.input)
        return Node(
            name=f"{place.caller}/{name}" if place.caller and not node.name else name,
            op=op,
            inputs=tuple(value.dims if value else None for value in inputs),
            outputs=tuple(value.dims for value in outputs),
            weights=() if joins_scales else tuple(weights),
            attributes={
                attribute.name: attribute.s.decode(errors="replace") or attribute.i
                for attribute in node.attribute
                if attribute.name in _KEPT_ATTRIBUTES
            }
            | _cache_length(node, inputs)
            | ({TRAINING_MODE: 1} if _is_training(node, inputs) else {}),
            caller=place.caller,
            conditional=place.conditional,
        )

    def _completed(self, value: Value, declared: onnx.TypeProto | None) -> Value:
        """What inference left open, the model may declare."""
        if declared is None or (value.dims is not None and -1 not in value.dims):
            return value
        told = value_of_type(declared, self._symbols)
        if value.dims is None:
            return told._replace(element_type=told.element_type or value.element_type)
        if told.dims is None or len(told.dims) != len(value.dims):
            return value
        return value._replace(
            dims=tuple(said if dim < 0 else dim for dim, said in zip(value.dims, told.dims, strict=True))
        )

    def _call(
        self, function: onnx.FunctionProto, node: NodeProto, inputs: list[Value | None], place: _NodePlace
    ) -> list[Value]:
        scope = {name: value for name, value in zip(function.input, inputs, strict=False) if value}
        arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        opsets = {**place.opsets, **_opsets(function.opset_import)}
        body = [_without_inputs(inner, set(function.input) - set(scope)) for inner in function.node]
        self._nodes(body, scope, place._replace(opsets=opsets, arguments=arguments), {})
        return [scope.get(name, Value()) for name in function.output]

    def _subgraphs(
        self, node: NodeProto, inputs: list[Value | None], scope: VisibleValues, place: _NodePlace
    ) -> list[Value]:
        graphs = {attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")}
        condition = inputs[0].data if node.op_type == "If" and inputs and inputs[0] else None
        taken = None if condition is None else graphs.get("then_branch" if condition.all() else "else_branch")
        if taken is not None:
            return [value._replace(weight=None) for value in self._graph(taken, ChainMap({}, scope), place)]
        results = []
        for graph in graphs.values():
            own = {info.name: value_of_type(info.type, self._symbols) for info in graph.input}
            results.append(self._graph(graph, ChainMap(own, scope), place._replace(conditional=True)))
        if node.op_type != "If":
            return []
        return [
            Value(value.element_type, value.dims if value.dims == other.dims else None)
            for value, other in zip(results[0], results[-1], strict=False)
        ]

    def _constant(self, node: NodeProto) -> Value:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                return self._stored(attribute.t)
            if attribute.name.startswith(("value_int", "value_float")):
                dtype = np.int64 if "int" in attribute.name else np.float32
                return self._stored(
                    numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype))
                )
        return Value()

    def _stored(self, tensor: TensorProto) -> Value:
        value = Value(tensor.data_type, tuple(tensor.dims))
        if value.is_small:
            with contextlib.suppress(Exception):  # absent external data, or a type that NumPy lacks
                value = value._replace(data=numpy_helper.to_array(tensor, str(self._folder)))
        return self._weight(value)

    def _weight(self, value: Value) -> Value:
        known = value.element_type in TensorProto.DataType.values()
        dtype = dtype_label(TensorProto.DataType.Name(value.element_type)) if known else None
        self.weights.append(ModelWeight((-1,) if value.dims is None else value.dims, dtype))
        return value._replace(weight=len(self.weights) - 1)


def _cache_length(node: NodeProto, inputs: Sequence[Value | None]) -> dict[str, int | str]:
    """How much of its cache an attention reads, where that is an input whose value is known."""
    if node.domain and node.op_type in CACHE_LENGTHS:
        name, position = CACHE_LENGTHS[node.op_type]
        given = inputs[position] if position < len(inputs) else None
        if given and given.data is not None and given.data.size == 1:
            return {name: int(given.data.item())}
    return {}


def _is_training(node: NodeProto, inputs: Sequence[Value | None]) -> bool:
    if node.op_type == "Dropout":
        flag = inputs[2] if len(inputs) > 2 else None
        return bool(flag and flag.data is not None and flag.data.any())
    return any(attribute.name == TRAINING_MODE and attribute.i for attribute in node.attribute)


def _qualified_op(node: NodeProto) -> str:
    """Plugins are often exported with no domain, and must not pass for operators that multiply nothing."""
    domain = node.domain or ("" if onnx.defs.has(node.op_type) else "custom")
    return f"{domain}.{node.op_type}" if domain else str(node.op_type)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def _with_arguments(node: NodeProto, arguments: Mapping[str, AttributeProto]) -> NodeProto:
    """A function's nodes refer to the attributes of its call."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        if source := arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound


def _without_inputs(node: NodeProto, absent: set[str]) -> NodeProto:
    """A call may leave out a function's optional inputs."""
    if absent.isdisjoint(node.input):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    bound.input[:] = ["" if name in absent else name for name in node.input]
    return bound
