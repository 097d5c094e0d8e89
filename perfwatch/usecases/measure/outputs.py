"""Give a new measurement its comparison with the baseline's whole outputs."""

from collections.abc import Callable

from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import Differences
from perfwatch.errors import explained
from perfwatch.gate.rules.output_evidence import base_name, is_same_model
from perfwatch.runners.child.pairing import BaseOutputs, PairOutcome
from perfwatch.runners.protocol import Job


def with_baselines_outputs(
    job: Job, head: Measurement, base: Measurement, paired: PairOutcome | None, say: Callable[[str], None]
) -> Measurement:
    """As it is where the tensors cannot meet. No failure here costs the run anything else."""
    if not (head.outputs and head.outputs.figures):
        return head
    from perfwatch.runners.child.outputs import against_baseline

    key, failure = paired.base_outputs if paired else BaseOutputs()
    is_same_build = is_same_model(base, head) and base.build.options_hash == head.build.options_hash
    if paired and paired.pair.borrowed and is_same_build:
        key = None  # on today's plugins or tools, the baseline was the head over again
    try:
        differences = against_baseline(job, head.outputs, base.outputs, key)
    except Exception as error:
        say(f"the outputs were not compared whole: {explained(error).for_log}")
        differences, failure = None, explained(error).message.partition(". ")[0].rstrip(".")
    if not (differences or failure):
        return head
    differences = replace(differences or Differences(failure=failure), base=base_name(base))
    return replace(head, outputs=replace(head.outputs, baseline=differences))
