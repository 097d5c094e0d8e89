"""A program's stages, written as layers so that all that works on layers works on them."""

from collections.abc import Mapping, Sequence
from math import fsum

import msgspec

from perfwatch.engine.layer import Layer
from perfwatch.engine.measurement import Profile


def stages_as_layers(
    times_ms: Mapping[str, Sequence[float]], models: Mapping[str, str] = {}
) -> tuple[str, Profile]:
    """Layer info and a profile, from each stage's time in each call. `models` are those that stages run."""
    layers = [
        {"Name": name, "LayerType": "Stage"} | ({"Model": models[name]} if name in models else {})
        for name in times_ms
    ]
    calls = min(map(len, times_ms.values()))
    profile = Profile(
        names=tuple(times_ms),
        mean_ms=tuple(round(middle_mean(column), 6) for column in times_ms.values()),
        iterations=calls if calls > 1 else None,  # a lone figure may be the mean of many
    )
    return msgspec.json.encode({"Layers": layers}).decode(), profile


def middle_mean(times_ms: Sequence[float]) -> float:
    """Without the quickest and the slowest quarter, so that it stands for a median."""
    spare = (len(times_ms) + 1) // 4
    kept = sorted(times_ms)[spare : len(times_ms) - spare]
    return fsum(kept) / len(kept)


def are_stages(layers: Sequence[Layer]) -> bool:
    return bool(layers) and layers[0].kind == "stage"


def model_of(stage: Layer) -> str | None:
    model = stage.exported.get("Model")
    return model if isinstance(model, str) else None
