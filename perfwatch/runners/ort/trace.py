"""ONNX Runtime's trace as a profile, and its graph as layer info in TensorRT's schema."""

import json
import math
from collections import defaultdict
from statistics import fmean, median
from typing import Any, NamedTuple

import onnx

from perfwatch.engine.measurement import Profile
from perfwatch.engine.model_graph import Dims
from perfwatch.errors import UnavailableError
from perfwatch.runners.build.source import declared_inputs
from perfwatch.runners.ort.provenance import BLOCKED_DOMAIN
from perfwatch.runners.protocol import Shapes

Event = dict[str, Any]
KERNEL_SUFFIX = "_kernel_time"


class _TracedTensor(NamedTuple):
    dims: Dims
    dtype: str


def read_trace(
    graph: Any, inputs: Shapes, events: list[Event], skip: int, block: int | None
) -> tuple[str, Profile | None]:
    """The first `skip` inferences are the warm-up. `block` is the blocked layout's channel count."""
    by_node = defaultdict(list)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith(KERNEL_SUFFIX):
            by_node[event["name"].removesuffix(KERNEL_SUFFIX)].append(event)
    _drop_casts(
        graph, {node.name for node in graph.node if node.op_type == "Cast" and not by_node[node.name]}
    )
    if silent := [node.name for node in graph.node if len(by_node[node.name]) <= skip]:
        raise UnavailableError(
            f"ONNX Runtime's profiler gave no times for {silent[0]!r}. Try another release."
        )
    nodes = sorted(graph.node, key=lambda node: by_node[node.name][0]["ts"])
    times = {node.name: [event["dur"] / 1000 for event in by_node[node.name][skip:]] for node in nodes}

    values = {
        name: _TracedTensor(inputs[name], given.dtype) for name, given in declared_inputs(graph).items()
    }
    for node in nodes:
        listed = by_node[node.name][0]["args"].get("output_type_shape", ())
        for name, entry in zip(filter(None, node.output), listed, strict=False):
            [(dtype, dims)] = entry.items()
            values[name] = _TracedTensor(tuple(dims), dtype)
    return _layer_info(graph, nodes, values, block), profile_of(times)


def profile_of(times: dict[str, list[float]]) -> Profile:
    """Of the quicker half of each layer's times: on a busy CPU, few inferences pass uninterrupted."""
    kept = math.ceil(min(map(len, times.values()), default=0) / 2)
    columns = [sorted(column)[:kept] for column in times.values()]
    return Profile(
        names=tuple(times),
        mean_ms=tuple(round(fmean(column), 6) for column in columns),
        median_ms=tuple(round(median(column), 6) for column in columns),
        iterations=kept,
    )


def _layer_info(graph: Any, nodes: list[Any], values: dict[str, _TracedTensor], block: int | None) -> str:
    weights = {
        tensor.name: _TracedTensor(
            tuple(tensor.dims), onnx.TensorProto.DataType.Name(tensor.data_type).lower()
        )
        for tensor in graph.initializer
    }
    layouts: dict[str, str] = {}

    def tensors(names: Any, known: dict[str, _TracedTensor]) -> list[dict[str, Any]]:
        return [
            {
                "Name": name,
                "Dimensions": known[name].dims,
                "Format/Datatype": f"{layouts.get(name, 'Row major linear')} {known[name].dtype}",
            }
            for name in names
            if name in known
        ]

    layers = []
    for node in nodes:
        blocked = node.domain == BLOCKED_DOMAIN or any(name in layouts for name in node.input)
        if blocked and node.op_type != "ReorderOutput":
            layouts |= dict.fromkeys(node.output, f"{block} wide channel vectorized row major")
        layer = {
            "Name": node.name,
            "LayerType": node.op_type,
            "Inputs": tensors(node.input, values),
            "Outputs": tensors(node.output, values),
            "Metadata": node.doc_string,
        }
        if node.op_type in ("Conv", "FusedConv", "ConvTranspose") and node.input[1] in weights:
            layer |= _convolution(node, weights)
        elif constants := tensors(node.input, weights):
            layer["Constants"] = constants
        layers.append(layer)
    bindings = [*declared_inputs(graph), *(output.name for output in graph.output)]
    return json.dumps({"Layers": layers, "Bindings": bindings})


def _convolution(node: Any, weights: dict[str, _TracedTensor]) -> dict[str, Any]:
    given = {attribute.name: attribute for attribute in node.attribute}
    kernel = weights[node.input[1]].dims[2:]
    rank = len(kernel)
    pads = list(given["pads"].ints) if "pads" in given else [0] * 2 * rank
    keys = {
        "Kernel": kernel,
        "Stride": list(given["strides"].ints) if "strides" in given else [1] * rank,
        "Dilation": list(given["dilations"].ints) if "dilations" in given else [1] * rank,
        "PrePadding": pads[:rank],
        "PostPadding": pads[rank:],
        "Groups": given["group"].i if "group" in given else 1,
    }
    for key, name in zip(("Weights", "Bias"), node.input[1:], strict=False):
        if name in weights:
            keys[key] = {"Type": weights[name].dtype, "Count": math.prod(weights[name].dims)}
    return keys


def _drop_casts(graph: Any, names: set[str]) -> None:
    """Each time it loads a graph, even an optimised one, ONNX Runtime may merge more of a chain of casts."""
    sources: dict[str, str] = {}
    for node in list(graph.node):
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.name in names:
            sources[node.output[0]] = node.input[0]
            graph.node.remove(node)
