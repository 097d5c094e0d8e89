"""Making a layer table fit to read."""

from typing import Any

import pandas as pd

from perfwatch.trex.activations import Activation

__all__ = ["clean_df", "clean_for_display"]

_LEADING = (
    *("Name", "type", "Inputs", "Outputs"),
    *("latency.avg_time", "latency.pct_time", "total_footprint_bytes", "tactic"),
)
_NOT_DISPLAYED = ("subtype", "TacticValue", "precision", "total_io_size_bytes")


def clean_df(df: pd.DataFrame, inplace: bool = True) -> pd.DataFrame:
    """Replace `Inputs` by the inputs' formats, and `Outputs` by the first output's."""
    cleaned = df if inplace else df.copy()
    for column, most in (("Inputs", None), ("Outputs", 1)):
        if column in cleaned:
            labels = [_formats(tensors, most) for tensors in cleaned[column]]
            cleaned[column] = pd.Series(labels, index=cleaned.index, dtype=object)
    return cleaned


def clean_for_display(df: pd.DataFrame) -> pd.DataFrame:
    """A cleaned copy, with the most telling columns first."""
    leading = [column for column in _LEADING if column in df]
    others = [column for column in df if column not in _LEADING + _NOT_DISPLAYED]
    return clean_df(df[leading + others], inplace=False)


def _formats(tensors: str | list[dict[str, Any]], most: int | None) -> str:
    if isinstance(tensors, str):  # cleaned already, as when a cell is run twice
        return tensors
    return ", ".join(Activation(tensor).format or "unknown" for tensor in tensors[:most])
