"""`EnginePlan`: one engine, as a table."""

import math
import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import replace

from perfwatch.engine.derive import Engine, derive
from perfwatch.engine.layer import Tensor
from perfwatch.engine.network import unmarked
from perfwatch.errors import InputError
from perfwatch.readers.export import read_export
from perfwatch.trex.activations import describe_tensor
from perfwatch.trex.attributes import with_attributes
from perfwatch.trex.layer_table import is_listed, layer_table
from perfwatch.trex.metadata import read_metadata
from perfwatch.views.text import printable

__all__ = ["EnginePlan", "print_summary", "summary_dict"]

File = str | PathLike[str]
_UNKNOWN = "unknown"
_NOTABLE_SHARE = 0.01


class EnginePlan:
    """An engine's layers and their times.

    `graph_file` is anything that `perfwatch summary` reads: layer info, a log, or a folder.
    Raises InputError where a file cannot be read, or the profile is of another build.
    """

    def __init__(
        self,
        graph_file: File,
        profiling_file: File | None = None,
        profiling_metadata_file: File | None = None,
        build_metadata_file: File | None = None,
        name: str | None = None,
        profile_id: int | None = None,
    ) -> None:
        self.name = name or Path(graph_file).name
        self.engine = _read_engine(_paths(graph_file, profiling_file), profile_id)
        self._layers = [layer for layer in self.engine.layers if is_listed(layer)]
        self._table = layer_table(self.engine)
        self.df = self._table.copy()  # the user's, to sort and change
        self.total_runtime = self._total("latency.avg_time")
        self.total_weights_size = self._total("weights_size")
        self.total_act_size = self._total("total_io_size_bytes")
        self.device_properties, self.builder_cfg, self.performance_summary = read_metadata(
            self.engine.measurement, _paths(profiling_metadata_file, build_metadata_file)
        )
        self._warn_of_unlisted_time()

    def __repr__(self) -> str:
        return f"<EnginePlan {self.name!r}: {len(self._table)} layers>"

    def get_layers_by_type(self, layer_type: str) -> pd.DataFrame:
        """The rows of one `type`, with its own `attr.` columns."""
        rows = self._table[self._table["type"] == layer_type]
        return with_attributes(rows, [self._layers[index] for index in rows.index], layer_type)

    def summary(self) -> None:
        """Print the totals, and the device, builder and timing figures."""
        print_summary(self)

    def _total(self, column: str) -> float:
        """The sum of the known values; NaN with none."""
        values = self._table[column].dropna().tolist()
        return sum(values) if values else math.nan

    def _warn_of_unlisted_time(self) -> None:
        unlisted_ms = sum(layer.latency_ms or 0 for layer in self.engine.layers if not is_listed(layer))
        if unlisted_ms > _NOTABLE_SHARE * (self.engine.totals.layer_sum_ms or 0):
            warnings.warn(
                f"{self.name}: no-ops and constants took {unlisted_ms:.4f} ms, and have no row in `df`. "
                "`plan.engine.totals.layer_sum_ms` includes them.",
                stacklevel=3,
            )


def summary_dict(plan: EnginePlan) -> dict[str, str]:
    """The totals as text. "MB" is 2^20 bytes, and "Average time" the sum of the layers' times."""
    engine = plan.engine

    def total(column: str, value: float, form: str) -> str:
        if math.isnan(value):
            return _UNKNOWN
        hidden = column == "weights_size" and any(layer.hides_params for layer in engine.layers)
        return ("at least " if hidden or plan._table[column].isna().any() else "") + form.format(value)

    return {
        "Inputs": _bindings(
            engine.input_names, (tensor for layer in engine.layers for tensor in layer.inputs)
        ),
        "Outputs": _bindings(
            engine.output_names, (tensor for layer in engine.layers for tensor in layer.outputs)
        ),
        "Average time": total("latency.avg_time", plan.total_runtime, "{:.3f} ms"),
        "Layers": str(len(plan._table)),
        "Weights": total("weights_size", plan.total_weights_size / 2**20, "{:.1f} MB"),
        "Activations": total("total_io_size_bytes", plan.total_act_size / 2**20, "{:.1f} MB"),
    }


def print_summary(plan: EnginePlan) -> None:
    sections: dict[str, dict[str, Any]] = {
        "Model": summary_dict(plan),
        "Device Properties": plan.device_properties,
        "Builder Configuration": plan.builder_cfg,
        "Performance Summary": plan.performance_summary,
    }
    for title, figures in sections.items():
        if figures:
            print(f"{title}:", *(printable(f"{key}: {value}") for key, value in figures.items()), sep="\n\t")


def _paths(*files: File | None) -> list[Path]:
    return [Path(file) for file in files if file]


def _read_engine(paths: list[Path], profile_id: int | None) -> Engine:
    engine = read_export(paths)
    if not engine.layers:
        raise InputError(
            f"{paths[0]}: lists no layers. Give the file that trtexec's --exportLayerInfo wrote."
        )
    if profile_id is None or profile_id == engine.measurement.optimization_profile:
        return engine
    try:
        return derive(replace(engine.measurement, optimization_profile=profile_id, inputs={}))
    except ValueError as error:
        raise InputError(f"{paths[0]}: {error}. Check profile_id.") from error


def _bindings(names: tuple[str, ...], tensors: Iterable[Tensor]) -> str:
    first_seen: dict[str, Tensor] = {}
    for tensor in tensors:
        first_seen.setdefault(unmarked(tensor.name), tensor)
    described = (describe_tensor(first_seen[name]) if name in first_seen else name for name in names)
    return ", ".join(described) or _UNKNOWN
