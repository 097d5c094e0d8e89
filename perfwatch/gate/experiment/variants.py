"""From paired timings to a variant's figures, and from those to the one that is advised."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.gate.experiment.accuracy import AccuracyJudgement, judge_outputs
from perfwatch.gate.experiment.findings import Variant, Varied
from perfwatch.gate.explain.changes import explain_changes
from perfwatch.gate.explain.ranking import top_causes
from perfwatch.gate.policy import Policy
from perfwatch.runs.pair import Ratio


def judge_variant(
    base: Engine,
    head: Engine,
    settings: Varied,
    ratio: Ratio,
    policy: Policy,
    disturbances: Sequence[str] = (),
) -> Variant:
    other_work = _other_work(base, head)
    same_shapes = base.measurement.shapes == head.measurement.shapes
    judged = judge_outputs(base, head, settings, policy) if same_shapes else AccuracyJudgement()
    disturbed = disturbances and f"The machine was disturbed ({'; '.join(disturbances)}). Try it again."
    objections = (other_work, judged.objection, disturbed, *_over_budget(head, policy))
    variant = Variant(
        settings=settings,
        status="measured",
        ratio=ratio.value,
        ratio_low=ratio.low,
        ratio_high=ratio.high,
        latency_ms=(base.totals.interval_ms or base.totals.latency_ms or 0) * ratio.value,
        accuracy=judged.accuracy,
        output_error=judged.error,
        error_limit=judged.limit,
        score=head.totals.score,
        device_memory_bytes=head.totals.device_memory_bytes,
        engine_bytes=head.totals.engine_bytes,
        build_s=head.totals.build_s,
        reason=None
        if head is base
        else next((str(objection) for objection in objections if objection), None),
    )
    if not ((variant.is_quicker or variant.is_slower) and base.layers and head.layers):
        return variant
    causes = top_causes(explain_changes(base, head), gains=variant.is_quicker)
    return replace(variant, cause=causes[0].cause, root_cause=causes[0].root_cause) if causes else variant


def _other_work(base: Engine, head: Engine) -> str | None:
    before, after = base.measurement, head.measurement
    differs = {
        "on another device": before.device.name != after.device.name,
        "with another backend or number of streams": before.workload != after.workload,
        "at other shapes": before.shapes != after.shapes,
        "on other inputs": before.mode.get("input_data") != after.mode.get("input_data"),
        "with other copies": before.mode.get("data_transfers") != after.mode.get("data_transfers"),
    }
    how = next((how for how, is_other in differs.items() if is_other), None)
    return how and f"It was timed {how}, so it is another measurement and no remedy."


def _over_budget(engine: Engine, policy: Policy) -> Iterator[str]:
    for budget in policy.budgets:
        if budget.unit == "bytes" and (getattr(engine.totals, budget.total or "") or 0) > budget.threshold:
            yield f"It is over `{budget.name}`."


def across_shapes(variants: Sequence[Variant], shapes: Sequence[str | None]) -> list[Variant]:
    """One engine serves all of a model's shapes, so what speaks against it at one does at all."""
    against = (
        f"At {shape}: {variant.reason or 'It is slower.'}"
        for variant, shape in zip(variants, shapes, strict=True)
        if variant.reason or variant.is_slower
    )
    first = next(against, None)
    return [
        replace(variant, reason=first) if first and variant.is_advisable else variant for variant in variants
    ]


def safe_gains_together(variants: Sequence[Variant]) -> Varied | None:
    """Each setting's quickest value among the advisable. None unless there are several settings."""
    together: Varied = {}
    for variant in sorted(
        (variant for variant in variants if variant.is_advisable), key=lambda variant: variant.ratio or 1
    ):
        together |= {key: value for key, value in variant.settings.items() if key not in together}
    return together if len(together) > 1 else None


def best_of(variants: Sequence[Variant]) -> Variant | None:
    """The quickest. More settings must beat fewer by more than the uncertainty."""
    best = None
    for variant in sorted(variants, key=lambda variant: (len(variant.settings), variant.ratio or 1)):
        if variant.is_advisable and (best is None or (variant.ratio_high or 1) < (best.ratio or 1)):
            best = variant
    return best
