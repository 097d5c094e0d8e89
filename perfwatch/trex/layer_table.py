"""An engine's layers as a table with TREx's columns."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from perfwatch.engine.derive import Engine
from perfwatch.engine.formats import byte_size, dtype_label
from perfwatch.engine.layer import Layer, Tensor

_RENAMED = {"LayerType": "subtype", "TacticName": "tactic"}
_SEPARATORS = {0x1E: "+", 0x1F: "+"}
_SIZES = ("total_io_size_bytes", "weights_size", "total_footprint_bytes")
_TIMES = ("latency.time", "latency.avg_time", "latency.median_time", "latency.pct_time")
_DERIVED = ("type", "output_precision", *_SIZES, "precision", *_TIMES)


def is_listed(layer: Layer) -> bool:
    return layer.kind not in ("noop", "constant")


def layer_table(engine: Engine) -> pd.DataFrame:
    """A row for each listed layer: the exported keys in the order they first appear, then what is derived."""
    layers = [layer for layer in engine.layers if is_listed(layer)]
    exported = (_RENAMED.get(key, key) for layer in layers for key in layer.exported)
    columns = dict.fromkeys(("Name", "subtype", "Inputs", "Outputs", *exported, "tactic", *_DERIVED))
    columns.pop("ParameterType", None)
    named = zip(engine.layers, unique_names(engine.layers), strict=True)
    rows = [_row(engine, layer, name) for layer, name in named if is_listed(layer)]
    table = pd.DataFrame(rows, columns=list(columns))
    for column in _SIZES + _TIMES:
        table[column] = pd.to_numeric(table[column])  # a column of None alone would not be numeric
    return table


def unique_names(layers: Sequence[Layer]) -> list[str]:
    """A repeated name gains `_2`, `_3`, skipping any that another layer has."""
    names = [layer.name.translate(_SEPARATORS) for layer in layers]
    taken = set(names)
    last_number: dict[str, int] = {}
    for index, name in enumerate(names):
        if name not in last_number:
            last_number[name] = 1
            continue
        while names[index] in taken:
            last_number[name] += 1
            names[index] = f"{name}_{last_number[name]}"
        taken.add(names[index])
    return names


def layer_type(layer: Layer) -> str:
    """`ParameterType`, else `LayerType`. Generated kernels that do a classic layer's work get its type."""
    if layer.kind in ("deconvolution", "reformat"):
        return layer.kind.capitalize()
    fallback = "Convolution" if layer.kind == "convolution" else layer.type
    return str(layer.exported.get("ParameterType") or fallback or "Unknown")


def footprint(layer: Layer) -> int | None:
    """The bytes of inputs, outputs and weights."""
    io_bytes, weight_bytes = layer.io_bytes, _weights_size(layer)
    return None if io_bytes is None or weight_bytes is None else io_bytes + weight_bytes


def _weights_size(layer: Layer) -> int | None:
    """Without the bias, wherever the export tells the two apart."""
    weights = layer.exported.get("Weights") or layer.exported.get("ConvWeights")
    if isinstance(weights, dict) and isinstance(weights.get("Count"), int):
        return byte_size(weights["Count"], dtype_label(str(weights.get("Type"))))
    return layer.weight_bytes


def _row(engine: Engine, layer: Layer, name: str) -> dict[str, Any]:
    return {
        **layer.exported,
        "Name": name,
        "subtype": layer.type,
        "Inputs": _tensors(layer.exported.get("Inputs"), layer.inputs),
        "Outputs": _tensors(layer.exported.get("Outputs"), layer.outputs),
        "tactic": layer.tactic or ("TensorRT" if "LayerType" in layer.exported else None),
        "type": layer_type(layer),
        "output_precision": layer.outputs[0].dtype if layer.outputs else None,
        "precision": layer.precision,
        **dict(zip(_SIZES, (layer.io_bytes, _weights_size(layer), footprint(layer)), strict=True)),
        **dict(zip(_TIMES, _times(engine, layer), strict=True)),
    }


def _tensors(exported: list[dict[str, Any]] | None, tensors: Sequence[Tensor]) -> list[dict[str, Any]]:
    """The tensors as exported, with dynamic dimensions at their measured size where that is known."""
    measured = {tensor.name: list(tensor.dims) for tensor in tensors}
    return [
        tensor | {"Dimensions": measured[tensor["Name"]]}
        if -1 in (tensor.get("Dimensions") or ()) and tensor.get("Name") in measured
        else tensor
        for tensor in exported or ()
    ]


def _times(engine: Engine, layer: Layer) -> tuple[float | None, ...]:
    profile, sum_ms = engine.measurement.profile, engine.totals.layer_sum_ms
    if profile is None or layer.profile_row is None or layer.latency_ms is None:
        return (None,) * len(_TIMES)
    return (
        _as_printed(layer.latency_ms * profile.iterations) if profile.iterations else None,
        layer.latency_ms,
        profile.median_ms[layer.profile_row] if profile.median_ms else None,
        _as_printed(100 * layer.latency_ms / sum_ms) if sum_ms else None,
    )


def _as_printed(value: float) -> float:
    """trtexec writes six digits, and TREx copied them."""
    return float(f"{value:.6g}")
