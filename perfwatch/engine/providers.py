"""How ONNX Runtime shared a model among its execution providers."""

from collections.abc import Sequence

from perfwatch.engine.layer import Layer
from perfwatch.engine.measurement import Measurement

PARTITION = "Partition"  # the type of a subgraph that a provider compiled as a whole


def first_provider(measurement: Measurement) -> str | None:
    """The one that should run the whole model. None without the `providers` setting."""
    return measurement.build.options.get("providers", "").partition(",")[0] or None


def provider_of(layer: Layer) -> str | None:
    provider = layer.exported.get("Provider")
    return provider if isinstance(provider, str) else None


def fallback_layers(measurement: Measurement, layers: Sequence[Layer]) -> list[Layer] | None:
    """Those that run outside the first provider. None where that is not known."""
    first = first_provider(measurement)
    if not (first and any(map(provider_of, layers))):
        return None
    return [layer for layer in layers if provider_of(layer) != first and not layer.is_reformat]


def partition_count(measurement: Measurement, layers: Sequence[Layer]) -> int | None:
    first = first_provider(measurement)
    if not (first and any(map(provider_of, layers))):
        return None
    return sum(layer.type == PARTITION and provider_of(layer) == first for layer in layers)


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")
