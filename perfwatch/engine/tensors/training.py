"""Tell from a few values of each matrix whether weights that changed were trained."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from perfwatch.engine.outputs import Untrained
from perfwatch.engine.tensors.inferred import Array

_SIDE = 32
_FEWEST_SPARE = 4  # values beyond those that the fit of a scale uses up
_OF_ROUNDING = 1.5  # the variance that passes, over that of rounding to whole numbers
_OTHER_STEP = 0.1  # by which a quantiser's scale must change; training moves it less


class Probe(NamedTuple):
    """Where evenly spaced rows and columns of a matrix cross."""

    matrix_hash: str
    matrix_size: int
    fraction_bits: int | None  # None for whole numbers
    values: Array


def probed_places(dims: Sequence[int], size: int) -> Array:
    """Flat indices. Those of a transposed matrix are the same, transposed."""
    sides = dims[0], size // dims[0]
    rows, columns = (np.linspace(0, side - 1, min(side, _SIDE)).astype(np.int64) for side in sides)
    places: Array = rows[:, None] * sides[1] + columns
    return places


def how_untrained(old: Sequence[Probe], new: Sequence[Probe]) -> Untrained | None:
    """What explains every matrix that changed. None if only training can."""
    known, by_size = {probe.matrix_hash for probe in old}, defaultdict(list)
    for probe in old:
        by_size[probe.matrix_size].append(probe)
    found = set()
    for probe in (probe for probe in new if probe.matrix_hash not in known):
        candidates = by_size[probe.matrix_size]
        fits = ((at, how) for at, other in enumerate(candidates) for how in _explanations(other, probe))
        if not (fit := next(fits, None)):
            return None
        candidates.append(candidates.pop(fit[0]))  # the next is most likely the one after it
        found.add(fit[1])
    ways: Sequence[Untrained] = ("quantised anew", "pruned", "rescaled")
    return next((how for how in ways if how in found), None)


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
