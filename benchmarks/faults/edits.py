"""Faults, and harmless conversions, as edits of the models that `export_models.py` writes."""

import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def _constant(graph, value):
    name = f"planted_{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    return name


def _pipe(graph, tensor, *steps):
    """Send a tensor through more nodes on its way to all that read it. A step is (op, inputs, attributes)."""
    names = [tensor, *(f"{tensor}_planted_{step}" for step in range(len(steps)))]
    for node in graph.node:
        node.input[:] = [names[-1] if name == tensor else name for name in node.input]
    at = next((at + 1 for at, node in enumerate(graph.node) if tensor in node.output), 0)
    for step, (op, more, attributes) in enumerate(steps):
        graph.node.insert(
            at + step, helper.make_node(op, [names[step], *more], [names[step + 1]], **attributes)
        )


_THROUGH_FP16 = ("Cast", [], {"to": TensorProto.FLOAT16}), ("Cast", [], {"to": TensorProto.FLOAT})


def _keep_only(position):
    def edit(graph, node):
        node.op_type, node.input[:] = "Identity", [node.input[position]]
        del node.attribute[:]

    return edit


def _axis(axis):
    def edit(graph, node):
        del node.attribute[:]
        node.attribute.append(helper.make_attribute("axis", axis))

    return edit


def _overflow(graph, node):
    """Squares that FP16 cannot hold, as in a norm that was not kept in FP32."""
    gain = _constant(graph, np.float32(1e5))
    _pipe(graph, node.output[0], ("Mul", [gain], {}), *_THROUGH_FP16, ("Div", [gain], {}))


def _swap_channels(graph, node):
    _pipe(graph, node.input[0], ("Gather", [_constant(graph, [2, 1, 0])], {"axis": 1}))


def _swap_sides(graph, node):
    _pipe(graph, node.input[0], ("Transpose", [], {"perm": [0, 1, 3, 2]}))


def _lose_scale(graph, node):
    _pipe(graph, node.input[0], ("Mul", [_constant(graph, np.float32(0.229))], {}))


def _swap_inputs(graph, node):
    node.input[:] = list(reversed(node.input))


def _reads(name):
    def edit(graph, node):
        node.input[-1] = name

    return edit


def _not_causal(graph, node):
    _pipe(graph, node.output[0], ("Or", [_constant(graph, True)], {}))


def _silu(graph, node):
    position = list(graph.node).index(node)
    node.op_type = "Mul"
    node.input.append(f"{node.name}_gate")
    graph.node.insert(position, helper.make_node("Sigmoid", node.input[:1], node.input[1:]))


_PICTURE = {
    "swapped channels": (r"conv1/Conv$", _swap_channels, 1),
    "height for width": (r"conv1/Conv$", _swap_sides, 1),
    "lost input scale": (r"conv1/Conv$", _lose_scale, 1),
}
# For each fault: the nodes that it fits, the edit, and in how many of them it is planted, one at a time.
FAULTS = {
    "classifier": {
        **_PICTURE,
        "dropped residual": (r"/Add$", _keep_only(0), 3),
        "SiLU for ReLU": (r"act1/Relu$", _silu, 3),
        "overflow": (r"conv2/Conv$", _overflow, 3),
    },
    "encoder": {
        "lost mask": (r"attention/self/Add$", _keep_only(0), 3),
        "lost scale": (r"attention/self/Mul$", _keep_only(0), 3),
        "wrong axis": (r"Softmax$", _axis(2), 3),
        "dropped residual": (r"attention/output/Add$", _keep_only(0), 3),
        "overflow": (r"intermediate/dense/Add$", _overflow, 3),
        "mask for token types": (r"token_type_embeddings/Gather$", _reads("attention_mask"), 1),
        "lost positions": (r"embeddings/Add_1$", _keep_only(0), 1),
    },
    "decoder": {
        "lost causal mask": (r"LessOrEqual$", _not_causal, 1),
        "lost mask": (r"attn/Add$", _keep_only(0), 3),
        "lost scale": (r"attn/Mul$", _keep_only(0), 3),
        "wrong axis": (r"Softmax$", _axis(2), 3),
        "dropped residual": (r"h\.\d/Add$", _keep_only(0), 3),
        "overflow": (r"c_fc/Gemm$", _overflow, 3),
        "mask for positions": (r"wpe/Gather$", _reads("attention_mask"), 1),
    },
    "detector": {
        **_PICTURE,
        "lost scale": (r"_attn/Mul$", _keep_only(0), 3),
        "wrong axis": (r"attn/Softmax$", _axis(2), 3),
        "scores on the wrong axis": (r"^/Softmax$", _axis(0), 1),
        "dropped residual": (r"coder/layers\.\d/Add$", _keep_only(1), 3),
        "overflow": (r"fc1/Add$", _overflow, 3),
        "swapped corners": (r"^/Concat$", _swap_inputs, 1),
        "boxes not in pixels": (r"^/Mul$", _keep_only(0), 1),
    },
}


def with_faults(name, model):
    """Each fault alone: in the first, the middle and the last node that it fits."""
    for fault, (pattern, edit, count) in FAULTS[name].items():
        fitting = [at for at, node in enumerate(model.graph.node) if re.search(pattern, node.name)]
        for at in [fitting[0], fitting[len(fitting) // 2], fitting[-1]][:count]:
            broken = onnx.ModelProto()
            broken.CopyFrom(model)
            edit(broken.graph, broken.graph.node[at])
            yield f"{fault} in {model.graph.node[at].name}", broken


def rounded_to_fp16(model):
    """Each weight and each layer's result, as a GPU rounds them. A CPU computes FP16 models in FP32."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    floats = {
        value.name for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    layers = ("Conv", "Gemm", "MatMul", "Add", "Mul", "Softmax", "Sigmoid", "LayerNormalization")
    results = [node.output[0] for node in graph.node if node.op_type in layers and node.output[0] in floats]
    weights = [tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT]
    for tensor in (*results, *weights):
        _pipe(graph, tensor, *_THROUGH_FP16)
    return model
