"""From what was observed to layers and totals."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.engine.hints import hints_for
from perfwatch.engine.layer import Layer
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.precision_mix import share_of
from perfwatch.engine.providers import fallback_layers, partition_count
from perfwatch.engine.stages import are_stages
from perfwatch.engine.structure import Structure, structure_of
from perfwatch.metrics import METRICS, Totals

# Raise this when a release derives anything differently: the history then refreshes its SQL views.
DERIVATION_VERSION = 3


class Engine(Struct, frozen=True, kw_only=True):
    """A measurement with its layers and totals worked out."""

    measurement: Measurement
    layers: tuple[Layer, ...]  # in execution order
    totals: Totals
    macs_by_type: Mapping[str, int] = {}
    input_names: tuple[str, ...] = ()  # the network's own inputs and outputs
    output_names: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()  # what is missing or weak, and the flag that would give it
    all_params_known: bool = True  # else `totals.params` is a lower bound
    unread: tuple[str, ...] = ()  # the hint on files beside its own that look like timings
    whole_outputs: Any = None  # an `Inferred`, while the files that held them are at hand
    own_values: Mapping[str, str] = {}  # where those differ most from a baseline's; for the terminal alone


def derive(measurement: Measurement) -> Engine:
    """Raises ValueError, with the cause, where the measurement's parts do not fit together."""
    structure = structure_of(measurement)
    profile = measurement.profile
    layers = _timed(structure, profile.mean_ms) if profile else structure.layers
    # A profile of zeros measured nothing, and must not pass for a gain.
    layer_sum_ms = (math.fsum(profile.mean_ms) or None) if profile else None
    reformats = [layer.latency_ms or 0 for layer in layers if layer.kind == "reformat"]
    macs = structure.macs_by_type
    has_kernels = bool(layers) and not are_stages(layers)
    outside, partitions = fallback_layers(measurement, layers), partition_count(measurement, layers)
    totals = Totals(
        layers=len(layers) or None,
        params=structure.params,
        macs=structure.macs,
        flops=None if structure.macs is None else 2 * structure.macs,
        cost_coverage=_coverage(structure, layers, layer_sum_ms),
        params_coverage=structure.params_coverage,
        reformat_count=len(reformats) if has_kernels and structure.is_engine else None,
        reformat_ms=math.fsum(reformats) if has_kernels and layer_sum_ms else None,
        fallback_count=None if outside is None else len(outside),
        fallback_ms=None if outside is None else math.fsum(layer.latency_ms or 0 for layer in outside),
        partitions=partitions,
        layer_sum_ms=layer_sum_ms,
        fp32_share=share_of(macs, 32),
        quantized_share=1 - (share_of(macs, 16) or 0) if macs else None,
        **{
            name: _observed(measurement, metric.observed)
            for name, metric in METRICS.items()
            if metric.observed
        },
    )
    return Engine(
        measurement=measurement,
        layers=layers,
        totals=totals,
        macs_by_type=macs,
        input_names=structure.input_names,
        output_names=structure.output_names,
        hints=tuple(hints_for(measurement, structure, totals)),
        all_params_known=structure.all_params_known,
    )


def _observed(measurement: Measurement, path: str) -> Any:
    return reduce(lambda part, field: part and getattr(part, field), path.split("."), measurement)


def _timed(structure: Structure, mean_ms: Sequence[float]) -> tuple[Layer, ...]:
    layers = [
        layer if layer.profile_row is None else replace(layer, latency_ms=mean_ms[layer.profile_row])
        for layer in structure.layers
    ]
    for position, rows in structure.joined.repeats.items():
        latency_ms = (layers[position].latency_ms or 0) + math.fsum(mean_ms[row] for row in rows)
        layers[position] = replace(layers[position], latency_ms=latency_ms)
    # With no type to go by, a layer that is named like a reformat but took no time is a NoOp.
    return tuple(
        [
            replace(layer, kind="unknown") if layer.type is None and not layer.latency_ms else layer
            for layer in layers
        ]
    )


def _coverage(structure: Structure, layers: Sequence[Layer], layer_sum_ms: float | None) -> float | None:
    share = _known_share(layers, layer_sum_ms)
    # The model counts what is attributed to no layer, and may hold unknowns that no layer shows.
    return (
        structure.model_coverage
        if structure.model_coverage is not None and 1 in (share, structure.model_coverage)
        else share
    )


def _known_share(layers: Sequence[Layer], layer_sum_ms: float | None) -> float | None:
    if are_stages(layers):
        return None
    unknown = [layer.latency_ms or 0 for layer in layers if layer.macs is None]
    if len(unknown) == len(layers):
        return 0.0 if layers else None
    if layer_sum_ms:
        return max(1 - math.fsum(unknown) / layer_sum_ms, 0.0)
    return 1 - len(unknown) / len(layers)
