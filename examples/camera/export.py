"""Write build/resnet18.onnx with timm's ImageNet weights (Apache-2.0), without PyTorch."""

from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
nodes = []


def add(operator: str, name: str, inputs: list[str], **attributes: object) -> str:
    nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
    return name


def convolve(tensor: str, conv: str, norm: str, stride: int = 1) -> str:
    padding = weights[f"{conv}.weight"].shape[-1] // 2
    tensor = add("Conv", conv, [tensor, f"{conv}.weight"], strides=[stride] * 2, pads=[padding] * 4)
    statistics = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
    return add("BatchNormalization", norm, [tensor, *statistics])


def block(tensor: str, name: str, stride: int) -> str:
    inner = add("Relu", f"{name}.act1", [convolve(tensor, f"{name}.conv1", f"{name}.bn1", stride)])
    inner = convolve(inner, f"{name}.conv2", f"{name}.bn2")
    if stride > 1:
        tensor = convolve(tensor, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return add("Relu", f"{name}.act2", [add("Add", f"{name}.add", [inner, tensor])])


features = add("Relu", "act1", [convolve("images", "conv1", "bn1", stride=2)])
features = add("MaxPool", "maxpool", [features], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
for layer in range(1, 5):
    features = block(features, f"layer{layer}.0", stride=1 if layer == 1 else 2)
    features = block(features, f"layer{layer}.1", stride=1)
features = add("Flatten", "flatten", [add("GlobalAveragePool", "pool", [features])])
add("Gemm", "logits", [features, "fc.weight", "fc.bias"], transB=1)

used = {name for node in nodes for name in node.input}
graph = helper.make_graph(
    nodes,
    "resnet18",
    [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, 224, 224])],
    [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
    [numpy_helper.from_array(weights[name], name) for name in sorted(used & weights.keys())],
)
Path("build").mkdir(exist_ok=True)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
onnx.save(model, "build/resnet18.onnx")
