"""Give a new measurement its comparison with the baseline's whole outputs."""

from collections.abc import Callable

from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import Differences, Outputs
from perfwatch.errors import explained
from perfwatch.gate.rules.output_evidence import base_name, is_same_model
from perfwatch.runners.child.pairing import BaseOutputs, PairOutcome
from perfwatch.runners.child.steadiness import Varying
from perfwatch.runners.output_store import OutputStore
from perfwatch.runners.protocol import Job


def with_baselines_outputs(
    job: Job, head: Measurement, base: Measurement, paired: PairOutcome | None, say: Callable[[str], None]
) -> Measurement:
    """As it is where the tensors cannot meet. No failure here costs the run anything else."""
    if not (head.outputs and head.outputs.figures):
        return head
    from perfwatch.runners.child.baseline_outputs import against_baseline
    from perfwatch.runners.child.probes import untrained_change

    outputs = _with_random(job, head.outputs, base.outputs or Outputs(), paired)
    key, failure, head_key = paired.base_outputs if paired else BaseOutputs()
    if paired and paired.pair.borrowed and _is_truer_as_measured(job, base, head):
        key = head_key = None
    try:
        differences = against_baseline(job, outputs, base.outputs, key, head_key)
        if differences and differences.error and paired and paired.on_todays_data:
            by_data = against_baseline(job, outputs, base.outputs, key, paired.on_todays_data)
            differences = replace(differences, by_data=by_data.error if by_data else None)
    except Exception as error:
        say(f"the outputs were not compared whole: {explained(error).for_log}")
        differences, failure = None, explained(error).message.partition(". ")[0].rstrip(".")
    if not (differences or failure):
        return replace(head, outputs=outputs)
    if not differences:
        untrained = untrained_change(job, base.outputs or Outputs(), outputs)
        differences = Differences(failure=failure, untrained=untrained)
    differences = replace(differences, base=base_name(base))
    if paired and key:
        differences = replace(
            differences,
            on_same_samples=paired.on_same_samples,
            has_converted_weights=paired.has_converted_weights,
        )
    return replace(head, outputs=replace(outputs, baseline=differences))


def _is_truer_as_measured(job: Job, base: Measurement, head: Measurement) -> bool:
    """On today's plugins, tools or packages, the baseline may be the head over again."""
    if job.model.is_program:
        return OutputStore(job.cache_dir).has(base.outputs.cache_key if base.outputs else None)
    return is_same_model(base, head) and base.build.options_hash == head.build.options_hash


def _with_random(job: Job, head: Outputs, base: Outputs, paired: PairOutcome | None) -> Outputs:
    """An output that was steady and now varies is a fault, as with dropout or sampling left on."""
    if not job.model.is_program:
        return head
    varying = paired.varying if paired else Varying()
    floats = {name for name, output in head.figures.items() if not output.is_whole and name in base.figures}
    head_random = {*head.random, *varying.head}
    # The pair's launches outrank an old note, or an output that was seeded since would never be judged again.
    random = set(varying.base if paired else base.random) | head_random.intersection(base.random)
    random |= head_random.difference(floats, varying.labels_turned_random)
    return replace(head, random=tuple(sorted(random.difference(job.model.output_kinds))))
