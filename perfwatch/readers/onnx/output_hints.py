"""What a model's operators say of its outputs: how each is made, and which types it is rounded to."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

import onnx
from onnx import TensorProto, numpy_helper

from perfwatch.engine.tensors.inferred import Hint, Scaler
from perfwatch.engine.tensors.targets import MOST_TARGETS

_LAYOUT = frozenset(
    (
        "Identity",
        "Reshape",
        "Transpose",
        "Squeeze",
        "Unsqueeze",
        "Flatten",
        "Slice",
        "Split",
        "Expand",
        "Cast",
    )
)
_CHOICES = frozenset(
    ("ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "And", "Or", "Not")
)
_ROUNDINGS = frozenset(("Round", "Floor", "Ceil", "QuantizeLinear"))
_ARITHMETIC = frozenset(("Add", "Sub", "Mul", "Div", "Clip", "Min", "Max"))
_PICKS = re.compile("TopK|NonZero|Compress|NonMaxSuppression|NMS")
# After these, a picked row is no longer what a row of the output is.
_MIXES = re.compile("MatMul|Gemm|Conv|Einsum|Scatter|Reduce|Norm|Attention")
_DRAWS = ("Random", "Multinomial", "Bernoulli")
_NARROW_FLOATS = {TensorProto.FLOAT16: "FP16", TensorProto.BFLOAT16: "BF16"}
_QUANTIZED = re.compile("uantize|QLinear|Integer")
_STRONGEST_FIRST: tuple[Literal["picked", "follows", "unknown"], ...] = ("picked", "follows", "unknown")


def output_hints(graph: Any) -> dict[str, Hint]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    hints: dict[str, Hint] = {}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        if node.op_type in ("Cast", "Identity") and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        if node.op_type in ("Shape", "Size"):
            continue
        sources = [hints[name] for name in node.input if name in hints]
        thresholds = {threshold for source in sources for threshold in source.thresholds}
        hint = Hint(
            made_by=_made_by(node, hints),
            order=_order(node, sources),
            thresholds=tuple(sorted(thresholds.union(_thresholds(node, constants)))),
            is_random=node.op_type.startswith(_DRAWS) or any(source.is_random for source in sources),
            scaler=_scaler(node, hints, constants),
        )
        hints.update(dict.fromkeys(node.output, hint))
        if node.op_type == "TopK":
            hints[node.output[-1]] = hint._replace(made_by="choice")
    return {output.name: hints.get(output.name, Hint(order="fixed")) for output in graph.output}


def _made_by(
    node: Any, hints: Mapping[str, Hint]
) -> Literal["choice", "rounding", "squashing", "concat"] | None:
    op = node.op_type
    before = hints[node.input[0]].made_by if node.input and node.input[0] in hints else None
    if op in _CHOICES:
        return "choice"
    if op in _ROUNDINGS:
        return "rounding"
    if op in ("Sigmoid", "Softmax"):
        return "squashing"
    if op == "Concat":
        return "concat"
    if op in _ARITHMETIC:  # whole numbers that come of it were rounded, unless it only scales a mask
        return before if before == "choice" else "rounding"
    return before if op in _LAYOUT else None


def _scaler(node: Any, hints: Mapping[str, Hint], constants: Mapping[str, Any]) -> Scaler | None:
    computed = [hints.get(name, Hint()) for name in node.input if name not in constants]
    before = computed[0].scaler if computed else None
    if node.op_type in ("Cast", "Identity"):
        return before
    if node.op_type not in ("Mul", "Add") or len(computed) != 1:
        return None
    [tensor] = (constants[name] for name in node.input if name in constants)
    is_one_row = math.prod(tensor.dims[:-1]) == 1 and 0 < math.prod(tensor.dims) <= MOST_TARGETS
    if not is_one_row or tensor.data_location == TensorProto.EXTERNAL:
        return None
    values = tuple(map(float, numpy_helper.to_array(tensor).flat))
    if node.op_type == "Add":
        return before and before._replace(offset=values)
    return Scaler(values) if all(0 < abs(value) < math.inf for value in values) else None


def _order(node: Any, sources: list[Hint]) -> Literal["fixed", "picked", "follows", "unknown"]:
    if _PICKS.search(node.op_type):
        return "picked"
    orders = {source.order for source in sources}
    if not onnx.defs.has(node.op_type) or any(attribute.HasField("g") for attribute in node.attribute):
        orders.add("unknown")
    for order in _STRONGEST_FIRST:
        if order in orders:
            return "follows" if order == "picked" and _MIXES.search(node.op_type) else order
    return "fixed"


def _thresholds(node: Any, constants: Mapping[str, Any]) -> list[float]:
    found = [
        attribute.f for attribute in node.attribute if attribute.name in ("score_threshold", "scoreThreshold")
    ]
    position = {"NonMaxSuppression": 4, "Greater": 1, "GreaterOrEqual": 1}.get(node.op_type, len(node.input))
    for name in node.input[position : position + 1]:
        tensor = constants.get(name)
        if tensor and list(tensor.dims) in ([], [1]) and tensor.data_location != TensorProto.EXTERNAL:
            found.append(float(numpy_helper.to_array(tensor).item()))
    return [threshold for threshold in found if 0 < threshold < 1]


def narrow_types(graph: Any) -> tuple[str, ...]:
    """A backend may widen these again, as ONNX Runtime does on a CPU, but the rounding stays."""
    types = {tensor.data_type for tensor in graph.initializer}
    types |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    types |= {attribute.i for node in graph.node for attribute in node.attribute if attribute.name == "to"}
    names = {_NARROW_FLOATS[dtype] for dtype in types if dtype in _NARROW_FLOATS}
    if any(_QUANTIZED.search(node.op_type) for node in graph.node):
        names.add("INT8")
    if types & {TensorProto.INT4, TensorProto.UINT4} or any(
        node.op_type == "MatMulNBits" for node in graph.node
    ):
        names.add("INT4")
    return tuple(sorted(names))
