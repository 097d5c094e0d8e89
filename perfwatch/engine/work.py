"""The kind of work that each layer does, in the words of a model's author."""

import re
from collections.abc import Sequence
from typing import Literal

from perfwatch.engine.attention import unfused_attentions
from perfwatch.engine.layer import Kind, Layer

Work = Literal[
    "attention",
    "matrix products",
    "convolutions",
    "norms",
    "reformats",
    "plugins",
    "subgraphs",
    "stages",
    "other",
    "unknown",
]

_WORK_OF_KIND: dict[Kind, Work] = {
    "attention": "attention",
    "matmul": "matrix products",
    "convolution": "convolutions",
    "deconvolution": "convolutions",
    "reformat": "reformats",
    "plugin": "plugins",
    "opaque": "subgraphs",
    "stage": "stages",
    "unknown": "unknown",
}
# Myelin may split a norm in two: the mean and variance, and then the division.
_NORM_KERNEL = re.compile(r"__myl_\w*(Mean?SubMulMea|AddSqrt?Div)")
_NORM = re.compile(r"norm(?!al(?!iz))[^/]*(/[^/]*)?$", re.IGNORECASE)  # a type, an operator, or its module


def work_of(layers: Sequence[Layer]) -> list[Work]:
    """Attention that is not fused is attention still. A fused layer counts as its heaviest part."""
    attending = {position for positions in unfused_attentions(layers) for position in positions}
    return [
        "attention" if position in attending and not layer.is_reformat else _work(layer)
        for position, layer in enumerate(layers)
    ]


def _work(layer: Layer) -> Work:
    if layer.kind in _WORK_OF_KIND:
        return _WORK_OF_KIND[layer.kind]
    names = (layer.type or "", *layer.onnx_nodes)
    is_norm = _NORM_KERNEL.match(layer.name) or any(_NORM.search(name[-200:]) for name in names)
    return "norms" if layer.kind == "other" and is_norm else "other"
