"""The range that a model's first operators expect of an input of floats."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

Row = tuple[float, ...]  # one value, or one for each feature on the last axis
Range = tuple[Row, Row]
_PIXELS, _POSITIVE = ((0.0,), (255.0,)), ((0.05,), (1.0,))
_DEVIATIONS = 2  # either side of a feature's mean
_FORWARDING = (
    "Identity",
    "Cast",
    "Reshape",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "Gather",
    "Resize",
)
_OF_POSITIVES = ("Log", "Sqrt")
_PIXEL_SIZES = (50, 256)  # of a mean or a divisor


def value_ranges(graph: Any) -> dict[str, Range]:
    """For inputs that are standardised, scaled down as pixels are, or that must be positive."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    origins = {value.name: value.name for value in graph.input if value.name not in constants}
    ranges: dict[str, Range] = {}
    for node in graph.node:
        op = node.op_type
        if op == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        if not (node.input and (name := origins.get(node.input[0]))):
            continue
        if op in _FORWARDING:
            origins[node.output[0]] = name
        elif op in _OF_POSITIVES:
            ranges.setdefault(name, _POSITIVE)
        elif op in ("Sub", "Div", "Mul") and _is_for_pixels(op, constants.get(node.input[1])):
            ranges[name] = _PIXELS
    return ranges | _standardised(graph, origins, constants)


def _standardised(graph: Any, origins: Mapping[str, str], constants: Mapping[str, Any]) -> dict[str, Range]:
    """A table's features, as in `(x - mean) / std`. Far from their means, they would saturate the model."""
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    readers = {node.input[0]: node for node in graph.node if node.input}
    ranges = {}
    for node in graph.node:
        name = origins.get(node.input[0], "") if node.input else ""
        if not 1 < len(shapes.get(name, ())) < 4:
            continue
        if node.op_type == "Scaler":
            written = {attribute.name: np.array(attribute.floats) for attribute in node.attribute}
            mean, factor = written.get("offset"), written.get("scale")
        elif node.op_type == "Sub" and (scaling := readers.get(node.output[0])):
            mean, factor = _row(constants.get(node.input[1])), _factor(scaling, constants)
        else:
            continue
        if mean is None or factor is None or not {mean.size, factor.size} <= {1, shapes[name][-1].dim_value}:
            continue
        reach = np.divide(_DEVIATIONS, np.abs(factor), out=np.zeros(factor.shape), where=factor != 0)
        if np.isfinite(mean + reach).all():
            ranges[name] = tuple((mean - reach).tolist()), tuple((mean + reach).tolist())
    return ranges


def _factor(node: Any, constants: Mapping[str, Any]) -> NDArray[Any] | None:
    row = _row(constants.get(node.input[1])) if node.op_type in ("Mul", "Div") else None
    if row is None or node.op_type == "Mul":
        return row
    return 1 / row if row.all() else None


def _row(constant: Any) -> NDArray[Any] | None:
    if (
        constant is None
        or constant.data_location == TensorProto.EXTERNAL
        or math.prod(constant.dims[:-1]) > 1
    ):
        return None
    has_values = constant.raw_data or constant.float_data  # a large tensor is read without them
    return numpy_helper.to_array(constant).astype(np.float64).ravel() if has_values else None


def _is_for_pixels(op: str, constant: Any) -> bool:
    if constant is None or constant.data_location == TensorProto.EXTERNAL or sum(constant.dims) > 8:
        return False
    low, high = _PIXEL_SIZES
    values = [float(value) for value in numpy_helper.to_array(constant).flat]
    return bool(values) and all(
        1 / high <= value <= 1 / low if op == "Mul" else low <= value <= high for value in values
    )
