"""The `attr.` columns: what layers of one type have in common."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from perfwatch.engine.formats import volume
from perfwatch.engine.layer import Layer
from perfwatch.trex.layer_table import footprint

_COMMON = (
    *("Name", "type", "subtype", "tactic", "precision", "Inputs", "Outputs"),
    *("latency.avg_time", "latency.pct_time", "total_io_size_bytes", "total_footprint_bytes"),
)
_CONVOLUTION = {
    "Groups": "groups",
    "Kernel": "kernel",
    "Stride": "stride",
    "Dilation": "dilation",
    "OutMaps": "out_maps",
    "HasBias": "has_bias",
    "HasReLU": "has_relu",
    "Activation": "activation",
}
# For each type, the exported keys and their names after `attr.`.
_KEYS = {
    "Convolution": _CONVOLUTION,
    "Deconvolution": _CONVOLUTION,
    "ConvActPool": {f"Conv{key}": name for key, name in _CONVOLUTION.items()},
    "Reformat": {"Origin": "origin"},
    "PointWise": {"Operations": "operations", "NbOperations": "n_operations", "NbInputArgs": "n_input_args"},
    "Pooling": {
        "PoolingType": "pooling_type",
        "WindowSize": "window_size",
        "PaddingMode": "padding_mode",
        "Stride": "stride",
    },
    "Scale": {
        "Mode": "mode",
        "Shift": "shift",
        "Scale": "scale",
        "Power": "power",
        "Activation": "activation",
        "ChannelAxis": "ch_axis",
    },
    "Shuffle": {
        "FirstTranspose": "first_transpose",
        "SecondTranspose": "second_transpose",
        "Reshape": "reshape",
    },
    "Resize": {"ResizeMode": "mode", "ResizeScales": "scales", "Scale": "scale"},
    "Slice": {"Start": "start", "Stride": "stride", "Size": "size", "Mode": "mode"},
}
_RATES = ("macs", "arithmetic_intensity", "compute_efficiency", "memory_efficiency")
_GEMM = ("M", "N", "K")


def with_attributes(rows: pd.DataFrame, layers: Sequence[Layer], layer_type: str) -> pd.DataFrame:
    """`rows`, which are these layers', with the type's own columns in place of the exported keys."""
    table = rows[[column for column in _COMMON if column in rows]].copy()
    keys = _KEYS.get(layer_type, {})
    convolves = "groups" in keys.values()

    def add(column: str, values: list[Any]) -> None:
        table[column] = pd.Series(values, index=table.index, dtype=None if values else float)

    def add_numbers(names: Sequence[str], records: list[tuple[float | None, ...]]) -> None:
        for index, name in enumerate(names):
            add(
                f"attr.{name}",
                [float("nan") if record[index] is None else record[index] for record in records],
            )

    for key, name in keys.items():
        add(f"attr.{name}", [layer.exported.get(key) for layer in layers])
    if convolves:
        add("Weights", [_convolution_key(layer, "Weights") for layer in layers])
        add_numbers(_GEMM, [_as_gemm(layer) for layer in layers])
    if convolves or any(layer.macs or layer.kind in ("matmul", "attention") for layer in layers):
        add_numbers(_RATES, [_rates(layer) for layer in layers])
    return table


def _convolution_key(layer: Layer, key: str) -> Any:
    return layer.exported.get(key, layer.exported.get(f"Conv{key}"))


def _rates(layer: Layer) -> tuple[float | None, ...]:
    moved = footprint(layer)
    ratios = ((layer.macs, moved), (layer.macs, layer.latency_ms), (moved, layer.latency_ms))
    return (layer.macs, *(above / below if above is not None and below else None for above, below in ratios))


def _as_gemm(layer: Layer) -> tuple[int | None, ...]:
    """The matrix product that does a convolution's work, so that M * N * K is its MACs."""
    channels = _convolution_key(layer, "OutMaps")
    weights = _convolution_key(layer, "Weights")
    stored = weights.get("Count") if isinstance(weights, dict) else None
    dims = layer.outputs[0].dims if layer.outputs else ()
    if not isinstance(channels, int):
        channels = dims[1] if len(dims) > 2 else None
    if not channels or channels < 0:
        return (None, None, None)
    if stored:
        depth = stored // channels
        return (layer.macs // stored if layer.macs else None, channels, depth)
    outputs = volume(dims) if layer.kind == "convolution" else None
    if not outputs:
        return (None, channels, None)
    return (outputs // channels, channels, layer.macs // outputs if layer.macs else None)
