"""The shapes of one ONNX node's outputs, and their values where they are small enough to be shapes.

ONNX's whole-graph inference gives up at the Where, Equal and Expand chains that exporters emit.
Going node by node, and computing the small tensors, gets through them.
"""

import contextlib
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from perfwatch.engine.formats import volume
from perfwatch.engine.model_costs import is_quantizer
from perfwatch.engine.model_graph import Dims
from perfwatch.readers.onnx.attention import attention_shape

MAX_COMPUTED_ELEMENTS = 1024
_COMPUTED = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape CumSum Div Equal Expand Flatten Floor Gather
    GatherElements Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pad Pow Range
    Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round ScatterElements ScatterND Sign Slice
    Split Sqrt Squeeze Sub Sum Tile Transpose Unsqueeze Where Xor""".split()  # noqa: SIM905
)
# Operators of other domains whose shapes are those of a standard one: its name, and the inputs that it takes.
_EQUIVALENTS = {
    "FusedConv": ("Conv", (0, 1)),
    "FusedGemm": ("Gemm", (0, 1)),
    "QGemm": ("Gemm", (0, 3)),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1)),
    "MatMulIntegerToFloat": ("MatMul", (0, 1)),
    "FusedMatMul": ("MatMul", (0, 1)),
    "QLinearAdd": ("Add", (0, 3)),
    "QLinearMul": ("Mul", (0, 3)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,)),
    "QLinearAveragePool": ("AveragePool", (0,)),
}
_SAME_SHAPE = (
    "Gelu",
    "LayerNormalization",
    "Norm",
    "RotaryEmbedding",
    "Sigmoid",
    "Softmax",
    "Relu",
)


class Value(NamedTuple):
    """What is known of a tensor."""

    element_type: int = TensorProto.UNDEFINED
    dims: Dims | None = None
    data: "np.ndarray[Any, Any] | None" = None
    weight: int | None = None  # the stored tensor that this is, perhaps cast, transposed or dequantised
    container: onnx.TypeProto | None = None  # the type of a sequence or an optional

    @property
    def is_small(self) -> bool:
        elements = None if self.dims is None else volume(self.dims)
        return elements is not None and elements <= MAX_COMPUTED_ELEMENTS


def value_of_type(declared: onnx.TypeProto, symbols: Mapping[str, int] | None = None) -> Value:
    if not declared.HasField("tensor_type"):
        return Value(container=declared if declared.WhichOneof("value") else None)
    tensor = declared.tensor_type
    dims = tuple(
        max(dim.dim_value, -1) if dim.HasField("dim_value") else (symbols or {}).get(dim.dim_param, -1)
        for dim in tensor.shape.dim
    )
    return Value(tensor.elem_type, dims if tensor.HasField("shape") else None)


def infer_outputs(node: NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]) -> list[Value]:
    """An output is left unknown where ONNX cannot tell."""
    if node.domain in ("", "ai.onnx") and node.op_type in ("Shape", "Size") and inputs and inputs[0]:
        return [_measure(node, inputs[0].dims)]
    # ONNX raises many types for a node that it cannot follow, and each means only that.
    with contextlib.suppress(Exception):
        if not onnx.defs.has(node.op_type, opsets.get(node.domain, 1), node.domain):
            return _foreign(node, inputs, opsets)
        outputs = _standard(node, inputs, opsets)
        computable = all(value is None or value.data is not None for value in inputs)
        if computable and node.op_type in _COMPUTED and all(value.is_small for value in outputs):
            with contextlib.suppress(Exception):
                return _computed(node, inputs, outputs, opsets)
        return outputs
    # Exports for TensorRT use types, such as FP4, that their opset's Q/DQ does not take.
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        with contextlib.suppress(Exception):
            return _foreign(node, inputs, opsets)
    return []


def _measure(node: NodeProto, dims: Dims | None) -> Value:
    limits = {attribute.name: attribute.i for attribute in node.attribute}
    if dims is None:
        return Value(TensorProto.INT64, () if node.op_type == "Size" else (-1,))
    dims = dims[limits.get("start") : limits.get("end")]
    elements = volume(dims)
    is_known = elements is not None and elements < 2**63
    data = np.array(elements if node.op_type == "Size" else dims, np.int64) if is_known else None
    return Value(TensorProto.INT64, () if node.op_type == "Size" else (len(dims),), data)


def _standard(node: NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]) -> list[Value]:
    given = {name: value for name, value in zip(node.input, inputs, strict=True) if value}
    types = {
        name: value.container
        or helper.make_tensor_type_proto(
            value.element_type,
            None if value.dims is None else [None if dim < 0 else dim for dim in value.dims],
        )
        for name, value in given.items()
    }
    data = {
        name: numpy_helper.from_array(value.data) for name, value in given.items() if value.data is not None
    }
    schema = onnx.defs.get_schema(node.op_type, opsets.get(node.domain, 1), node.domain)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    if not found and node.op_type in ("GroupNormalization", "MeanVarianceNormalization"):
        return [Value(value.element_type, value.dims) for value in inputs[:1] if value]
    return [value_of_type(found[name]) if name in found else Value() for name in node.output]


def _computed(
    node: NodeProto, inputs: Sequence[Value | None], outputs: Sequence[Value], opsets: Mapping[str, int]
) -> list[Value]:
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value.data for name, value in zip(node.input, inputs, strict=True) if value}
    untyped = [
        [helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, node.output)
    ]
    graph = helper.make_graph([node], "node", untyped[0], untyped[1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = ReferenceEvaluator(graph, opsets={"": opsets[""]}).run(None, feeds)
    return [
        value._replace(
            data=np.asarray(result, helper.tensor_dtype_to_np_dtype(value.element_type)).reshape(
                value.dims or ()
            )
        )
        for value, result in zip(outputs, results, strict=True)
    ]


def _foreign(node: NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]) -> list[Value]:
    """ONNX Runtime's and TensorRT's own operators."""
    op, first = node.op_type, inputs[0]
    if first is None or first.dims is None:
        return []
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if op in _EQUIVALENTS:
        return _as_standard(node, inputs, attributes, opsets)
    if is_quantizer(op):
        return _quantized(op, first.dims, inputs, attributes)
    if attended := attention_shape(op, [value.dims if value else None for value in inputs], attributes):
        scale = inputs[3] if op == "QAttention" else None
        return [Value((scale or first).element_type, attended)]
    if op == "MatMulNBits":
        dims = (*first.dims[:-1], attributes["N"])
    elif op == "EmbedLayerNormalization" and inputs[2] and inputs[2].dims:
        return [Value(inputs[2].element_type, (*first.dims, inputs[2].dims[-1]))]
    elif op.endswith(_SAME_SHAPE) and "Split" not in op:
        same = Value(first.element_type, first.dims)
        return [same, Value(), Value(), same] if op.startswith("Skip") else [same]
    else:
        return []
    return [Value(first.element_type, dims)]


def _quantized(
    op: str, dims: Dims, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
) -> list[Value]:
    """A quantiser keeps its input's shape. A dynamic one also gives a scale for each block."""
    typed = inputs[1] if "Dequantize" in op and len(inputs) > 1 else inputs[0]
    same = Value(attributes.get("output_dtype") or (typed or Value()).element_type, dims)
    if not op.endswith("DynamicQuantize"):
        return [same]
    block = attributes.get("block_shape") or [1] * len(dims)
    if "block_shape" not in attributes:
        block[attributes.get("axis", -1)] = attributes.get("block_size", 32 if "MXFP8" in op else 16)
    sizes = zip(dims, block, strict=True)
    scales = tuple(-1 if dim < 0 else math.ceil(dim / size) if size > 0 else 1 for dim, size in sizes)
    return [same, Value(same.element_type, scales)]


def _as_standard(
    node: NodeProto, inputs: Sequence[Value | None], attributes: Mapping[str, Any], opsets: Mapping[str, int]
) -> list[Value]:
    op, positions = _EQUIVALENTS[node.op_type]
    if attributes.get("channels_last") or attributes.get("transBatchA") or attributes.get("transBatchB"):
        return []
    operands = []
    for position, flag in zip(positions, ("transA", "transB"), strict=False):
        dims = (inputs[position] or Value()).dims
        if dims and op == "MatMul" and attributes.get(flag):
            dims = (*dims[:-2], *dims[:-3:-1])
        operands.append(Value(TensorProto.FLOAT, dims))
    accepted = onnx.defs.get_schema(op, opsets[""]).attributes
    standard = helper.make_node(op, [str(position) for position in positions], ["result"])
    standard.attribute.extend(attribute for attribute in node.attribute if attribute.name in accepted)
    is_quantised = node.op_type.startswith("Q") and not (op == "Gemm" and len(inputs) < 8)
    typed = inputs[0] if is_quantised or node.op_type.startswith("Fused") else None
    return [Value((typed or operands[0]).element_type, _standard(standard, operands, opsets)[0].dims)]
