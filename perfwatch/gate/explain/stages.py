"""Why a program takes another time: which stage, and whether the engine inside it is the reason."""

from collections.abc import Sequence
from math import fsum

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.stages import model_of
from perfwatch.gate.explain.ranking import CauseGroup, latency_check, top_causes
from perfwatch.gate.matching.match import match_layers
from perfwatch.gate.verdict import Change, InnerCause, InnerEngine, Result
from perfwatch.program.stages import NO_STAGE

# An engine explains its stage where it accounts for this share of the stage's change.
_ENGINES_SHARE = 0.5
_MOST_CAUSES = 3
_WANDER = 1.05  # a stage that grew by less is not worth a look


def stage_changes(base: Engine, head: Engine) -> tuple[Change, ...]:
    """A change for each stage, the largest slowdown first."""
    changes = []
    for old, new in match_layers(base, head):
        before, after = [base.layers[at] for at in old], [head.layers[at] for at in new]
        before_ms, after_ms = (fsum(stage.latency_ms or 0 for stage in side) for side in (before, after))
        stage = (after or before)[0]
        one_sided = "new" if after else "gone"
        changes.append(
            Change(
                base=tuple(stage.name for stage in before),
                head=tuple(stage.name for stage in after),
                delta_ms=after_ms - before_ms,
                cause="stage",
                base_positions=old,
                head_positions=new,
                detail=f"{before_ms:.4f} → {after_ms:.4f} ms" if before and after else one_sided,
                advice=_advice(stage.name) if after_ms > before_ms * _WANDER else None,
                model=model_of(stage),
            )
        )
    return tuple(sorted(changes, key=lambda change: -(change.delta_ms or 0)))


def _advice(stage: str) -> str:
    if stage == NO_STAGE:
        return "The time is in no stage. Put more of the program in stages, to see where."
    return f"Look at the code of the stage {stage}. Stages inside it would narrow it down."


def with_engines(program: Result, engines: Sequence[tuple[str, Result]]) -> Result:
    """Each stage that names a model, opened into that model's own results, which come by its name."""
    return replace(program, changes=tuple(_opened(change, engines) for change in program.changes))


def _opened(stage: Change, engines: Sequence[tuple[str, Result]]) -> Change:
    if not (stage.model and stage.delta_ms):
        return stage
    sign = 1 if stage.delta_ms > 0 else -1
    own = (result for model, result in engines if model == stage.model)
    judged = [(share, result) for result in own if (share := _relative_change(result)) is not None]
    if not judged:
        unknown = f"{stage.advice} To see its layers, measure a model named {stage.model} at both commits."
        return replace(stage, advice=unknown) if stage.advice else stage
    # Which of its shapes or workloads the stage runs is not known, so take the one that moved most.
    share, result = max(judged, key=lambda pair: sign * pair[0])
    check = latency_check(result)
    assert check is not None
    delta_ms = share * (check.base or 0)
    # A stage may run its engine many times, so it is enough that the engine's own rule objects.
    explains = sign * delta_ms >= _ENGINES_SHARE * abs(stage.delta_ms) or (sign > 0 and check.fails_or_warns)
    causes = top_causes(result.changes, gains=sign < 0) if explains else []
    engine = InnerEngine(
        model=str(result.model),
        backend=result.backend_name,
        delta_ms=delta_ms,
        explains=explains,
        causes=tuple(map(_inner_cause, causes[:_MOST_CAUSES])),
    )
    if not stage.advice:
        return replace(stage, engine=engine)
    if not explains:
        advice = f"Look at what {stage.head[0]} does around the engine: copies, conversions, its options."
        return replace(stage, engine=engine, advice=advice)
    return replace(stage, engine=engine, advice=causes[0].advice if causes else None)


def _inner_cause(group: CauseGroup) -> InnerCause:
    layers = tuple((change.head or change.base)[0] for change in group.changes)
    return InnerCause(
        layers=layers,
        delta_ms=group.delta_ms,
        cause=group.cause,
        root_cause=group.root_cause,
        origin=group.changes[0].origin,
    )


def _relative_change(result: Result) -> float | None:
    check = latency_check(result)
    return check.head / check.base - 1 if check and check.base and check.head else None
