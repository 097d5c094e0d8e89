"""Multiply-accumulates and parameters of an ONNX model's nodes."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from perfwatch.engine.formats import byte_size, volume
from perfwatch.engine.kinds import MULTIPLYING, kind_of_type, multiplies_nothing
from perfwatch.engine.model_graph import Dims, ModelGraph, Node, Weight


class NodeCost(NamedTuple):
    macs: int | None
    params: int  # a shared weight counts at its first reader
    weight_bytes: int


def node_costs(graph: ModelGraph) -> list[NodeCost]:
    counted: set[int] = set()
    costs = []
    for node in graph.nodes:
        params = size = 0
        for position, index in node.weights:
            weight = graph.weights[index]
            if _is_parameter(node, position, weight):
                elements = volume(weight.dims) or 0
                size += byte_size(elements, weight.dtype) or 0
                if index not in counted:
                    counted.add(index)
                    params += _unpacked(node, position, elements)
        costs.append(NodeCost(node_macs(node), params, size))
    return costs


def node_macs(node: Node) -> int | None:
    """None where the operator is foreign to us, or a shape that matters is unknown."""
    count = _COUNTERS.get(short_op(node))
    if count is None:
        is_standard = "." not in node.op and kind_of_type(node.op) not in MULTIPLYING
        return 0 if is_standard or multiplies_nothing(short_op(node)) else None
    try:
        return None if node.conditional else volume((count(node),))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):  # shapes or attributes that do not fit
        return None


def short_op(node: Node) -> str:
    return node.op.rpartition(".")[2]


def _known(dims: Dims | None) -> Dims:
    if dims is None or min(dims, default=0) < 0:
        raise LookupError("a shape is unknown")
    return dims


def _size(dims: Dims | None) -> int:
    return math.prod(_known(dims))


def _optional(node: Node, position: int) -> Dims | None:
    return node.inputs[position] if position < len(node.inputs) else None


def _convolution(node: Node) -> int:
    weight = node.inputs[3 if short_op(node) == "QLinearConv" else 1]
    return _size(node.outputs[0]) * _size(_known(weight)[1:])


def _deconvolution(node: Node) -> int:
    return _size(node.inputs[0]) * _size(_known(node.inputs[1])[1:])


def _product(node: Node) -> int:
    return _size(node.outputs[0]) * _known(node.inputs[0])[-2 if node.attributes.get("transA") else -1]


def _recurrence(node: Node) -> int:
    steps = _size(_known(node.inputs[0])[:2])
    return steps * (_size(node.inputs[1]) + _size(node.inputs[2]))


def _attention(node: Node) -> int:
    """Queries times keys, then scores times values. A causal mask saves nothing here."""
    if node.op != "Attention":
        return _projected_attention(node)
    query, keys, past = _known(node.inputs[0]), _known(node.inputs[1]), _optional(node, 4)
    attended = keys[-2] + (_known(past)[-2] if past else 0)
    return (math.prod(query) + _size(node.outputs[0])) * attended


def _projected_attention(node: Node) -> int:
    """ONNX Runtime's Attention, which also projects its input to queries, keys and values."""
    batch, length, _ = _known(node.inputs[0])
    weight, past = _known(node.inputs[1]), _optional(node, 4)
    value_width = _known(node.outputs[0])[-1]
    query_width = (weight[1] - value_width) // 2
    attended = length + (_known(past)[-2] if past else 0)
    return batch * length * (math.prod(weight) + attended * (query_width + value_width))


def _multi_head_attention(node: Node) -> int:
    query, keys = _known(node.inputs[0]), _optional(node, 1)
    past = _optional(node, 6)
    attended = (_known(keys)[2 if len(keys) == 4 else 1] if keys else query[1]) + (
        _known(past)[2] if past else 0
    )
    query_size = math.prod(query) // (3 if len(query) == 5 else 1)
    return (query_size + _size(node.outputs[0])) * attended


def _einsum(node: Node) -> int:
    """Operands are contracted from left to right; an index that only one of them needs is summed first."""
    left, arrow, result = str(node.attributes["equation"]).replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    operands = []
    for term, shape in zip(left.split(","), node.inputs, strict=True):
        dims = _known(shape)
        before, dots, after = term.partition("...")
        hidden = [str(axis) for axis in range(len(before) + len(after) - len(dims), 0)] if dots else []
        indices = [*before, *hidden, *after]
        for index, size in zip(indices, dims, strict=True):
            sizes[index] = max(size, sizes.get(index, 0))
        operands.append(set(indices))
    kept = {
        index for index in sizes if len(index) > 1 or (index in result if arrow else left.count(index) == 1)
    }
    macs, held = 0, operands[0]
    for position, operand in enumerate(operands[1:], 2):
        needed = kept.union(*operands[position:])
        used = (held & operand) | ((held | operand) & needed)
        is_elementwise = used <= needed and (used <= held or used <= operand)
        macs += 0 if is_elementwise else math.prod(sizes[index] for index in used)
        held = used & needed
    return macs


_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv", "DeformConv", "FusedConv")
_PRODUCTS = (
    *("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "FusedGemm", "FusedMatMul", "QGemm"),
    *("MatMulNBits", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
)
_COUNTERS: dict[str, Callable[[Node], int]] = {
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    **dict.fromkeys(_PRODUCTS, _product),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrence),
    "ConvTranspose": _deconvolution,
    "Attention": _attention,
    "MultiHeadAttention": _multi_head_attention,
    "Einsum": _einsum,
}

# Where an operator has constant inputs that are not learnt, the positions of those that are.
_PARAMETER_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (0, 1)),
    **dict.fromkeys(("Resize", "Upsample", "Pad", "Clip", "Pow", "Range", "OneHot", "RotaryEmbedding"), ()),
    "BatchNormalization": (1, 2),  # not the running mean and variance
    "QLinearConv": (3, 8),
    "QLinearMatMul": (0, 3),
    "QLinearAdd": (0, 3),
    "QLinearMul": (0, 3),
    "QGemm": (3, 6),
    "MatMulNBits": (1, 5),
    "DynamicQuantizeMatMul": (1, 4),
    "MatMulIntegerToFloat": (1, 6),
}
_QUANTIZERS = re.compile(r".*[qQ]uantizeLinear|QLinear.*")
_SMALL_INTEGERS = ("INT8", "UINT8", "INT4", "UINT4")


def _is_parameter(node: Node, position: int, weight: Weight) -> bool:
    op = short_op(node)
    if op in _PARAMETER_INPUTS:
        return position in _PARAMETER_INPUTS[op]
    if node.op == "Attention" and position == 3:  # a mask, even of floats
        return False
    if op in _COUNTERS or op == "PRelu":
        return weight.dtype not in ("BOOL", "INT64")
    if _QUANTIZERS.fullmatch(op):
        return False
    is_learnable = weight.dtype in _SMALL_INTEGERS or str(weight.dtype).startswith(("FP", "BF"))
    return is_learnable and (volume(weight.dims) or 0) > 1


def _unpacked(node: Node, position: int, elements: int) -> int:
    """MatMulNBits stores several weights in each byte."""
    if position == 1 and short_op(node) == "MatMulNBits":
        rows, columns = node.attributes.get("K"), node.attributes.get("N")
        if isinstance(rows, int) and isinstance(columns, int):
            return rows * columns
    return elements
