"""What two runs let the rules on outputs know, and the words for it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import Differences, Outputs, listed, remarks
from perfwatch.gate.rules.retraining import changed_files, has_other_weights, may_be_redrawn
from perfwatch.gate.verdict import OutputFinding
from perfwatch.metrics import RULES, Rule
from perfwatch.runs.setup import fingerprint_of

_PASSING_SHOWN = 5


def has_outputs(outputs: Outputs | None) -> bool:
    return bool(outputs and outputs.figures)


def how_to_get_outputs(base: Outputs | None) -> str:
    """For a new run that has none."""
    if base and base.data_files is not None:
        return "The baseline's function returned outputs, and this one's does not. Return them again."
    return (
        "The baseline has outputs, but the new run has none. "
        "Measure it as the baseline was, or add the file from trtexec --exportOutput."
    )


def same_inputs(base: Outputs, head: Outputs) -> bool:
    """Exports that do not say are taken at their word. perfwatch's own runs always say."""
    is_own = any(side.cache_key or side.weights_hash for side in (base, head))
    return base.inputs == head.inputs or (None in (base.inputs, head.inputs) and not is_own)


def base_name(measured: Measurement) -> str:
    """The same for all runs whose outputs one comparison stands for."""
    return fingerprint_of(measured) or "an export"


def as_held_against(head: Engine, base: Engine | None, other_runs: Iterable[Engine] = ()) -> Engine:
    """With the comparison of whole outputs that bears on this baseline, from any run of the head's setup."""
    outputs = head.measurement.outputs
    if not outputs:
        return head
    taken = filter(None, (run.measurement.outputs for run in chain([head], other_runs)))
    comparisons = (compared for own in taken for compared in (own.parent, own.baseline))
    bearing = (_bearing_on(base.measurement, compared) for compared in comparisons if base)
    found = next(filter(None, bearing), None)
    if found is outputs.baseline:
        return head
    return replace(head, measurement=replace(head.measurement, outputs=replace(outputs, baseline=found)))


def _bearing_on(base: Measurement, ours: Differences | None) -> Differences | None:
    """A commit that was measured later may lie between. What it moved the outputs by is then taken off."""
    if ours is None or ours.base == base_name(base):
        return ours
    theirs = base.outputs and whole_comparison(base.outputs)
    if not theirs or theirs.base != ours.base or (ours.error or 0) <= 2 * (theirs.error or 0):
        return None
    by_output = {
        name: replace(found, error=max(found.error - (theirs.error or 0), 0))
        for name, found in ours.by_output.items()
    }
    return replace(ours, by_output=by_output, base=base_name(base))


def failure_of(rule: Rule, measured: Measurement) -> str | None:
    """What the settings asked for and the run could not give, which matters with or without a baseline."""
    if rule.name == "score" and measured.score and measured.score.failure:
        return f"There is no score: {measured.score.failure}"
    if (
        rule.name == "accuracy"
        and measured.outputs
        and measured.outputs.failure
        and "input_data" in measured.mode
    ):
        return "The model gave no outputs for `input_data`, so its accuracy is not known."
    if rule.name == "accuracy" and (outputs := measured.outputs) and outputs.reference:
        if outputs.reference.failure:
            return "Without its reference, the model's accuracy is not known."
        if outputs.unread:
            return f"The accuracy of {listed(outputs.unread)} is not known, since its values were not read."
    return None


def whole_comparison(head: Outputs) -> Differences | None:
    return head.baseline if head.baseline and not head.baseline.failure else None


