"""The range that a model's first operators expect of an input of floats."""

from typing import Any

from onnx import TensorProto, numpy_helper

Range = tuple[float, float]
_PIXELS, _POSITIVE = (0.0, 255.0), (0.05, 1.0)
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
    """For inputs that are scaled down as pixels are, or that must be positive."""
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
    return ranges


def _is_for_pixels(op: str, constant: Any) -> bool:
    if constant is None or constant.data_location == TensorProto.EXTERNAL or sum(constant.dims) > 8:
        return False
    low, high = _PIXEL_SIZES
    values = [float(value) for value in numpy_helper.to_array(constant).flat]
    return bool(values) and all(
        1 / high <= value <= 1 / low if op == "Mul" else low <= value <= high for value in values
    )
