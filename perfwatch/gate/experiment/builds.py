"""How fresh builds of one model differ."""

from collections.abc import Mapping, Sequence

from perfwatch.engine.derive import Engine
from perfwatch.gate.experiment.findings import Builds, OtherTactics, Variant
from perfwatch.gate.explain.changes import explain_changes
from perfwatch.gate.verdict import Change


def compare_builds(
    variants: Sequence[Variant], engines: Mapping[int, Engine], quickest: int | None
) -> Builds:
    """`engines` are those that were measured, by their number from 1."""
    timed = sorted((variant for variant in variants if variant.ratio), key=lambda variant: variant.ratio or 1)
    if len(timed) < 2 or quickest is None:
        return Builds(variants=tuple(variants), quickest=quickest)
    return Builds(
        variants=tuple(variants),
        quickest=quickest,
        spread=(timed[-1].ratio or 1) / (timed[0].ratio or 1) - 1,
        is_clear=(timed[-1].ratio_low or 1) > (timed[0].ratio_high or 1),
        other_tactics=_other_tactics(engines, quickest),
    )


def _other_tactics(engines: Mapping[int, Engine], quickest: int) -> tuple[OtherTactics, ...]:
    by_layer: dict[tuple[str, tuple[int, ...]], dict[int, Change]] = {}
    for number, engine in engines.items():
        for change in explain_changes(engines[quickest], engine) if number != quickest else ():
            if change.cause not in (None, "same_kernel"):
                layer = (change.base or change.head)[0], change.base_positions
                by_layer.setdefault(layer, {}).setdefault(number, change)
    found = []
    for (name, _), changes in by_layer.items():
        worst = max(changes.values(), key=lambda change: change.delta_ms or 0)
        found.append(
            OtherTactics(
                layer=name,
                cause=worst.cause or "tactic",
                builds=tuple(changes),
                delta_ms=worst.delta_ms,
                detail=worst.detail,
            )
        )
    return tuple(sorted(found, key=lambda other: -(other.delta_ms or 0)))
