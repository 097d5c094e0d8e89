"""What a model's author chose and no cost depends on: each node's attributes, and composed activations."""

from collections.abc import Iterator

from onnx import AttributeProto, GraphProto, NodeProto, helper

from perfwatch.engine.model_graph import Authoring

_PLAIN_TYPES = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING)
_LONGEST_VALUE = 40
# Exporters write these activations as x times a function of x.
_GATED = {("Sigmoid",): "SiLU", ("HardSigmoid",): "Hardswish", ("Softplus", "Tanh"): "Mish"}
_SAME_VALUE = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")


def read_authoring(graph: GraphProto) -> Authoring:
    """Of the top-level nodes."""
    attributes = {_name(node): dict(_attributes(node)) for node in graph.node if not _holds_data(node)}
    return Authoring(
        attributes={name: own for name, own in attributes.items() if own},
        activations=dict(_activations(graph)),
    )


def _holds_data(node: NodeProto) -> bool:
    """Its attributes are weights, or come from the training data, as a label encoder's keys do."""
    return node.domain == "ai.onnx.ml" or node.op_type in ("Constant", "TfIdfVectorizer")


def _name(node: NodeProto) -> str:
    return str(node.name or f"node_of_{next(iter(node.output), node.op_type)}")  # as TensorRT names it


def _attributes(node: NodeProto) -> Iterator[tuple[str, str]]:
    for attribute in node.attribute:
        if attribute.type not in _PLAIN_TYPES or attribute.ref_attr_name:
            continue
        value = helper.get_attribute_value(attribute)
        if isinstance(value, bytes):
            text = value.decode(errors="replace")
        elif isinstance(value, list):
            text = f"[{', '.join(map(str, value))}]"
        else:
            text = f"{value:g}" if isinstance(value, float) else str(value)
        if len(text) <= _LONGEST_VALUE:  # a plugin may keep a whole blob in one
            yield str(attribute.name), text


def _activations(graph: GraphProto) -> Iterator[tuple[str, str]]:
    """Each node's name, with the activation that it is part of."""
    origins: dict[str, str] = {}  # the tensor behind a cast or quantized one
    writers: dict[str, NodeProto] = {}

    def origin(tensor: str) -> str:
        return origins.get(tensor, tensor)

    for node in graph.node:
        if not (node.input and node.output):
            continue
        if node.op_type in _SAME_VALUE:
            origins[node.output[0]] = origin(node.input[0])
        writers[node.output[0]] = node
        if node.op_type != "Mul" or len(node.input) != 2:
            continue
        for x, gate in (node.input, node.input[::-1]):
            steps: list[NodeProto] = []
            while origin(gate) != origin(x) and origin(gate) in writers and len(steps) < 2:
                steps.insert(0, writers[origin(gate)])
                gate = steps[0].input[0]
            activation = _GATED.get(tuple(step.op_type for step in steps))
            if activation and origin(gate) == origin(x):
                yield from ((_name(part), activation) for part in (*steps, node))
