"""The `outputs` rule: a model that was not retrained computes what it did."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import (
    Difference,
    Differences,
    Figures,
    Outputs,
    are_alike,
    counterparts,
    listed,
    shape_text,
)
from perfwatch.gate.rules.accuracy import tolerance
from perfwatch.gate.rules.case import Case, Layers, MissingData, against, skipped
from perfwatch.gate.rules.excuses import faults_among
from perfwatch.gate.rules.output_evidence import (
    describe_worst,
    findings_of,
    how_to_get_outputs,
    is_same_model,
    same_inputs,
    was_retrained,
    what_changed,
    whole_comparison,
)
from perfwatch.gate.series.points import Point
from perfwatch.gate.verdict import Check, OutputFinding
from perfwatch.metrics import Rule
from perfwatch.settings.accepted import Acceptance

_SAME_RMS = 1e-4  # it is stored to five digits
_INPUTS_DIGITS = 8
_MOST_MOVES = 4  # a fault, and the fixes that failed


def check_outputs(rule: Rule, case: Case, layers: Layers) -> Check:
    before, after = layers.base.measurement, layers.head.measurement
    base, head = before.outputs or Outputs(), after.outputs or Outputs()
    whole = whole_comparison(head)
    if not (whole or base.figures):
        return skipped(rule, "the baseline has no outputs")
    if not head.figures:
        raise MissingData(how_to_get_outputs(base))
    if base.void and head.before_fault and (check := _against_last_valid(rule, layers.head)).fails_or_warns:
        return check
    differences = whole or _by_figures(base, head)
    is_unmet = case.head.run.why_unpaired or (head.baseline and head.baseline.failure)
    if not (differences.by_output or differences.lost):
        if head.random and whole:
            return skipped(rule, "they are random")
        if is_unmet:
            return _unmet(rule, before, after)
        return skipped(
            rule, "their figures tell nothing" if same_inputs(base, head) else "the runs had other inputs"
        )
    # Accepting a retraining does not call the outputs before it wrong.
    undoes_retraining = was_retrained(after, before)
    valid = case.earlier if undoes_retraining else case.since_outputs_accepted
    valid = () if head.undoes_repair else valid
    restored = next((point for point in valid if head.restores in point.run_ids), _restored(valid, case.head))
    check = _check(
        rule.leniently if case.is_unchanged else rule, layers.base, layers.head, differences, restored
    )
    if not (check.fails_or_warns or whole) and is_unmet:
        return _unmet(rule, before, after)
    is_regraphed = not is_same_model(before, after) and was_retrained(before, after) is False
    if is_regraphed and not check.fails_or_warns and _finds_nothing(head) and not differences.has_seen_scores:
        raise MissingData(
            "The graph changed but not the weights, and the model finds nothing in made-up inputs, so its "
            "outputs show no fault. Give `input_data` a sample in which it finds something."
        )
    return check


def _against_last_valid(rule: Rule, head: Engine) -> Check:
    """After a commit that gave NaN or a constant, and with the weights from before it."""
    differences = (head.measurement.outputs or Outputs()).before_fault or Differences()
    limit = tolerance(rule, head)
    findings = [found for found in findings_of(differences, limit) if not _was_blank(differences, found.name)]
    note = describe_worst(findings, limit, "from what it was before it turned NaN or constant")
    error = findings[0].error if findings else 0
    return replace(against(rule, None, error, limit, note), outputs=tuple(findings))


def _was_blank(differences: Differences, output: str) -> bool:
    return output in differences.by_output and differences.by_output[output].was_blank


def _finds_nothing(outputs: Outputs) -> bool:
    """No detection, or nothing but maps of labels that are all background."""
    figures = list(outputs.figures.values())
    sets = [own for own in figures if own.is_set]
    is_engine = outputs.is_made_up and outputs.data_files is None
    return (
        is_engine
        and bool(sets or all(map(_is_label_map, figures)))
        and all(own.is_blank for own in sets or figures)
    )


def _is_label_map(output: Figures) -> bool:
    return len(output.shape) > 2 and not (output.dtype or "float").startswith("float")


def check_against_predecessor(rule: Rule, base: Engine, head: Engine) -> Check | None:
    """For a series that takes over from another, as after a rename or at another batch size."""
    old, new = (engine.measurement.outputs or Outputs() for engine in (base, head))
    # A model with other weights may be another model altogether, with other outputs.
    is_same = was_retrained(base.measurement, head.measurement) is False
    if (whole := whole_comparison(new)) and (whole.by_output or whole.lost):
        return _check(rule if is_same else rule.leniently, base, head, whole, None)
    if new.baseline and new.baseline.untrained == "initialised":
        raise MissingData(
            "Some trained weights have given way to a new layer's random values. Check that the checkpoint "
            "fits the new shape. If that is intended, lower `outputs` to `warn` for this commit."
        )
    if not (is_same and old.figures and new.figures):
        return None
    if old.operators_hash != new.operators_hash and not new.would_show_a_wrong_export:
        raise MissingData(
            "The operators changed but not the weights, and the old model cannot take inputs of the new "
            "shape to compare outputs. Change the shape in a pull request of its own, or set a `reference` "
            "from PyTorch. If the shape itself changed them, lower `outputs` to `warn` for this commit."
        )
    return skipped(rule, "the old model cannot take inputs of the new shape")


def _check(rule: Rule, old: Engine, new: Engine, differences: Differences, restored: Point | None) -> Check:
    before, after = old.measurement, new.measurement
    base, head = before.outputs or Outputs(), after.outputs or Outputs()
    limit = max(tolerance(rule, engine) for engine in (old, new))
    findings = [_with_rms(found, head) for found in findings_of(differences, limit)]
    moved = {name: found for name, found in differences.by_output.items() if found.error > limit}
    renames = [f"{was} to {now}" for was, now in differences.renamed.items()]
    is_telling = whole_comparison(head) or moved or differences.lost
    notes = [
        describe_worst(findings, limit, "from the baseline") if is_telling else None,
        f"added {listed(differences.added)}" if differences.added else None,
        f"renamed {listed(renames)}" if renames else None,
        what_changed(before, after) if moved else None,
    ]
    retrained = was_retrained(before, after)
    faults, why = faults_among(moved, differences, base, head, retrained, limit)
    notes += why
    # Which outputs a program has may depend on its data: it returns no boxes for an empty picture.
    has_lost = bool(differences.lost) and not (retrained and head.data_files is not None)
    is_wrong = bool(faults) or has_lost
    if is_wrong and restored:
        notes.append(f"these are the outputs of {restored.sha[:7]} again")
    if restored or not is_wrong:
        rule = rule.leniently
    check = replace(against(rule, None, findings[0].error, limit, *notes), outputs=tuple(findings))
    if not check.fails_or_warns and (differences.added or renames):
        return replace(check, status="warn")
    return check


def accepted_tensors(entries: Iterable[Acceptance]) -> dict[str, str | None]:
    """The key of each entry's outputs, with the commit that gave them."""
    allowances = ((entry.rules.get("outputs"), entry.commit) for entry in entries)
    return {allowed.tensors: commit for allowed, commit in allowances if allowed and allowed.tensors}


