"""The rule on work that falls out of ONNX Runtime's first execution provider."""

from msgspec.structs import replace

from perfwatch.engine.layer import Layer
from perfwatch.engine.providers import fallback_layers, first_provider, provider_of, short_name
from perfwatch.gate.explain.fallback import fallen_out
from perfwatch.gate.rules.case import Case, Layers, MissingData, against, skipped
from perfwatch.gate.verdict import Check
from perfwatch.metrics import Rule

_MOST_NAMED = 3
_LONGEST_NAME = 80


def check_fallback(rule: Rule, case: Case, layers: Layers) -> Check:
    """Counts operators. Where those have not grown, it counts the first provider's partitions."""
    base, head = layers.base, layers.head
    before, after = (fallback_layers(side.measurement, side.layers) for side in (base, head))
    if before is None or first_provider(base.measurement) != first_provider(head.measurement):
        return skipped(rule, "needs two runs with the same first of `providers`")
    if after is None:
        raise MissingData(
            "It is known what ran outside the provider for the baseline, but not for the new run."
        )
    parts_before, parts_after = base.totals.partitions or 0, head.totals.partitions or 0
    split = f"{parts_after} partitions, was {parts_before}" if parts_after != parts_before else None
    fallen = _describe(fallen_out(base, head))
    # A provider that takes more of the model may need more partitions for that.
    if parts_after > parts_before and len(after) == len(before):
        return against(rule, parts_before, parts_after, parts_before, fallen, split, measure="partitions")
    check = against(rule, len(before), len(after), int(len(before) * (1 + rule.threshold)), fallen, split)
    return check if check.fails_or_warns else replace(check, note=None)


def _describe(fallen: list[Layer]) -> str | None:
    named = [
        f"{layer.type} ({layer.name[:_LONGEST_NAME]}) runs on {short_name(provider_of(layer) or '')} "
        f"for {layer.latency_ms or 0:.4f} ms"
        for layer in fallen[:_MOST_NAMED]
    ]
    if len(fallen) > _MOST_NAMED:
        named.append(f"{len(fallen) - _MOST_NAMED} more")
    return ", ".join(named) or None
