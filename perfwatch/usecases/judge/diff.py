"""Judge one export against another, with no git and no history."""

from collections.abc import Mapping

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.measurement import MODE_DEFAULTS, Measurement
from perfwatch.gate.judge import judge, side
from perfwatch.gate.policy import Policy
from perfwatch.gate.rules.output_evidence import base_name, same_inputs
from perfwatch.gate.series.replay import Measured, Replay
from perfwatch.gate.verdict import Comparison, Judgement, Result
from perfwatch.runs.run import Commit, Series
from perfwatch.runs.stored import RunSummary
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.project import Settings
from perfwatch.settings.rules import RuleSetting
from perfwatch.usecases.judge.commands import with_try_command


def diff_engines(
    base: Engine,
    head: Engine,
    settings: Settings,
    model: str | None = None,
    overrides: Mapping[str, RuleSetting] = {},
) -> Judgement:
    """`model` picks that model's rules from the settings."""
    head = _with_whole_comparison(base, head, settings.models.get(model or "", ModelSettings()))
    both = before, after = base.measurement, head.measurement
    gpu, shapes = after.device.name or before.device.name, after.shapes or before.shapes
    series = Series(model or "", gpu or "", after.backend, shapes)
    runs = [RunSummary.of_engine(engine, series, Commit(sha="")) for engine in (base, head)]
    replay = Replay([Measured([run]) for run in runs], Policy.of(settings, model, gpu, overrides))
    mismatches = tuple(
        f"The two were measured {what}: {old} and {new}. Their times are not comparable; measure both alike."
        for what, old, new in (
            ("on different GPUs", before.device.name, after.device.name),
            ("at different shapes", before.shapes, after.shapes),
            (
                "with different numbers of inference streams",
                *(_told(measured, "inference_streams") for measured in both),
            ),
            ("at different batch sizes", *(_told(measured, "implicit_batch") for measured in both)),
            ("with different profiles", *map(_layer_times, both)),
        )
        if old and new and old != new
    )
    if mismatches:
        sides = [side(point) for point in replay.points]
        result = replace(
            Result.unjudged(mismatches[0], model, gpu), base=sides[0], head=sides[1], notes=mismatches
        )
    else:
        result = judge(replay, 1, lambda point: base if point is replay.points[0] else head).result
    named = replace(result, model=model, gpu=gpu, backend=after.workload, shapes=shapes)
    named = with_try_command(named, head, settings)
    return Judgement.of([Comparison(named, base, head)], [*dict.fromkeys(base.unread + head.unread)])


def _with_whole_comparison(base: Engine, head: Engine, model: ModelSettings) -> Engine:
    """Both exports are at hand, so their tensors can meet."""
    old, new = base.measurement.outputs, head.measurement.outputs
    if not (old and new and old.figures and new.figures and same_inputs(old, new)):
        return head
    if not (base.whole_outputs and head.whole_outputs):
        return head
    from perfwatch.engine.tensors.compare import compare_outputs

    is_made_up = old.is_made_up and new.is_made_up
    compared = compare_outputs(base.whole_outputs, head.whole_outputs, is_made_up, kinds=model.output_kinds)
    outputs = replace(new, baseline=replace(compared.differences, base=base_name(base.measurement)))
    return replace(
        head, measurement=replace(head.measurement, outputs=outputs), own_values=compared.own_values
    )


def _told(measured: Measurement, key: str) -> str | None:
    """Only a log, or TREx's copy of one, has the mode."""
    return (
        measured.mode.get(key, MODE_DEFAULTS[key])
        if key in measured.mode or "spin_wait" in measured.mode
        else None
    )


def _layer_times(measured: Measurement) -> str | None:
    is_summed = measured.mode.get("layer_times") == "summed"
    return ("a sum over all inferences" if is_summed else "a mean") if measured.profile else None
