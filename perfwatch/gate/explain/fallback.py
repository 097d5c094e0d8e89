"""Operators that have fallen out of ONNX Runtime's first provider, as the cause of what that costs."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.layer import Layer
from perfwatch.engine.providers import PARTITION, fallback_layers, first_provider, short_name
from perfwatch.gate.verdict import Change

_MOST_NAMED = 3


def fallen_out(base: Engine, head: Engine) -> list[Layer]:
    """Those of a type that there are more of, the slowest first. An export may have renamed the others."""
    before, after = (fallback_layers(side.measurement, side.layers) for side in (base, head))
    if (
        before is None
        or after is None
        or first_provider(base.measurement) != first_provider(head.measurement)
    ):
        return []
    more = Counter(layer.type for layer in after) - Counter(layer.type for layer in before)
    old_names = {layer.name for layer in before}
    fallen = []
    for layer in sorted(after, key=lambda layer: layer.name in old_names):
        if more[layer.type] > 0:
            more[layer.type] -= 1
            fallen.append(layer)
    return sorted(fallen, key=lambda layer: -(layer.latency_ms or 0))


def with_fallback_blamed(base: Engine, head: Engine, changes: Sequence[Change]) -> list[Change]:
    """Their own time, that of the partitions which they split, and the copies between them are one cause."""
    fallen = fallen_out(base, head)
    if not fallen:
        return list(changes)
    provider, names = short_name(first_provider(head.measurement) or ""), {layer.name for layer in fallen}
    operators = ", ".join(list(dict.fromkeys(str(layer.type) for layer in fallen))[:_MOST_NAMED])
    headline = f"{operators} fell out of {provider}"
    advice = f"Replace {operators} with what {provider} supports, or move it before or after the model."

    def is_result(change: Change) -> bool:
        layers = [base.layers[at] for at in change.base_positions]
        layers += [head.layers[at] for at in change.head_positions]
        return not names.isdisjoint(change.head) or any(
            layer.type == PARTITION or layer.is_reformat for layer in layers
        )

    return [
        replace(change, root_cause=headline, advice=advice) if is_result(change) else change
        for change in changes
    ]
