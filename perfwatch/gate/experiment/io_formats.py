"""The I/O formats that would spare the reformats at a network's edges."""

from collections.abc import Iterator, Sequence

from perfwatch.engine.formats import LINEAR
from perfwatch.engine.layer import Tensor
from perfwatch.engine.network import unmarked
from perfwatch.gate.matching.dataflow import Dataflow
from perfwatch.settings.conflicts import Release, has_precision_flags

# What a network's input or output can have, of all that kernels use: `TensorFormat` in NvInferRuntime.h.
_LAYOUTS = {
    "FP32": {"NHWC": "hwc", "NC/32HW32": "chw32"},
    "FP16": {"NHWC8": "hwc8", "NC/2HW2": "chw2", "NC/4HW4": "chw4", "NC/32HW32": "chw32"},
    "BF16": {},
}
_CHW4_ONLY_FOR_INT8_SINCE = (10, 12)
_IMAGE_RANK = 4


def formats_without_reformats(flow: Dataflow, release: Release) -> Iterator[tuple[str, list[str], list[int]]]:
    """The setting, its value, and the positions of the reformats that it is meant to remove."""
    engine = flow.engine
    graph, options = engine.measurement.model_graph, engine.measurement.build.options
    takes_type = has_precision_flags(release)
    can_retype = takes_type and "strongly_typed" not in options
    sides = {
        "input_formats": list(graph.inputs) if graph else engine.input_names,
        "output_formats": graph.outputs if graph else engine.output_names,
    }
    for key, names in sides.items():
        edges = [_edge(flow, name, is_input=key == "input_formats") for name in names]
        formats, positions = [], []
        for own, inner, position in filter(None, edges):
            wanted = _nearest(own, inner, can_retype, release)
            if wanted != _nearest(own, own, can_retype, release):
                positions.append(position)
            formats.append(":".join(wanted).lower() if takes_type else wanted[1])
        if positions and len(formats) == len(names):
            yield key, formats[:1] if len(set(formats)) == 1 else formats, positions


def _edge(flow: Dataflow, name: str, is_input: bool) -> tuple[Tensor, Tensor, int] | None:
    """The network's own tensor, what the kernel next to it has, and the position of the layer between."""
    for position, layer in enumerate(flow.layers):
        outer, inner = (layer.inputs, layer.outputs) if is_input else (layer.outputs, layer.inputs)
        if (own := _named(outer, name)) and own.dtype:
            return own, inner[0] if layer.is_reformat and inner else own, position
    return None


def _named(tensors: Sequence[Tensor], name: str) -> Tensor | None:
    return next((tensor for tensor in tensors if unmarked(tensor.name) == name), None)


def _nearest(own: Tensor, inner: Tensor, can_retype: bool, release: Release) -> tuple[str, str]:
    """A quantised type would need scales, and an index must stay one."""
    if own.dtype not in _LAYOUTS or inner.dtype not in _LAYOUTS:
        return str(own.dtype), "chw"
    dtype = inner.dtype if can_retype else own.dtype
    layouts = _LAYOUTS[dtype] if len(own.dims) == _IMAGE_RANK else {}
    layout = layouts.get(inner.layout or LINEAR, "chw")
    if layout == "chw4" and release >= _CHW4_ONLY_FOR_INT8_SINCE:
        return dtype, "chw"
    return dtype, layout
