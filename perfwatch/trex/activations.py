"""The tensors that a layer reads and writes."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from perfwatch.engine.layer import Tensor
from perfwatch.engine.layer_info import parse_tensor

__all__ = ["Activation", "create_activations"]


class Activation:
    """One item of a row's `Inputs` or `Outputs`. What the export does not tell is None."""

    def __init__(self, raw_dict: Mapping[str, Any]) -> None:
        tensor = parse_tensor(dict(raw_dict))
        self.name = tensor.name
        self.shape = None if raw_dict.get("Dimensions") is None else list(tensor.dims)
        self.precision = tensor.dtype
        self.format = _format(tensor.dtype, tensor.layout)
        self.size_bytes = tensor.size_bytes

    def __repr__(self) -> str:
        return _describe(self.name, self.shape, self.format)


def create_activations(layer: "pd.Series[Any]") -> tuple[list[Activation], list[Activation]]:
    """The inputs and the outputs of a row of `plan.df`."""
    if isinstance(layer["Inputs"], str):
        raise ValueError(
            "this row has been cleaned, so its tensors are gone. Take it from an uncleaned table."
        )
    return list(map(Activation, layer["Inputs"])), list(map(Activation, layer["Outputs"]))


def describe_tensor(tensor: Tensor) -> str:
    """`input.1: [32, 3, 224, 224]xFP32 NCHW`."""
    return _describe(tensor.name, list(tensor.dims), _format(tensor.dtype, tensor.layout))


def _describe(name: str, shape: list[int] | None, tensor_format: str | None) -> str:
    return f"{name}: {shape}x{tensor_format or 'unknown'}"


def _format(dtype: str | None, layout: str | None) -> str | None:
    # Notebooks filter on TREx's spelling, which is `Int8` here and `INT8` in a precision.
    return " ".join(filter(None, ("Int8" if dtype == "INT8" else dtype, layout))) or None
