"""Why a reformat is there, and what to try against it."""

from typing import Literal, NamedTuple

from perfwatch.engine.layer import Layer, Tensor
from perfwatch.gate.dataflow import Dataflow

Reason = Literal["dla", "qdq", "input", "output", "plugin", "precision", "layout", "copy", "unknown"]

_QUANTIZED = frozenset({"INT8", "UINT8", "INT4", "FP8", "FP4"})
_COPY_ORIGINS = frozenset({"SLICE", "CONCAT"})

WHY: dict[Reason, str | None] = {
    "dla": "DLA boundary",
    "qdq": "stand-alone Q/DQ",
    "input": "network input format",
    "output": "network output format",
    "plugin": "plugin's format",
    "precision": "precision boundary",
    "layout": "layout boundary",
    "copy": "slice, concatenation or reshape",
    "unknown": None,
}
_TENSORRT_ADVICE: dict[Reason, str] = {
    "dla": "Replace the layers that fall back to the GPU, or move them to one end of the network.",
    "qdq": "Quantize every reader of the tensor, skip connections included, with one scale, "
    "so that Q/DQ can fuse into the layer before it.",
    "input": "Feed the input in the type and layout that the first kernel reads (--inputIOFormats).",
    "output": "Take the output in the type and layout that the last kernel writes (--outputIOFormats).",
    "plugin": "Make the plugin accept its neighbours' format (supportsFormatCombination).",
    "precision": "Run both neighbours in one precision: look for a Cast, a precision constraint "
    "or an unquantized layer between them.",
    "layout": "Build with the baseline's timing cache (--timingCacheFile), and keep channel counts "
    "multiples of 8 (32 for INT8), so that neighbours can share a layout.",
    "copy": "Slice and concatenate at multiples of 8 channels (32 for INT8), or fold the step into "
    "the layer next to it.",
    "unknown": "Build with --profilingVerbosity=detailed to see what the reformats convert.",
}
_QUANTIZED_INPUT_ADVICE = "Quantize the input where it is prepared, and feed it to the network as it is."
_ORT_ADVICE = (
    "ONNX Runtime reorders data around each operator that has no blocked (NCHWc) kernel. "
    "Replace that operator, or move it out from between the convolutions."
)
_ORT_EDGE_ADVICE = "ONNX Runtime needs this reorder where data enters or leaves its blocked (NCHWc) layout."


class Reformat(NamedTuple):
    reason: Reason
    detail: str  # what it converts, between which layers, and why
    advice: str


def describe_reformat(flow: Dataflow, position: int) -> Reformat:
    layer = flow.layers[position]
    producer, consumer = (
        None if neighbour is None else flow.layers[neighbour]
        for neighbour in (flow.producer(position), flow.consumer(position))
    )
    reason = _reason(flow, position, producer, consumer)
    source = producer.name if producer else "the network's input"
    target = consumer.name if consumer else "the network's output"
    # Without tensors only the order is known, and a neighbour in time need not be one in the graph.
    place = f"{'runs ' if flow.is_chain else ''}between {source} and {target}"
    # The names can be long, so they go last, where a narrow view cuts.
    what = " ".join(filter(None, (conversion(layer), WHY[reason] and f"({WHY[reason]})")))
    detail = f"{what} {place}".lstrip()
    if flow.engine.measurement.backend == "onnxruntime":
        return Reformat(reason, detail, _ORT_ADVICE if producer and consumer else _ORT_EDGE_ADVICE)
    if reason == "qdq" and producer is None and not flow.is_chain:
        return Reformat(reason, detail, _QUANTIZED_INPUT_ADVICE)
    return Reformat(reason, detail, _TENSORRT_ADVICE[reason])


def conversion(layer: Layer) -> str | None:
    """`converts FP32 NCHW to FP16 NHWC8`."""
    before, after = _format(layer.inputs), _format(layer.outputs)
    if not (before and after):
        return None
    return f"copies {before}" if before == after else f"converts {before} to {after}"


def _format(tensors: tuple[Tensor, ...]) -> str:
    return " ".join(filter(None, (tensors[0].dtype, tensors[0].layout))) if tensors else ""


def _reason(flow: Dataflow, position: int, producer: Layer | None, consumer: Layer | None) -> Reason:
    layer = flow.layers[position]
    neighbours = [neighbour for neighbour in (producer, consumer) if neighbour]
    if layer.name.endswith((" to nvm", " from nvm")) or any(other.type == "DLA" for other in neighbours):
        return "dla"
    if not (layer.inputs and layer.outputs):
        return "qdq" if "quantizelinear" in layer.name.lower().partition(" ")[0] else "unknown"
    before, after = layer.inputs[0], layer.outputs[0]
    origin = str(layer.exported.get("Origin"))
    # TensorRT 11 gives no origin, and has no quantization but the model's own.
    if origin == "QDQ" or (origin == "None" and (before.dtype in _QUANTIZED) != (after.dtype in _QUANTIZED)):
        return "qdq"
    if origin in _COPY_ORIGINS or _format(layer.inputs) == _format(layer.outputs):
        return "copy"
    if producer is None:
        return "input"
    if consumer is None or after.name in flow.engine.output_names:
        return "output"
    if any(other.kind == "plugin" for other in neighbours):
        return "plugin"
    return "precision" if before.dtype != after.dtype else "layout"
