"""Multiply-accumulates and parameters of an ONNX model's nodes."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from perfwatch.engine.formats import byte_size, volume
from perfwatch.engine.kinds import MULTIPLYING, kind_of_type, multiplies_nothing
from perfwatch.engine.model_graph import Dims, ModelGraph, ModelWeight, Node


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
        return 0 if is_standard or multiplies_nothing(short_op(node)) or is_quantizer(node.op) else None
    try:
        return None if node.conditional else volume((count(node),))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):  # shapes or attributes that do not fit
        return None


def is_quantizer(op: str) -> bool:
    """Whether it only quantises or dequantises: ONNX's, ONNX Runtime's or TensorRT's."""
    return bool(_QUANTIZERS.fullmatch(op))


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
    if node.op != "Attention" and not short_op(node).startswith("TRT_"):
        return _projected_attention(node)
    query, keys = _known(node.inputs[0]), _known(node.inputs[1])
    return (math.prod(query) + _size(node.outputs[0])) * _attended(node, keys[-2])


def _projected_attention(node: Node) -> int:
    """ONNX Runtime's Attention, which also projects its input to queries, keys and values."""
    batch, length, width = _known(node.inputs[0])
    matrices = node.inputs[5:8] if short_op(node) == "QOrderedAttention" else node.inputs[1:2]
    projected = sum(_known(matrix)[1] for matrix in matrices)
    value_width = _known(node.outputs[0])[-1]
    query_width = (projected - value_width) // 2
    return batch * length * (width * projected + _attended(node, length) * (query_width + value_width))


def _multi_head_attention(node: Node) -> int:
    query, keys, output_size = _known(node.inputs[0]), _optional(node, 1), _size(node.outputs[0])
    if not keys:  # they are packed with the queries, and are as wide as the values
        return 2 * output_size * _attended(node, query[1])
    return (math.prod(query) + output_size) * _attended(node, _known(keys)[2 if len(keys) == 4 else 1])


def _attended(node: Node, new_keys: int) -> int:
    """The new keys and the past ones."""
    op, attributes = short_op(node), node.attributes
    if "total_sequence_length" in attributes:
        return int(attributes["total_sequence_length"])
    if "past_sequence_length" in attributes:
        return int(attributes["past_sequence_length"]) + new_keys
    past = _optional(node, _PAST_INPUTS[op]) if op in _PAST_INPUTS else None
    name, position = CACHE_LENGTHS.get(op, ("", 0))
    if name == "past_sequence_length" and node.op != "Attention" and _optional(node, position) is not None:
        raise LookupError("the cache is allocated in advance, and the data say how full it is")
    return new_keys + (_known(past)[-2] if past else 0)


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


_PAST_INPUTS = {
    "Attention": 4,
    "QAttention": 8,
    "QOrderedAttention": 18,
    "DecoderMaskedSelfAttention": 4,
    "MultiHeadAttention": 6,
    "DecoderMaskedMultiHeadAttention": 5,
    "GroupQueryAttention": 3,
}
# The input of ONNX Runtime's operator that says how full its cache is. A node keeps its value by this name.
CACHE_LENGTHS = {
    "Attention": ("past_sequence_length", 6),
    "DecoderMaskedSelfAttention": ("past_sequence_length", 6),
    "MultiHeadAttention": ("past_sequence_length", 8),
    "DecoderMaskedMultiHeadAttention": ("past_sequence_length", 7),
    "GroupQueryAttention": ("total_sequence_length", 6),
}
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
    **dict.fromkeys(("Attention", "TRT_Attention", "TRT_QuantizedAttention"), _attention),
    **dict.fromkeys(("QAttention", "QOrderedAttention", "DecoderMaskedSelfAttention"), _projected_attention),
    **dict.fromkeys(
        ("MultiHeadAttention", "DecoderMaskedMultiHeadAttention", "GroupQueryAttention"),
        _multi_head_attention,
    ),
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
    **dict.fromkeys(("QAttention", "PackedAttention", "DecoderMaskedSelfAttention"), (1, 2)),
    **dict.fromkeys(("MultiHeadAttention", "PackedMultiHeadAttention"), (0, 1, 2, 3)),
    **dict.fromkeys(("TRT_Attention", "TRT_QuantizedAttention", "SparseAttention"), (0, 1, 2)),
    "DecoderMaskedMultiHeadAttention": (10,),
    "GroupQueryAttention": (11, 14, 15),  # not the rotary tables
    "PagedAttention": (11, 12, 13),
    "DynamicSparseAttention": (14, 15, 16),
    "SparsePagedAttention": (16, 17, 18),
    "QOrderedAttention": (5, 6, 7, 11, 12, 13),
}
_QUANTIZERS = re.compile(r".*[qQ]uantizeLinear|.*TRT_\w*([qQ]uantize|QDQ)")
_SMALL_INTEGERS = ("INT8", "UINT8", "INT4", "UINT4")


def _is_parameter(node: Node, position: int, weight: ModelWeight) -> bool:
    op = short_op(node)
    if op in _PARAMETER_INPUTS:
        return position in _PARAMETER_INPUTS[op]
    if op == "Attention":  # not its mask, even of floats
        return position < 3
    if op in _COUNTERS or op == "PRelu":
        return weight.dtype not in ("BOOL", "INT64")
    if is_quantizer(op) or op.startswith("QLinear"):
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
