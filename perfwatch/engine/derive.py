"""From what was observed to layers and totals."""

import math

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.engine.layer import Layer, Totals
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.structure import structure_of

# Raise this when a release derives anything differently: the history then refreshes its SQL views.
DERIVATION_VERSION = 1


class Engine(Struct, frozen=True, kw_only=True):
    """A measurement with its layers and totals worked out."""

    measurement: Measurement
    layers: tuple[Layer, ...]  # in execution order
    totals: Totals
    input_names: tuple[str, ...] = ()  # the network's own inputs and outputs
    output_names: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()  # what is missing or weak, and the flag that would give it


def derive(measurement: Measurement) -> Engine:
    """Raises ValueError, with the cause, where the measurement's parts do not fit together."""
    structure = structure_of(measurement)
    layers, profile = structure.layers, measurement.profile
    if profile:
        layers = tuple(_timed(layer, profile.mean_ms) for layer in layers)
    macs = [layer.macs for layer in layers if layer.macs is not None]
    params = [layer.params for layer in layers if layer.params is not None]
    reformats = [layer.latency_ms or 0 for layer in layers if layer.is_reformat]
    layer_sum_ms = math.fsum(profile.mean_ms) if profile else None
    coverage = len(macs) / len(layers) if layers else None
    if layer_sum_ms:
        coverage = (
            math.fsum(layer.latency_ms or 0 for layer in layers if layer.macs is not None) / layer_sum_ms
        )
    totals = Totals(
        layers=len(layers) or None,
        params=sum(params) if params else None,
        macs=sum(macs) if macs else None,
        flops=2 * sum(macs) if macs else None,
        cost_coverage=coverage,
        reformat_count=len(reformats) if layers else None,
        reformat_ms=math.fsum(reformats) if profile else None,
        layer_sum_ms=layer_sum_ms,
        latency_ms=measurement.timing.median_ms if measurement.timing else None,
    )
    return Engine(
        measurement=measurement,
        layers=layers,
        totals=totals,
        input_names=structure.input_names,
        output_names=structure.output_names,
    )


def _timed(layer: Layer, mean_ms: tuple[float, ...]) -> Layer:
    latency_ms = None if layer.profile_row is None else mean_ms[layer.profile_row]
    if layer.type is None and not latency_ms:  # named like a reformat, but it did nothing
        return replace(layer, latency_ms=latency_ms, kind="unknown")
    return replace(layer, latency_ms=latency_ms)
