"""What a graph does with each of its constants, which tells those that were trained from the rest."""

import math
from typing import Any, NamedTuple

_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_PRODUCTS = ("MatMul", "Gemm", "Conv")
# The input at which each one's scales and zero points start.
_QUANTIZERS = {
    "QuantizeLinear": 1,
    "DequantizeLinear": 1,
    "MatMulNBits": 2,
    "GatherBlockQuantized": 2,
    "DynamicQuantizeLSTM": 8,
}
_LOOK_UPS = ("Gather", "Slice", "RotaryEmbedding", "GroupQueryAttention")
_LARGE_WEIGHT = 256  # values


class WeightRoles(NamedTuple):
    """The names of the constants in each."""

    fixed: set[str]
    lone: set[str]
    tables: set[str]
    foldable: set[str]

    @classmethod
    def in_graph(cls, graph: Any) -> "WeightRoles":
        """It names each tensor of a Constant after the node's output."""
        fixed = _offsets_and_scales(graph) | _never_trained(graph)
        return cls(fixed, _lone_matrix(graph), _looked_up(graph), _foldable(graph))


def _offsets_and_scales(graph: Any) -> set[str]:
    """What is only added or multiplied, as a normalisation or a grid is. Training moves other weights too."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            node.attribute[0].t.name = node.output[0]
            tensors[node.output[0]] = node.attribute[0].t
    vectors = {name for name, tensor in tensors.items() if sum(size > 1 for size in tensor.dims) <= 1}
    others = {name for node in graph.node if node.op_type not in _ELEMENTWISE for name in node.input}
    if vectors == tensors.keys() and vectors.isdisjoint(_lone_matrix(graph)):
        return set()
    has_other_matrices = not others.isdisjoint(tensors.keys() - vectors)
    return (set(tensors) if has_other_matrices else vectors) - others


def _never_trained(graph: Any) -> set[str]:
    """The scales that calibration finds, the angles of rotary positions, and a change of colour space."""
    quantizers = (node for node in graph.node if node.op_type in _QUANTIZERS)
    scales = (name for node in quantizers for name in node.input[_QUANTIZERS[node.op_type] :])
    angles = (node.input[0] for node in graph.node if node.op_type in ("Sin", "Cos"))
    return {*scales, *angles, *_colour_matrices(graph)}


def _colour_matrices(graph: Any) -> set[str]:
    """Three by three, in a network that has learnt far more."""
    is_large = any(math.prod(tensor.dims) > _LARGE_WEIGHT for tensor in graph.initializer)
    small = {tensor.name for tensor in graph.initializer if list(tensor.dims) in ([3, 3], [3, 3, 1, 1])}
    return small if is_large else set()


def _foldable(graph: Any) -> set[str]:
    """What reaches a product of constants, as the learnt query of an attention pool does."""
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    for node in graph.node:
        if node.op_type == "Shape" or constants.issuperset(node.input):
            constants.update(node.output)
    found: set[str] = set()
    for node in reversed(graph.node):
        is_product = node.op_type in _PRODUCTS and constants.issuperset(node.input)
        if node.op_type != "Shape" and (is_product or not found.isdisjoint(node.output)):
            found.update(node.input)
    return found


def _lone_matrix(graph: Any) -> set[str]:
    """All that a linear model of a few features has learnt."""
    products = [node for node in graph.node if node.op_type in _PRODUCTS]
    return set(products[0].input[1:2]) if len(products) == 1 else set()


def _looked_up(graph: Any) -> set[str]:
    return {name for node in graph.node if node.op_type in _LOOK_UPS for name in node.input}
