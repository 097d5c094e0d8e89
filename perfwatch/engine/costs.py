"""A layer's parameters and multiply-accumulates, from the layer info alone."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from perfwatch.engine.formats import byte_size, dtype_label, volume
from perfwatch.engine.kinds import multiplies_nothing
from perfwatch.engine.layer import Kind
from perfwatch.engine.layer_info import MAX_NUMBER, Entry


class Cost(NamedTuple):
    params: int | None = None
    macs: int | None = None
    weight_bytes: int | None = None


def layer_cost(entry: Entry, kind: Kind) -> Cost:
    if kind in ("unknown", "plugin", "opaque"):
        return Cost()
    params = size = 0
    for value in entry.exported.values():
        if type(value) is dict and type(count := value.get("Count")) is int and count > 0:
            params += count
            size += byte_size(count, dtype_label(str(value.get("Type")))) or 0
    if kind in ("convolution", "deconvolution"):
        return Cost(params, _conv(entry, kind), size)
    if kind in ("matmul", "attention") or (kind == "other" and not multiplies_nothing(entry.type or "")):
        return Cost()
    return Cost(params, 0, size)


def _conv(entry: Entry, kind: Kind) -> int | None:
    keys = entry.exported
    prefix = "Conv" if "ConvKernel" in keys else ""
    kernel = keys.get(prefix + "Kernel")
    if not kernel:
        return None
    dims = (entry.inputs if prefix or kind == "deconvolution" else entry.outputs)[0].dims
    spatial = dims[-len(kernel) :]
    if prefix:
        spatial = tuple(
            (size + before + after - dilation * (width - 1) - 1) // stride + 1
            for size, width, before, after, dilation, stride in zip(
                spatial,
                kernel,
                *(keys[prefix + key] for key in ("PrePadding", "PostPadding", "Dilation", "Stride")),
            )
        )
    positions = volume(dims[: -len(kernel) - 1] + spatial)
    return None if positions is None else positions * keys[prefix + "Weights"]["Count"]
