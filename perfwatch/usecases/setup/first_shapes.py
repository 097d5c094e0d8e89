"""Sizes to start with for a model's open dimensions. They are guesses, and `init` says so."""

import re
from collections.abc import Mapping

from perfwatch.engine.model_graph import Dims
from perfwatch.readers.shapes import Axes

_CHANNELS, _SIDE, _LENGTH = 3, 224, 128
_BY_NAME = {"batch": 1, "channel|^c$": _CHANNELS, "height|width|^[hw]$": _SIDE, "seq|token|len": _LENGTH}


def first_shapes(inputs: Mapping[str, Axes]) -> dict[str, Dims]:
    """Axes that share a name get one size."""
    named: dict[str, int] = {}

    def size(axes: Axes, at: int) -> int:
        axis = axes[at]
        if isinstance(axis, str):
            return named.setdefault(axis, _usual_size(axes, at))
        return axis if axis >= 0 else _usual_size(axes, at)

    return {name: tuple(size(axes, at) for at in range(len(axes))) for name, axes in inputs.items()}


def _usual_size(axes: Axes, at: int) -> int:
    for pattern, size in _BY_NAME.items():
        if re.search(pattern, str(axes[at]), re.IGNORECASE):
            return size
    if at == 0:
        return 1
    if len(axes) != 4:
        return _LENGTH
    has_channels_last = axes[3] in (1, _CHANNELS)
    return _CHANNELS if at == 1 and not has_channels_last else _SIDE
