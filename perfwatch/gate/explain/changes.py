"""Split the change in the layers' time among groups of layers, each with its cause."""

from collections.abc import Iterator
from math import fsum
from typing import get_args

from msgspec.structs import replace

from perfwatch.engine.derive import Engine, derive
from perfwatch.engine.model_graph import ModelGraph
from perfwatch.engine.stages import are_stages
from perfwatch.gate.explain.causes import Explanation, find_cause
from perfwatch.gate.explain.fallback import with_fallback_blamed
from perfwatch.gate.explain.growth import with_origins
from perfwatch.gate.explain.machine import with_machine_blamed
from perfwatch.gate.explain.operators import is_replaced
from perfwatch.gate.explain.stages import stage_changes
from perfwatch.gate.matching.dataflow import Dataflow
from perfwatch.gate.matching.match import Group, match_layers
from perfwatch.gate.verdict import Cause, Change

# Without timings: what is likely to cost time, what is likely to save it, and then the rest.
_LIKELY_GAINS = ("fusion_gained", "reformat_removed", "less_work", "layer_removed")
_MOST_TELLING = sorted(get_args(Cause), key=lambda cause: (cause == "same_kernel", cause in _LIKELY_GAINS))
_RANK = {cause: rank for rank, cause in enumerate((*_MOST_TELLING, None))}

_ONE_SIDED = Explanation(None, "the other run has no layers to compare with")
_BEHIND_LOST_FUSION = "Restore the lost fusion: the reformats behind it are likely to go with it."


def explain_changes(base: Engine, head: Engine) -> tuple[Change, ...]:
    """Every layer of both engines in one change, the largest slowdown first.

    The deltas add up to the change in `layer_sum_ms`. They are None unless both engines were
    profiled.
    """
    if are_stages(base.layers) and are_stages(head.layers):
        return stage_changes(base, head)
    if are_stages(base.layers) or are_stages(head.layers):
        return ()
    base, head = _comparable(base, head)
    timed = base.totals.layer_sum_ms is not None and head.totals.layer_sum_ms is not None
    flows = Dataflow(base), Dataflow(head)
    groups = match_layers(base, head)
    unfused = {position for old, new in groups if 0 < len(old) < len(new) for position in new}
    changes = []
    for old, new, (cause, detail, advice) in _explained(*flows, groups):
        delta_ms = _time(head, new) - _time(base, old) if timed else None
        if cause == "reformat_added" and _follows_lost_fusion(flows[1], new[0], unfused):
            advice = _BEHIND_LOST_FUSION
        costs = delta_ms is None or delta_ms > 0
        changes.append(
            Change(
                base=tuple([base.layers[position].name for position in old]),
                head=tuple([head.layers[position].name for position in new]),
                delta_ms=delta_ms,
                cause=cause,
                base_positions=old,
                head_positions=new,
                detail=detail,
                advice=advice if costs or cause == "reformat_added" else None,
            )
        )
    if all(change.cause in ("same_kernel", None) for change in changes):
        changes = with_machine_blamed(base, head, changes)
    else:
        from perfwatch.gate.explain.root_causes import with_root_causes

        changes = with_origins(*flows, with_root_causes(*flows, changes))
    changes = with_fallback_blamed(base, head, changes)
    changes.sort(key=lambda change: (-(change.delta_ms or 0), _RANK[change.cause]))
    return tuple(changes)


def _explained(
    base: Dataflow, head: Dataflow, groups: list[Group]
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...], Explanation]]:
    for old, new in groups:
        found = find_cause(base, head, old, new) if base.layers and head.layers else _ONE_SIDED
        if (
            found.cause not in ("same_kernel", None)
            and len(old) == len(new) == 1
            and is_replaced(base, head, old[0], new[0])
        ):
            yield (), new, find_cause(base, head, (), new)
            yield old, (), find_cause(base, head, old, ())
        else:
            yield old, new, found


def _comparable(base: Engine, head: Engine) -> tuple[Engine, Engine]:
    """Without what only one of the two knows of its model, which would look like a change."""
    old, new = base.measurement.model_graph, head.measurement.model_graph
    if (old is None) != (new is None):
        return _counted_without_model(base), _counted_without_model(head)
    if old and new and (old.authoring is None) != (new.authoring is None):
        return _without_authoring(base, old), _without_authoring(head, new)
    return base, head


def _without_authoring(engine: Engine, graph: ModelGraph) -> Engine:
    return replace(
        engine, measurement=replace(engine.measurement, model_graph=replace(graph, authoring=None))
    )


def _counted_without_model(engine: Engine) -> Engine:
    """An engine may pad what its model counts, so the two ways of counting must not be compared."""
    measurement = engine.measurement
    if measurement.model_graph is None or not (measurement.layer_info or measurement.profile):
        return engine
    return derive(replace(measurement, model_graph=None))


def _follows_lost_fusion(flow: Dataflow, reformat: int, unfused: set[int]) -> bool:
    """One that stands between the parts is more likely the cause than a result."""
    if flow.is_chain or flow.on_cpu:
        return False
    return flow.producer(reformat) in unfused and flow.consumer(reformat) not in unfused


def _time(engine: Engine, positions: tuple[int, ...]) -> float:
    """A layer that the profile lacks never ran, and adds nothing to the layers' sum."""
    return fsum([engine.layers[position].latency_ms or 0.0 for position in positions])