def since_accepted(check: Check, entries: Iterable[Acceptance], head: Engine) -> Check:
    """With how far each output has moved from the one that was accepted."""
    outputs, keys = head.measurement.outputs or Outputs(), accepted_tensors(entries)
    if not (outputs.accepted and outputs.accepted.base in keys) or outputs.cache_key in keys:
        return check
    errors = {name: found.error for name, found in outputs.accepted.by_output.items()}
    findings = (replace(found, from_accepted=errors.get(found.name)) for found in check.outputs)
    return replace(check, outputs=tuple(findings))


def _with_rms(found: OutputFinding, head: Outputs) -> OutputFinding:
    """That of detections changes with a row at the threshold."""
    new = head.figures.get(found.name)
    if not (new and head.inputs) or new.is_set:
        return found
    return replace(found, rms=new.rms, inputs=head.inputs.split()[-1][:_INPUTS_DIGITS])


def _unmet(rule: Rule, base: Measurement, head: Measurement) -> Check:
    """A changed model must not pass unremarked, nor at all where the rule could have failed it."""
    has_reference = head.outputs and head.outputs.would_show_a_wrong_export
    is_program = head.outputs and head.outputs.data_files is not None  # which nearly every commit changes
    if not (is_same_model(base, head) or has_reference or is_program) and was_retrained(base, head) is False:
        raise MissingData(
            "The graph changed but not the weights, and the baseline could not be run to compare outputs. "
            "Have `prepare` make the model, keep the cache between jobs, or set a `reference` from PyTorch."
        )
    check = skipped(rule, "the baseline could not be run, and figures alone vouch for nothing")
    return check if is_same_model(base, head) else replace(check, status="warn")


