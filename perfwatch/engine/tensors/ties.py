"""Labels that flip where two scores are all but equal. Their error is how far the scores must have moved."""

from collections.abc import Iterator, Sequence

import numpy as np

from perfwatch.engine.tensors.inferred import Array, Tensors, is_constant

NEAR_TIE = 0.05  # of a usual score
_MOST_FLIPPED = 0.1  # of the labels, though two always may: rounding leaves most as they are
_MEDIAN_TO_RMS = 1.4826  # of normal values. A median is not misled by a mask's fill
_SURE = 0.9
_MOST_OFFSET = 10  # times the spread


def are_few(expected: Sequence[Array], found: Sequence[Array]) -> bool:
    """Whether rounding could have flipped so many."""
    if any(old.size != new.size for old, new in zip(expected, found, strict=True)):
        return False
    # The same sample twice, as in two calls of a program, flips the same labels.
    distinct = {(old.tobytes(), new.tobytes()): (old, new) for old, new in zip(expected, found, strict=True)}
    flipped = sum(int((old.ravel() != new.ravel()).sum()) for old, new in distinct.values())
    return flipped <= max(2, _MOST_FLIPPED * sum(new.size for _, new in distinct.values()))


def least_move(scores: Array, expected: Array, found: Array) -> float:
    """Relative to a usual score. `scores` has a row for each label, and a column for each class."""
    old, new = (labels.ravel().astype(np.int64) for labels in (expected, found))
    if not len(scores) == len(old) == len(new) or any(
        labels.min() < 0 or labels.max() >= scores.shape[1] for labels in (old, new)
    ):
        return np.inf
    places = np.flatnonzero(old != new)
    behind = np.minimum(scores[places, old[places]], scores[places, new[places]])
    return _relative(float((scores[places].max(axis=1) - behind).max(initial=0)), scores)


def moves_by_siblings(name: str, expected: Tensors, found: Tensors) -> Iterator[float]:
    """By each other output that may hold the scores: those of all classes, or of a ranking's own."""
    old, new = expected[name], found[name]
    for other, scores in found.items():
        if scores.dtype.kind != "f" or other == name or not new.size:
            continue
        if new.ndim and scores.shape == new.shape == expected[other].shape and new.shape[-1] > 1:
            rows = (side.reshape(-1, new.shape[-1]) for side in (old, new, expected[other], scores))
            yield max(_move_in_ranking(*row) for row in zip(*rows, strict=True))
        for axis in range(scores.ndim):
            if scores.shape[axis] > 1 and scores.size == new.size * scores.shape[axis]:
                yield least_move(np.moveaxis(scores, axis, -1).reshape(new.size, -1), old, new)


def _move_in_ranking(old: Array, new: Array, old_scores: Array, scores: Array) -> float:
    """A label that dropped out is at best level with the last. Some must have stayed."""
    places = {label: place for place, label in enumerate(new.tolist())}
    dropped = [label for label in old.tolist() if label not in places]
    if len(dropped) > 1 or len(places) < len(new) or (np.diff(scores) > 0).any():
        return np.inf
    if is_constant(scores) or (scores.min() >= _SURE and scores.max() <= 1):
        return np.inf  # each is another sample's confidence, and they rank nothing
    now = scores[[places.get(label, -1) for label in old.tolist()]]
    return float(np.linalg.norm(now - old_scores) / np.linalg.norm(old_scores))


def _relative(margin: float, scores: Array) -> float:
    """Each of the two scores need move only half way."""
    size, spread = (float(np.median(np.abs(values))) for values in (scores, scores - np.median(scores)))
    usual = _MEDIAN_TO_RMS * min(size, max(spread * _MOST_OFFSET, size / _MOST_OFFSET))
    is_blank = scores.size > 2 and is_constant(scores)
    return margin / 2 / usual if usual > 0 and np.isfinite(margin) and not is_blank else np.inf