def notes_on_outputs(base: Measurement | None, head: Measurement) -> Iterator[str]:
    yield from remarks(head.outputs)
    ours, theirs = head.outputs, base.outputs if base else None
    if not (ours and ours.figures) or whole_comparison(ours):
        return
    if ours.baseline:
        yield f"The baseline's whole outputs could not be had: {ours.baseline.failure}."
    if theirs and theirs.failure:
        yield f"The baseline's outputs could not be read, so none were compared: {theirs.failure}."
    elif theirs and theirs.figures and not same_inputs(theirs, ours):
        yield "The two runs had other inputs, so their outputs' values were not compared."
    elif base and has_outputs(theirs) and not (head.build.engine_hash and base_name(head) == base_name(base)):
        yield "The two runs' tensors could not meet, so only their shapes, NaN counts and RMS were compared."
        if head.build.engine_hash and not ours.reference and ours.data_files is None:
            yield "For whole outputs, set a `reference`, keep the cache, or have `prepare` make the model."


def findings_of(differences: Differences, limit: float) -> list[OutputFinding]:
    """All that are over the limit and a few that are not, the worst first."""
    findings = [OutputFinding(name=name, error=1.0) for name in differences.lost]
    findings += (
        OutputFinding(name=name, error=found.error, kind=found.kind, where=found.where)
        for name, found in differences.by_output.items()
    )
    findings.sort(key=lambda finding: -finding.error)
    return findings[: max(sum(finding.error > limit for finding in findings), _PASSING_SHOWN)]


def describe_worst(findings: Sequence[OutputFinding], limit: float, whence: str) -> str | None:
    if not findings:
        return None
    worst, more = findings[0], sum(finding.error > limit for finding in findings[1:])
    if worst.kind is None:
        text = f"{worst.name[:80]} is lost"
    else:
        text = f"{worst.name[:80]}, judged as {worst.kind}, is {worst.error:.1%} {whence}"
        if worst.error > limit and worst.where:
            text += f" ({worst.where})"
    return f"{text}, and {more} more over the limit" if more else text


def is_same_model(base: Measurement, head: Measurement) -> bool:
    """Never for a program, whose sources do not tell what it loads."""
    old, new = base.build, head.build
    is_same = (old.graph_hash and old.graph_hash == new.graph_hash) or (
        old.model_hash and old.model_hash == new.model_hash
    )
    return bool(is_same and head.inputs)


def was_retrained(base: Measurement, head: Measurement) -> bool | None:
    """Or, for a program, given other data. None where the runs do not tell."""
    if is_same_model(base, head) or _why_data_is_no_cause(base, head):
        return False
    old, new = base.outputs or Outputs(), head.outputs or Outputs()
    return bool(changed_files(old, new)) or has_other_weights(old, new)


def _why_data_is_no_cause(base: Measurement, head: Measurement) -> str | None:
    """Of a program's moved outputs, though it reads other files than the baseline."""
    whole = whole_comparison(head.outputs or Outputs())
    if not (whole and whole.base == base_name(base)):
        return None
    if whole.has_converted_weights:
        return "its weights are the baseline's in another file, so check the export and the code around it"
    by_data = whole.by_data
    if by_data is not None and by_data <= RULES["outputs"].threshold < (whole.error or 0) - by_data:
        return "its weights or data changed too, but the baseline's code answers as before on them"
    return None


def what_changed(base: Measurement, head: Measurement) -> str:
    if is_same_model(base, head):
        return "the model and its weights are unchanged, so look at the build and the tools"
    old, new = base.outputs or Outputs(), head.outputs or Outputs()
    retrained = was_retrained(base, head)
    if retrained is None:
        return "whether the weights changed is not recorded"
    if why := _why_data_is_no_cause(base, head):
        return why
    if changed := changed_files(old, new):
        return f"weights or data that it reads changed: {listed(changed)}"
    if not retrained and new.data_files is not None:
        return "no weights or data that it reads changed"
    if not retrained and old.operators_hash == new.operators_hash and old.weights_hash != new.weights_hash:
        return "its constants or the order of its weights changed, but nothing was trained"
    if not retrained:
        return "the graph changed, but not the weights"
    is_explained = new.ingredients or (new.baseline and new.baseline.untrained)
    if new.was_prepared and may_be_redrawn(old, new) and not is_explained:
        return (
            "all the weights changed. If `prepare` draws them at random, no wrong graph can fail: "
            "seed it, as with torch.manual_seed(0)"
        )
    return "the weights changed"
