"""TensorRT's layer info, of any version, as layers with tensors. Kinds and costs come later."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from perfwatch.engine.formats import MAX_NUMBER, dtype_label, layout_label, padded_size, vector_width
from perfwatch.engine.layer import Tensor

MAX_LAYERS = 1_000_000
MAX_RANK = 64


class Entry(msgspec.Struct, gc=False):
    """One layer as listed."""

    name: str
    type: str | None = None
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    constants: tuple[Tensor, ...] = ()
    onnx_nodes: tuple[str, ...] = ()
    exported: dict[str, Any] = {}


class Binding(NamedTuple):
    """An input or output of the network. TensorRT 10 and older give its name alone."""

    name: str
    is_input: bool | None = None
    dims: tuple[int, ...] | None = None


class LayerInfo(NamedTuple):
    entries: tuple[Entry, ...]
    bindings: tuple[Binding, ...]


@lru_cache(maxsize=1)  # a reader looks at it, and then derives from it
def parse_layer_info(text: str) -> LayerInfo:
    """Raises ValueError, with the cause; msgspec.DecodeError where it is not valid JSON."""
    document = msgspec.json.decode(text)
    layers = document.get("Layers") if isinstance(document, dict) else document
    if not isinstance(layers, list):
        raise ValueError("it has no list of `Layers`")
    if not layers:
        raise ValueError("its list of layers is empty")
    if len(layers) > MAX_LAYERS:
        raise ValueError(f"it has {len(layers):,} layers, over the limit of {MAX_LAYERS:,}")
    entries = []
    for number, layer in enumerate(layers, 1):
        try:
            entries.append(Entry(layer) if type(layer) is str else _entry(layer))
        except (AttributeError, KeyError, TypeError) as error:
            cause = "lacks a name, or has a value of the wrong type"
            raise ValueError(f"layer {number} of the layer info {cause}") from error
    return LayerInfo(tuple(entries), _bindings(document) if isinstance(document, dict) else ())


def _entry(layer: dict[str, Any]) -> Entry:
    name, layer_type, metadata = layer["Name"], layer.get("LayerType"), layer.get("Metadata")
    if type(name) is not str or not (layer_type is None or type(layer_type) is str):
        raise TypeError(name)
    constants = layer.get("Constants")
    return Entry(
        name,
        layer_type or None,
        tuple(map(parse_tensor, layer.get("Inputs") or ())),
        tuple(map(parse_tensor, layer.get("Outputs") or ())),
        tuple(map(parse_tensor, constants)) if constants else (),
        onnx_nodes_in(metadata) if metadata and type(metadata) is str else (),
        layer,
    )


def onnx_nodes_in(metadata: str) -> tuple[str, ...]:
    """`[ONNX Layer: a]` and so on, with or without a separator. A name may hold brackets."""
    return tuple(part.rpartition("]")[0] for part in metadata.split("[ONNX Layer: ")[1:] if "]" in part)


def parse_tensor(tensor: dict[str, Any]) -> Tensor:
    name, dims = tensor.get("Name", ""), tensor.get("Dimensions")
    if type(name) is not str:
        raise TypeError(name)
    text = tensor.get("Format/Datatype")
    if text is None:
        text = f"{tensor.get('Datatype') or tensor.get('DataType') or ''} {tensor.get('Format') or ''}"
        if dims and len(dims) == 5:
            dims = _with_channels_joined(dims, tensor.get("Strides"), layout_label(text))
    # A tensor that gives no dimensions is of unknown size, which a scalar is not.
    return Tensor(name, *_describe((-1,) if dims is None else tuple(dims), text))


def _with_channels_joined(dims: Any, strides: Any, layout: str | None) -> Any:
    """TensorRT 11 may show a vectorised image as [N, C/32, 32, H, W], which must not be padded again."""
    is_split = (
        are_dims(dims) and are_dims(strides) and strides[2:3] == [1] and dims[2] == vector_width(layout) > 1
    )
    return [dims[0], max(dims[1] * dims[2], -1), *dims[3:]] if is_split else dims


@lru_cache(maxsize=4096)
def _describe(dims: tuple[int, ...], text: str) -> tuple[tuple[int, ...], str | None, str | None, int | None]:
    if not are_dims(dims):
        raise TypeError(dims)
    dtype, layout = dtype_label(text), layout_label(text)
    return dims, dtype, layout, padded_size(dims, dtype, layout)


def are_dims(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) <= MAX_RANK
        and all(type(dim) is int and abs(dim) <= MAX_NUMBER for dim in value)
    )


def _bindings(document: dict[str, Any]) -> tuple[Binding, ...]:
    listed = document.get("I/O Tensors") or document.get("Bindings")
    bindings = []
    for item in listed if isinstance(listed, list) else ():
        if isinstance(item, str):
            bindings.append(Binding(item))
        elif isinstance(item, dict) and isinstance(item.get("Name"), str):
            mode, dims = str(item.get("IOMode", "")).lower(), item.get("Dimensions")
            is_input = "input" in mode if mode else None
            bindings.append(Binding(item["Name"], is_input, _only_shape(item) or _as_dims(dims)))
    return tuple(bindings)


def _only_shape(tensor: dict[str, Any]) -> tuple[int, ...] | None:
    """A dynamic input's shape, where its optimisation profiles allow just one."""
    ranges = tensor.get("ProfileInfo")
    shapes = {
        _as_dims(limits.get(key))
        for limits in (ranges if isinstance(ranges, list) else ())
        if isinstance(limits, dict)
        for key in ("MinShape", "MaxShape")
    }
    return shapes.pop() if len(shapes) == 1 else None


def _as_dims(value: Any) -> tuple[int, ...] | None:
    return tuple(value) if are_dims(value) else None
