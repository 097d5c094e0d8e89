"""What is written on a layer and on a tensor."""

from collections.abc import Iterator

from perfwatch.engine.layer import Layer, Tensor
from perfwatch.views.graph.drawing import Drawing
from perfwatch.views.graph.markup import cell, tooltip, wrapped
from perfwatch.views.text import count, milliseconds, shorten

NAME_LINES = 3
_SMALL = 9
_WINDOW_KEYS = {
    "kernel": ("Kernel", "ConvKernel"),
    "window": ("WindowSize", "PoolingWindowSize"),
    "stride": ("Stride", "ConvStride"),
}
_MOST_TOOLTIP_TENSORS = 8


def layer_cells(layer: Layer, short_name: str, layer_sum_ms: float | None, drawing: Drawing) -> Iterator[str]:
    if heading := _heading(layer):
        if drawing.color_by == "precision" and layer.precision and not layer.is_reformat:
            heading += f", {layer.precision}"
        yield from (cell(line, bold=True) for line in wrapped(heading, 1))
    if drawing.layer_names or not heading:
        yield from map(cell, wrapped(short_name, NAME_LINES))
    if conversion := _conversion(layer):
        yield cell(conversion)
    small_print = [*_details(layer)] if drawing.details else []
    yield from (cell(line, size=_SMALL) for text in small_print for line in wrapped(text, 4))
    if drawing.metadata:
        yield from (cell(line, size=_SMALL) for line in wrapped(source_nodes(layer), 10))
    if drawing.latency and (time := describe_time(layer, layer_sum_ms)):
        yield cell(time)


def layer_tooltip(layer: Layer, notes: list[str]) -> str:
    tensors = [
        f"{role} {shorten(tensor.name, 80)}: {' '.join(tensor_facts(tensor))}"
        for role, group in (("in", layer.inputs), ("out", layer.outputs))
        for tensor in group[:_MOST_TOOLTIP_TENSORS]
    ]
    lines = [shorten(layer.name, 600), layer.type, *notes, *_details(layer), *tensors, source_nodes(layer)]
    return tooltip(shorten(line, 1200) for line in lines if line)


def tensor_facts(tensor: Tensor) -> list[str]:
    """The dimensions and the format, where known."""
    dims = "\N{MULTIPLICATION SIGN}".join("?" if size < 0 else str(size) for size in tensor.dims)
    return [shorten(fact, 60) for fact in (dims, _format(tensor)) if fact]


def tensor_cells(tensor: Tensor, named: bool, formats: bool = True) -> list[str]:
    names = [cell(line, bold=True) for line in wrapped(tensor.name, 2)] if named else []
    return names + [cell(fact) for fact in tensor_facts(tensor) if formats]


def tensor_tooltip(tensor: Tensor) -> str:
    size = [] if tensor.size_bytes is None else [f"{count(tensor.size_bytes)} bytes"]
    return tooltip([tensor.name, *tensor_facts(tensor), *size])


def _heading(layer: Layer) -> str | None:
    if layer.is_reformat:
        return "Reformat (Q/DQ)" if layer.exported.get("Origin") == "QDQ" else "Reformat"
    if layer.kind == "deconvolution":  # its ParameterType claims to be a convolution
        return "Deconvolution"
    named = layer.exported.get("PluginType") or layer.exported.get("ParameterType") or layer.type
    return str(named) if named else None


def _format(tensor: Tensor) -> str:
    return " ".join(filter(None, (tensor.dtype, tensor.layout)))


def _conversion(layer: Layer) -> str | None:
    if not (layer.is_reformat and layer.inputs and layer.outputs):
        return None
    before, after = _format(layer.inputs[0]), _format(layer.outputs[0])
    return shorten(f"{before} → {after}", 60) if before and after and before != after else None


def _details(layer: Layer) -> Iterator[str]:
    window = []
    for word, keys in _WINDOW_KEYS.items():
        sizes = next((layer.exported[key] for key in keys if key in layer.exported), None)
        if isinstance(sizes, list):
            window.append(f"{word} " + "\N{MULTIPLICATION SIGN}".join(map(str, sizes)))
    if layer.exported.get("Groups", 1) != 1:
        window.append(f"{layer.exported['Groups']} groups")
    if layer.exported.get("Activation", "NONE") != "NONE":
        window.append(str(layer.exported["Activation"]))
    costs = [f"{'≥ ' if layer.hides_params else ''}{count(layer.params)} params"] if layer.params else []
    costs += [f"{count(layer.macs)} MACs"] if layer.macs else []
    yield from filter(None, (", ".join(window), ", ".join(costs), layer.tactic))


def source_nodes(layer: Layer) -> str:
    return str(layer.exported.get("Metadata") or "")


def describe_time(layer: Layer, layer_sum_ms: float | None) -> str | None:
    if layer.latency_ms is None:
        return None
    share = f" ({layer.latency_ms / layer_sum_ms:.1%})" if layer_sum_ms else ""
    return f"{milliseconds(layer.latency_ms)} ms{share}"
