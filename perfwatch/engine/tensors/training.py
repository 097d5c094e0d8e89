"""Tell from a few values of each matrix whether weights that changed were trained."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from perfwatch.engine.outputs import Untrained
from perfwatch.engine.tensors.inferred import Array

_SIDE = 32
_MARKS = 256  # of a matrix, on average
_SCRAMBLER = 2654435761  # Knuth's multiplicative hash
_MOST_GROWTH = 1.2
_BEYOND_FP16 = 2**13 - 1
_FEWEST_SPARE = 4  # values beyond those that the fit of a scale uses up
_OF_ROUNDING = 1.5  # the variance that passes, over that of rounding to whole numbers
_OTHER_STEP = 0.1  # by which a quantiser's scale must change; training moves it less
_LIKE_INITIAL, _UNLIKE_INITIAL = 4, 6  # standard errors
_FEWEST_TELLING, _FEWEST_IF_FLAT = 512, 128  # values of a matrix
_FLAT_PEAK = 2.1  # times the RMS; that of uniform values is 1.73
_RELATED = 0.4  # a correlation that fine-tuning leaves, and chance does not give


class Probe(NamedTuple):
    """Where evenly spaced rows and columns of a matrix cross."""

    matrix_hash: str
    matrix_size: int
    matrix_rows: int
    fraction_bits: int | None  # None for whole numbers
    values: Array
    marks: Array  # see `marks_of`
    from_initial: float  # see `distance_from_initial`

    @property
    def is_initial(self) -> bool:
        return self.from_initial <= _LIKE_INITIAL

    @property
    def is_telling(self) -> bool:
        """Of few values, a trained matrix's deviation may be a usual one by chance. It is never flat."""
        is_flat = np.abs(self.values).max() <= _FLAT_PEAK * np.sqrt(np.square(self.values).mean())
        return self.matrix_size >= (_FEWEST_IF_FLAT if is_flat else _FEWEST_TELLING)


def changed_among(ours: Sequence[Probe], theirs: Sequence[Probe]) -> list[Probe]:
    known = {probe.matrix_hash for probe in theirs}
    return [probe for probe in ours if probe.matrix_hash not in known]


def probed_places(dims: Sequence[int], size: int) -> Array:
    """Flat indices. Those of a transposed matrix are the same, transposed."""
    sides = dims[0], size // dims[0]
    rows, columns = (np.linspace(0, side - 1, min(side, _SIDE)).astype(np.int64) for side in sides)
    places: Array = rows[:, None] * sides[1] + columns
    return places


def marks_of(values: Array, matrix_size: int) -> Array:
    """Hashes of the values whose hash is low, which are the same ones wherever they move.

    Only a value that needs all of FP32 is unlikely to come again by chance.
    """
    if values.dtype != np.float32:
        return np.empty(0, np.uint32)
    hashes = values.view(np.uint32) * np.uint32(_SCRAMBLER)
    low = hashes[hashes <= _highest_mark(matrix_size)]
    return np.unique(low[low & _BEYOND_FP16 != 0])  # an odd factor keeps those bits zero


