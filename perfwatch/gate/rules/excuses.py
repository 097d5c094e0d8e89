"""What excuses an output that moved: training that reaches it, or a repair."""

from collections.abc import Mapping

from perfwatch.engine.outputs import MANY_SAMPLES, Difference, Differences, Outputs, listed
from perfwatch.gate.rules.retraining import (
    changed_files,
    has_same_weights_behind,
    have_tables_only_grown,
)

_RUINED = 0.5  # beyond this, an error says little about how far a repair must move an output
_NOT_TRAINED = {
    "rescaled": "they were only rescaled, and not trained: check the batch norms, and the layers' order",
    "resized": "they were only resized, and not trained: check which rows were kept or added",
    "pruned": "they were only pruned, and not trained: fine-tune them",
    "quantised anew": "they were only quantised, and not trained: check the graph and any calibration",
    "initialised": "they have a new layer's random values: check that the checkpoint's keys fit the layers",
    "remade": "`prepare` read no new checkpoint, so its code changed them: check what it loads and merges",
}


def faults_among(
    moved: Mapping[str, Difference],
    differences: Differences,
    base: Outputs,
    head: Outputs,
    retrained: bool | None,
    limit: float,
) -> tuple[list[str], list[str]]:
    """The outputs that nothing excuses, and why other weights do not."""
    unexplained, notes = [], []
    if retrained:
        unexplained = [name for name in moved if _is_untouched(name, differences, base, head, limit)]
        if unexplained:
            notes.append(f"but none of those that reach {listed(unexplained)}")
        has_other_cause = changed_files(base, head) or have_tables_only_grown(base, head)
        if differences.untrained and moved and not has_other_cause:
            unexplained = list(moved)
            notes = [_NOT_TRAINED[differences.untrained]]
    faults = [
        name
        for name, found in moved.items()
        if _is_fault(name, found, False if name in unexplained else retrained, base, head, limit)
    ]
    return faults, notes


def _is_untouched(name: str, differences: Differences, base: Outputs, head: Outputs, limit: float) -> bool:
    """By the weights that changed. A new token does add a logit, and may be the one that is picked."""
    if has_same_weights_behind(name, base, head, differences.renamed):
        return True
    old, new = base.figures.get(name), head.figures.get(name)
    is_alike = bool(old and new and old.shape == new.shape and not (new.is_whole or new.is_set))
    are_old_logits_off = (differences.by_output[name].shared_error or 0) > limit
    return (
        (is_alike or are_old_logits_off)
        and have_tables_only_grown(base, head)
        and not changed_files(base, head)
    )


def _is_fault(
    name: str, found: Difference, retrained: bool | None, base: Outputs, head: Outputs, limit: float
) -> bool:
    """Retraining may move an output anywhere but to a constant, and a repair must move it."""
    old = base.figures.get(name)
    # A program may rightly give the same answer in every call.
    was_blank = found.was_blank and (head.data_files is None or bool(old and old.is_constant))
    if was_blank or (old and old.broken_samples) or _is_repair(found, base, head, limit):
        return False
    new = head.figures.get(name)
    is_emptied = bool(old and new and old.count and not new.count)
    is_pick = found.kind in ("detections", "labels")
    # A model may rightly find nothing in noise, and a program nothing in other data.
    has_many_samples = not head.is_made_up and (head.samples or 0) >= MANY_SAMPLES
    if (
        head.data_files is None
        and (found.is_blanked or is_emptied)
        and (has_many_samples or not (is_pick or is_emptied))
    ):
        return True
    if is_emptied or (found.is_blanked and not is_pick):
        return not retrained
    return retrained is False


def _is_repair(found: Difference, base: Outputs, head: Outputs, limit: float) -> bool:
    """A return to the reference moves no further than the baseline was off, unless the reference moved."""
    was_off, is_off = base.reference_error or 0, head.reference_error
    if was_off <= limit or is_off is None or is_off > limit or found.is_blanked:
        return False
    return was_off >= _RUINED or found.error <= 2 * (was_off + is_off)
