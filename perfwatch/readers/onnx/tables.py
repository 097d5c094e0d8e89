"""The tables that a model's integer inputs are looked up in, which tell what values they may have."""

from collections.abc import Mapping
from typing import Any

from onnx import TensorProto, numpy_helper

# These hand on their first input's values, or some of them.
_FORWARDING = frozenset(
    (
        *("Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Split"),
        *("Expand", "Tile", "Gather", "Clip", "Pad", "Abs", "Div", "Mod"),
    )
)
_CHOOSING = ("Concat", "Where", "Min", "Max")
_ARITHMETIC = ("Add", "Sub", "Mul", "CumSum")
_FEW = 2  # values that are taken to be valid after arithmetic that is not followed
_SAME_TABLE = frozenset(("Identity", "Cast", "DequantizeLinear", "QuantizeLinear"))
# For each operator, the positions of its indices and of their table.
_LOOKUPS = {
    "Gather": [(1, 0)],
    "GatherElements": [(1, 0)],
    "GatherBlockQuantized": [(1, 0)],
    "EmbedLayerNormalization": [(0, 2), (1, 4), (8, 3)],
    "QEmbedLayerNormalization": [(0, 2), (1, 4)],
}

# The inputs whose values a tensor holds, each with what was added to them; None where that is not known.
_Origins = dict[str, int | None]


def table_rows(graph: Any) -> dict[str, int]:
    """For each input that is an index, how many values from 0 are valid; 0 if the data decide that."""
    if all(value.type.tensor_type.elem_type == TensorProto.FLOAT for value in graph.input):
        return {}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    origins: dict[str, _Origins] = {
        value.name: {value.name: 0} for value in graph.input if value.name not in constants
    }
    rows: dict[str, int] = {}
    for node in graph.node:
        op, inputs = node.op_type, list(node.input)
        if op == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        elif op in _SAME_TABLE and inputs[0] in constants:
            constants[node.output[0]] = constants[inputs[0]]
        for indices, table in _LOOKUPS.get(op, ()):
            if max(indices, table) >= len(inputs):
                continue
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            dims = constants[inputs[table]].dims if inputs[table] in constants else ()
            size = dims[axis] if -len(dims) <= axis < len(dims) else 0
            for name, offset in origins.get(inputs[indices], {}).items():
                valid = min(size, _FEW) if offset is None else max(size - max(offset, 0), 0)
                rows[name] = min(valid, rows.get(name, valid))
        if found := _origins_of(op, inputs, origins, constants):
            origins.update(dict.fromkeys(node.output, found))
    return rows


def _origins_of(
    op: str, inputs: list[str], origins: Mapping[str, _Origins], constants: Mapping[str, Any]
) -> _Origins:
    if op in _FORWARDING:
        return origins.get(inputs[0], {})
    if op not in (*_CHOOSING, *_ARITHMETIC):
        return {}
    found = {name: offset for source in inputs for name, offset in origins.get(source, {}).items()}
    if op in _CHOOSING or (op == "Mul" and any("mask" in name.lower() for name in found)):
        return found
    added = next((constants[name] for name in inputs if name in constants), None)
    if op == "Add" and added and list(added.dims) in ([], [1]) and added.data_location != added.EXTERNAL:
        step = numpy_helper.to_array(added).item()
        if isinstance(step, int):
            return {name: None if offset is None else offset + step for name, offset in found.items()}
    return dict.fromkeys(found)