def _highest_mark(matrix_size: int) -> int:
    return min(2**32 * _MARKS // matrix_size, 2**32 - 1)


def how_untrained(old: Sequence[Probe], new: Sequence[Probe]) -> Untrained | None:
    """What explains every matrix that changed. None if only training can."""
    by_size = defaultdict(list)
    for probe in old:
        by_size[probe.matrix_size].append(probe)
    found: set[Untrained | None] = set()
    initial, packed = [], []
    was_float = all(probe.fraction_bits for probe in changed_among(old, new))
    for probe in changed_among(new, old):
        candidates = by_size[probe.matrix_size]
        fits = ((at, how) for at, other in enumerate(candidates) for how in _explanations(other, probe))
        if fit := next(fits, None):
            candidates.append(candidates.pop(fit[0]))  # the next is most likely the one after it
            found.add(fit[1])
        elif any(_is_resized(other, probe) for other in old):
            found.add("resized")
        elif was_float and not probe.fraction_bits:
            packed.append(probe)
        elif probe.is_initial:
            initial.append(probe)
        else:
            return None
    if packed:  # as INT4 is, or an LSTM's gates are. Training would have moved the other matrices too
        return "quantised anew" if len(packed) + len(initial) < len(new) else None
    if initial:
        return "initialised" if any(_was_reset(by_size[own.matrix_size], own) for own in initial) else None
    ways: Sequence[Untrained] = ("resized", "quantised anew", "pruned", "rescaled")
    return next((how for how in ways if how in found), None)


def holds(saved: Array, probes: Sequence[Probe]) -> bool:
    return any(True for _ in made_from(saved, probes))


def made_from(saved: Array, probes: Sequence[Probe]) -> Iterator[Probe]:
    """Those matrices that were made from a checkpoint's tensor, whose shape need not be known."""
    values, bits = saved.ravel(), np.finfo(saved.dtype).nmant
    marks = marks_of(values, values.size)

    def in_rows(rows: int) -> Probe:
        crossings = values[probed_places([rows], values.size)].astype(np.float64)
        return Probe("", values.size, rows, bits, crossings, marks, 0)

    flat = in_rows(1)
    for probe in probes:
        layouts = {probe.matrix_rows, values.size // probe.matrix_rows}
        explanations = (list(_explanations(in_rows(rows), probe)) for rows in layouts)
        if _has_values_of(flat, probe) or (probe.matrix_size == values.size and any(explanations)):
            yield probe


def _has_values_of(first: Probe, second: Probe) -> bool:
    """The larger has all the values of the smaller, in any order."""
    smaller, larger = sorted((first, second), key=lambda probe: probe.matrix_size)
    marks = _marks_within(smaller, larger)
    return len(marks) >= _FEWEST_SPARE and set(larger.marks.tolist()).issuperset(marks.tolist())


def _marks_within(smaller: Probe, larger: Probe) -> Array:
    marks: Array = smaller.marks[smaller.marks <= _highest_mark(larger.matrix_size)]
    return marks


def _was_reset(of_its_size: Sequence[Probe], initial: Probe) -> bool:
    """It took the place of a trained one, as when a checkpoint's key no longer fits its layer."""
    layouts = (values for old in of_its_size for values in (old.values, old.values.T))
    alike = [values for values in layouts if values.shape == initial.values.shape]
    return (
        initial.is_telling
        and bool(alike)
        and all(old.from_initial > _UNLIKE_INITIAL for old in of_its_size)
        and all(np.corrcoef(values.ravel(), initial.values.ravel())[0, 1] < _RELATED for values in alike)
    )


def _is_resized(old: Probe, new: Probe) -> bool:
    """The smaller has only values of the larger, as when channels are cut out or rows are added."""
    smaller, larger = sorted((old, new), key=lambda probe: probe.matrix_size)
    # More new values than a few rows have may be trained ones, fused with those that were not.
    has_few_new = len(new.marks) <= _MOST_GROWTH * len(_marks_within(smaller, larger)) or new is smaller
    return smaller.matrix_size < larger.matrix_size and has_few_new and _has_values_of(old, new)


def _explanations(old: Probe, new: Probe) -> Iterator[Untrained | None]:
    """One for each way in which the two fit. None where they fit, but as training may leave them too."""
    for before in (old.values, old.values.T):
        if before.shape != new.values.shape:
            continue
        for expected, found in ((before, new.values), (before.T, new.values.T)):
            if old.fraction_bits and new.fraction_bits:
                yield from _as_scaled_rows(expected, found, min(old.fraction_bits, new.fraction_bits))
            else:
                yield from _as_rounded_rows(expected, found, not old.fraction_bits, not new.fraction_bits)


def _as_scaled_rows(old: Array, new: Array, bits: int) -> Iterator[Untrained | None]:
    is_kept = new != 0
    if is_kept.sum() - is_kept.any(axis=1).sum() < _FEWEST_SPARE:
        return
    kept = np.where(is_kept, old, 0)
    scales = (kept * new).sum(axis=1, keepdims=True) / np.maximum(
        np.square(kept).sum(axis=1, keepdims=True), 1e-300
    )
    if np.linalg.norm(new - scales * kept) > 2.0 ** (1 - bits) * np.linalg.norm(new):
        return
    if (old != kept).any():
        yield "pruned"
    else:
        yield None if np.allclose(new, old, rtol=2.0 ** (2 - bits), atol=0) else "rescaled"


def _as_rounded_rows(old: Array, new: Array, was_whole: bool, is_whole: bool) -> Iterator[Untrained | None]:
    spare = new.size - 2 * len(new)  # a scale and a zero point for each row
    if spare < _FEWEST_SPARE:
        return
    old, new = (side - side.mean(axis=1, keepdims=True) for side in (old, new))
    old_norms, new_norms = (
        np.maximum(np.linalg.norm(side, axis=1, keepdims=True), 1e-30) for side in (old, new)
    )
    scales = new_norms / old_norms
    variances = ((1 if is_whole else 0) + (np.square(scales) if was_whole else 0)) / 12
    if (np.square(new - scales * old) / variances).sum() <= _OF_ROUNDING * spare:
        is_other = was_whole != is_whole or abs(np.median(scales) - 1) > _OTHER_STEP
        yield "quantised anew" if is_other else None
