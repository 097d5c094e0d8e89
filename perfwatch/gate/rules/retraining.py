"""Whether two runs had the same weights, in whatever form an exporter left them."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from fractions import Fraction

from perfwatch.engine.outputs import DataFiles, Outputs, Weight

_ADAPTER_WEIGHTS = 2  # as LoRA adds; one alone is more likely a constant of the graph
_STORED_DIGITS = 1e-7
_FP32_BITS = 23


def has_other_weights(old: Outputs, new: Outputs) -> bool | None:
    """Whether a weight took the place of another, or an adapter came. None where the runs do not tell."""
    if not (old.weights_hash and new.weights_hash):
        return None
    if old.weights_hash == new.weights_hash:
        return False
    if old.weights is None or new.weights is None:
        return True
    added, lost = _others(new.weights, old.weights), _others(old.weights, new.weights)
    if _are_shuffled(added, lost):
        return False
    has_matrices = all(any(weight.is_matrix for weight in side) for side in (old.weights, new.weights))
    if has_matrices and old.operators_hash != new.operators_hash:
        with_vectors = added, lost
        added, lost = _not_folded(added, old.weights), _not_folded(lost, new.weights)
        if _are_premultiplied(added, lost) or _are_premultiplied(lost, added):
            return False
        if _are_regrouped(added, lost) or _are_regrouped(*with_vectors):
            return False
    return len(added) >= _ADAPTER_WEIGHTS or bool(added and lost)


def changed_files(old: Outputs, new: Outputs) -> list[str]:
    """The suffixes of a program's data that changed. To start or stop reading a file changes none."""
    had_same_samples = bool(new.baseline and new.baseline.on_same_samples)
    only_code_derives = (old.source_data_hash, old.ingredients) == (new.source_data_hash, new.ingredients)
    before, after = (
        {
            name: files
            for name, files in (side.data_files or {}).items()
            if not ((files.are_inputs and had_same_samples) or (files.are_derived and only_code_derives))
        }
        for side in (old, new)
    )
    added, lost = _only_read_by(after, before), _only_read_by(before, after)
    if added and lost:
        return added
    came = [name for name in added if after[name].unread >= before.get(name, DataFiles()).unread]
    # One sample of several may go. The only file of its kind was more likely a checkpoint.
    went = [
        name
        for name in lost
        if name in after and after[name].read and after[name].unread <= before[name].unread
    ]
    return came or went


def _only_read_by(ours: Mapping[str, DataFiles], theirs: Mapping[str, DataFiles]) -> list[str]:
    known = {content for files in theirs.values() for content in files.read}
    return [name for name, files in ours.items() if not known.issuperset(files.read)]


def has_same_weights_behind(output: str, old: Outputs, new: Outputs, renamed: Mapping[str, str]) -> bool:
    """Training one head, or adding one, excuses nothing in another."""
    old_name = next((was for was, now in renamed.items() if now == output), output)
    behind = new.weights_by_output.get(output)
    return behind is not None and behind == old.weights_by_output.get(old_name)


def have_tables_only_grown(old: Outputs, new: Outputs) -> bool:
    """As when tokens are added, whose rows the baseline's inputs do not reach."""
    added, lost = (
        _others(ours.weights or (), theirs.weights or ()) for ours, theirs in ((new, old), (old, new))
    )
    sizes = {weight.first_rows: weight.count for weight in lost}
    tables = [weight for weight in added if weight.first_rows]
    growths = {Fraction(table.count, sizes.get(table.first_rows, table.count)) for table in tables}
    # A decoder's head grows with its table.
    grown = {weight.count * growth for weight in lost for growth in growths}
    is_each_grown = bool(growths) and min(growths) > 1 and all(weight.count in grown for weight in added)
    return len(added) == len(lost) and is_each_grown


def may_be_redrawn(old: Outputs, new: Outputs) -> bool:
    """All the matrices have other values, and sizes that the baseline has too."""
    before, after = ([weight for weight in side.weights or () if weight.is_matrix] for side in (old, new))
    has_same_sizes = {weight.count for weight in after} <= {weight.count for weight in before}
    return bool(after) and has_same_sizes and len(_others(after, before)) == len(after)


def _others(ours: Sequence[Weight], theirs: Sequence[Weight]) -> list[Weight]:
    """Those of ours that are not among theirs, even allowing for the rounding of the narrower type."""
    ordered = sorted(theirs, key=lambda weight: (weight.count, weight.norm))
    keys = [(weight.count, weight.norm) for weight in ordered]

    def is_among_theirs(weight: Weight) -> bool:
        near = slice(*(bisect_left(keys, (weight.count, weight.norm * factor)) for factor in (0.99, 1.01)))
        return any(_is_same(weight, other) for other in ordered[near])

    return [weight for weight in ours if not is_among_theirs(weight)]


def _not_folded(ours: Sequence[Weight], theirs: Sequence[Weight]) -> list[Weight]:
    """Folding a normalisation scales a matrix's rows or columns, and replaces the vectors beside it."""
    signs = {weight.signs for weight in theirs if weight.signs}
    return [weight for weight in ours if weight.is_matrix and weight.signs not in signs]


def _are_premultiplied(products: Sequence[Weight], factors: Sequence[Weight]) -> bool:
    """Only one side multiplies these constants as it runs, and the other has their products."""
    are_factors = bool(factors) and all(weight.is_foldable for weight in factors)
    return are_factors and not any(weight.is_foldable for weight in products)


def _are_regrouped(added: Sequence[Weight], lost: Sequence[Weight]) -> bool:
    """The same values in more or fewer matrices, as when Q, K and V are fused or split."""
    return len(added) != len(lost) and _have_same_values(added, lost)


def _are_shuffled(added: Sequence[Weight], lost: Sequence[Weight]) -> bool:
    """Rows moved among them, as when Q, K and V are cut wrongly. Only FP32 is exact enough to tell."""
    are_exact = all(weight.bits >= _FP32_BITS for weight in (*added, *lost))
    return are_exact and _have_same_values(added, lost)


def _have_same_values(added: Sequence[Weight], lost: Sequence[Weight]) -> bool:
    if not (added and lost):
        return False
    ours, theirs = _joined(added), _joined(lost)
    return ours.count == theirs.count and _is_same(ours, theirs)


def _joined(weights: Sequence[Weight]) -> Weight:
    return Weight(
        count=sum(weight.count for weight in weights),
        total=math.fsum(weight.total for weight in weights),
        norm=math.hypot(*(weight.norm for weight in weights)),
        bits=min(weight.bits for weight in weights),
    )


def _is_same(ours: Weight, theirs: Weight) -> bool:
    """No training only turns a sign."""
    slack = ours.norm * (2.0 ** (1 - min(ours.bits, theirs.bits)) + _STORED_DIGITS)
    return math.isclose(abs(ours.total), abs(theirs.total), rel_tol=_STORED_DIGITS, abs_tol=slack) and (
        abs(ours.norm - theirs.norm) <= slack
    )
