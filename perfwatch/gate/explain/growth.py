"""Where a model's work starts to grow or shrink: the attribute that changed, and the first tensor."""

from collections.abc import Iterator, Sequence
from math import prod

from msgspec.structs import replace

from perfwatch.engine.layer import Layer
from perfwatch.gate.explain.model_changes import changed_attributes
from perfwatch.gate.matching.dataflow import Dataflow, elements, is_pass_through
from perfwatch.gate.verdict import Change

_LONGEST_NAME = 60
_MOST_ATTRIBUTES = 2
# In TensorRT's layer info, with the names that ONNX gives them.
_EXPORTED_ATTRIBUTES = {
    "Kernel": "kernel_shape",
    "WindowSize": "kernel_shape",
    "Stride": "strides",
    "Dilation": "dilations",
    "PrePadding": "pads",
    "Groups": "group",
}


def with_origins(base: Dataflow, head: Dataflow, changes: list[Change]) -> list[Change]:
    """One edit resizes every layer behind it, and the largest change is seldom the edit."""
    matched = sorted(
        (change for change in changes if change.base_positions and change.head_positions),
        key=lambda change: change.head_positions,
    )
    present = {change.cause for change in changes}
    origins = {
        cause: next(_origins(base, head, matched, cause), None)
        for cause in ("more_work", "less_work")
        if cause in present
    }
    return [
        replace(change, origin=origins[change.cause]) if change.cause in origins else change
        for change in changes
    ]


def window_size(flow: Dataflow, layer: Layer) -> int | None:
    """The elements that a pooling reads for each that it writes."""
    window = _attributes(flow, layer)[1].get("kernel_shape", "").strip("[]").split(", ")
    return prod(map(int, window)) if all(side.isdecimal() for side in window) else None


def _origins(base: Dataflow, head: Dataflow, matched: Sequence[Change], cause: str) -> Iterator[str]:
    """In the order of execution."""
    verb = "grew" if cause == "more_work" else "shrank"
    for change in matched:
        old, new = base.layers[change.base_positions[0]], head.layers[change.head_positions[0]]
        old_last, new_last = base.layers[change.base_positions[-1]], head.layers[change.head_positions[-1]]
        reads_the_input = new.inputs and new.inputs[0].name in head.input_names
        if reads_the_input and (sizes := _resized(old, new, "inputs", cause)):
            yield f"the input {new.inputs[0].name} {verb} {sizes}"
        if is_pass_through(new):
            continue
        name, now = _attributes(head, new)
        edits = list(changed_attributes(_attributes(base, old)[1], now))[:_MOST_ATTRIBUTES]
        edited = " and ".join(f"{key} from {was} to {value}" for key, was, value in edits)
        sizes = _resized(old_last, new_last, "outputs", cause)
        name = name if len(name) <= _LONGEST_NAME else "…" + name[-_LONGEST_NAME:]
        if edited and sizes:
            yield f"{name} changed {edited}, and its output {verb} {sizes}"
        elif edited and change.cause == cause:
            yield f"{name} changed {edited}"
        elif sizes:
            yield f"the first tensor that {verb} is the output of {name}, {sizes}"


def _resized(old: Layer, new: Layer, side: str, cause: str) -> str | None:
    """`from 1x64x56x56 to 1x64x57x57`, if the first tensor of that side went the cause's way."""
    before, after = getattr(old, side), getattr(new, side)
    was, now = elements(before), elements(after)
    if not (was and now) or was == now or (now > was) != (cause == "more_work"):
        return None
    old_dims, new_dims = ("x".join(map(str, tensors[0].dims)) for tensors in (before, after))
    return f"from {old_dims} to {new_dims}"


def _attributes(flow: Dataflow, layer: Layer) -> tuple[str, dict[str, str]]:
    """The name and attributes of the layer's first node that has any; else the layer's own."""
    graph = flow.engine.measurement.model_graph
    if graph and graph.authoring:
        known = graph.authoring.attributes
        for node in layer.onnx_nodes:
            if node in known and not flow.operator_of_node.get(node, "").endswith("uantizeLinear"):
                return node, known[node]
    exported = layer.exported
    return layer.name, {
        name: str(exported[key]) for key, name in _EXPORTED_ATTRIBUTES.items() if key in exported
    }
