"""How far outputs moved since a named BASE, from the comparisons of the commits between."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.outputs import Differences, Outputs
from perfwatch.gate.rules.output_evidence import whole_comparison
from perfwatch.gate.series.points import Point
from perfwatch.metrics import RULES
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.judge.ancestors import Ancestors

_MOST_COMMITS = 1000


def with_outputs_since(ancestors: Ancestors, base: Point, point: Point, head: Engine) -> Engine:
    """As it is where no line of comparisons leads back to the base, or their errors may cancel."""
    outputs, name = head.measurement.outputs, base.run.fingerprint
    if not (outputs and outputs.figures and name) or point.has_setup_of(base):
        return head
    if outputs.baseline and outputs.baseline.base == name:
        return head
    steps = list(_steps_back(ancestors, base, point.run))
    if not (steps and steps[-1].base == name and (whole := _added_up(steps))):
        return head
    return replace(head, measurement=replace(head.measurement, outputs=replace(outputs, baseline=whole)))


def _steps_back(ancestors: Ancestors, base: Point, head: RunSummary) -> Iterator[Differences]:
    """Each setup's first comparison, which is with the setup before it."""
    history, line = ancestors.history, ancestors.workspace.ancestry(ancestors.history, head.commit.sha)
    shas = takewhile(lambda sha: sha != base.sha, islice(line, _MOST_COMMITS))
    compared = [
        run
        for run in history.runs(shas, *head.series[:2])
        if run.series == head.series
        and run.totals.baseline_error is not None
        and run.is_sound(ancestors.in_ci)
    ]
    first = {run.fingerprint: run for run in reversed(compared)}
    setup = head.fingerprint
    while setup != base.run.fingerprint and (run := first.pop(setup, None)):
        if not (step := whole_comparison(history.load(run.run_id).measurement.outputs or Outputs())):
            return
        yield step
        setup = step.base


def _added_up(steps: Sequence[Differences]) -> Differences | None:
    """Each output's error is the least that they allow: the largest step's, less all the others."""
    if any(step.lost or step.renamed for step in steps):
        return None
    by_output = {}
    for name in steps[0].by_output:
        moves = [step.by_output[name] for step in steps if name in step.by_output]
        largest = max(moves, key=lambda move: move.error)
        others = sum(move.error for move in moves) - largest.error
        if largest.error < 2 * others and largest.error + others > RULES["outputs"].threshold:
            return None
        by_output[name] = replace(largest, error=max(largest.error - others, 0))
    on_same_samples = all(step.on_same_samples for step in steps)
    return Differences(by_output=by_output, base=steps[-1].base, on_same_samples=on_same_samples)
