"""Give a new measurement its comparison with the baseline's whole outputs."""

from collections.abc import Callable

from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import Differences
from perfwatch.errors import explained
from perfwatch.gate.rules.output_evidence import base_name
from perfwatch.runners.protocol import Job


def with_baselines_outputs(
    job: Job,
    head: Measurement,
    base: Measurement,
    say: Callable[[str], None],
    infer_base: Callable[[], str] | None = None,
) -> Measurement:
    """As it is where the tensors cannot meet. No failure here costs the run anything else."""
    if not (head.outputs and head.outputs.figures):
        return head
    from perfwatch.runners.child.outputs import against_baseline

    try:
        differences = against_baseline(job, head.outputs, base.outputs, infer_base)
    except Exception as error:
        say(f"the outputs were not compared whole: {explained(error).for_log}")
        differences = Differences(failure=str(explained(error)).partition(". ")[0].rstrip("."))
    if differences is None:
        return head
    return replace(head, outputs=replace(head.outputs, baseline=replace(differences, base=base_name(base))))
