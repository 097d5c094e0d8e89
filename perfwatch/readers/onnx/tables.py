"""The tables that a model's integer inputs are looked up in, which tell what values they may have."""

from typing import Any

_FLOAT = 1  # in `onnx.TensorProto`
# These hand on their first input's values, or some of them.
_FORWARDING = frozenset(
    (
        *("Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Split"),
        *("Expand", "Tile", "Gather", "Clip", "Pad"),
    )
)
_SAME_TABLE = frozenset(("Identity", "Cast", "DequantizeLinear", "QuantizeLinear"))
# For each operator, the positions of its indices and of their table.
_LOOKUPS = {
    "Gather": [(1, 0)],
    "GatherElements": [(1, 0)],
    "GatherBlockQuantized": [(1, 0)],
    "EmbedLayerNormalization": [(0, 2), (1, 4), (8, 3)],
    "QEmbedLayerNormalization": [(0, 2), (1, 4)],
}


def table_rows(graph: Any) -> dict[str, int]:
    """For each input that is an index, the rows of its shortest table; 0 if one is computed at run time."""
    if all(value.type.tensor_type.elem_type == _FLOAT for value in graph.input):
        return {}
    tables = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    origins = {value.name: {value.name} for value in graph.input if value.name not in tables}
    rows: dict[str, int] = {}
    for node in graph.node:
        op, inputs = node.op_type, list(node.input)
        if op == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            tables[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif op in _SAME_TABLE and inputs[0] in tables:
            tables[node.output[0]] = tables[inputs[0]]
        for indices, table in _LOOKUPS.get(op, ()):
            for name in origins.get(inputs[indices], ()) if max(indices, table) < len(inputs) else ():
                axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
                dims = tables.get(inputs[table], ())
                size = dims[axis] if -len(dims) <= axis < len(dims) else 0
                rows[name] = min(size, rows.get(name, size))
        handed_on = inputs[:1] if op in _FORWARDING else inputs if op in ("Concat", "Where") else []
        if names := {name for source in handed_on for name in origins.get(source, ())}:
            origins.update(dict.fromkeys(node.output, names))
    return rows