def _restored(earlier: Sequence[Point], head: Point) -> Point | None:
    """Where the series first had these outputs, if that was before it first had the baseline's.

    A fix may be another setup than the one that it restores. The RMS tells that, of the last outputs before.
    """
    if not earlier:
        return None
    base = earlier[-1]
    before = next((point for point in reversed(earlier) if not _has_rms_of(point, base)), None)
    is_fix = bool(before and _has_rms_of(before, head))
    for point in earlier:
        if point.has_setup_of(base) or (is_fix and _has_rms_of(point, base)):
            return None
        if point.has_setup_of(head) or (is_fix and _has_rms_of(point, head)):
            return point
    return None


def last_moves(rule: Rule, case: Case) -> list[tuple[str, str]]:
    """The runs before and after each move that the head may be mending, the latest first."""
    steps = reversed(list(pairwise(point.run for point in case.since_outputs_accepted)))
    moves = [
        (old.run_id, new.run_id) for old, new in steps if (new.totals.baseline_error or 0) > rule.threshold
    ]
    return moves[:_MOST_MOVES]


def _has_rms_of(point: Point, other: Point) -> bool:
    ours, theirs = point.run.totals.output_rms, other.run.totals.output_rms
    return bool(ours and theirs and math.isclose(ours, theirs, rel_tol=_SAME_RMS))


def _by_figures(base: Outputs, head: Outputs) -> Differences:
    """Each error is the least that the whole tensors could give."""
    left_out = {*base.unread, *head.unread, *base.ignored, *head.ignored, *base.random, *head.random}
    old, new = (
        {name: output.shape for name, output in side.figures.items() if name not in left_out}
        for side in (base, head)
    )
    names = counterparts(old, new)
    comparable = names if same_inputs(base, head) else {}
    kept = set(names.values())
    return Differences(
        by_output={
            after: least
            for before, after in comparable.items()
            if (least := _least_difference(base.figures[before], head.figures[after]))
        },
        lost=tuple(name for name in old if name not in names),
        added=tuple(name for name in new if name not in kept),
        renamed={before: after for before, after in names.items() if before != after},
    )


def _least_difference(old: Figures, new: Figures) -> Difference | None:
    """None where the figures allow any."""
    if old.is_set or new.is_set:
        return None
    if not are_alike(old.shape, new.shape):
        return Difference(1.0, where=f"reshaped from {shape_text(old.shape)} to {shape_text(new.shape)}")
    if new.is_constant and not old.is_constant:
        where = "all zeros" if new.rms == 0 else "constant"
        return Difference(1.0, "labels" if old.is_whole else "values", where, is_blanked=True)
    are_labels = old.is_whole and new.is_whole
    if are_labels or not (old.rms and new.rms) or (old.count, old.fill_count) != (new.count, new.fill_count):
        return None
    return Difference(abs(new.rms / old.rms - 1), where="at least, by its RMS", was_blank=old.is_constant)
