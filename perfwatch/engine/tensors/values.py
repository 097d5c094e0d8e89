"""Outputs that are amounts: the worst sample's relative L2 distance. The first axis holds the samples."""

from itertools import pairwise
from typing import Any

import numpy as np

from perfwatch.engine.outputs import OutputKind
from perfwatch.engine.tensors.fill import SMALLEST_FILL, fill_of
from perfwatch.engine.tensors.inferred import Array, Hint, OutputError, gap_at
from perfwatch.engine.tensors.targets import worst_target

_LARGEST_ERROR = 1e6
# Scores that are all next to nothing differ widely by rounding alone, so none counts as smaller than this.
SCORE_FLOOR = 0.01
_SMALLEST_IN_FP16, _SMALLEST_IN_FP32 = 1e-6, 1e-30  # each keeps few digits of a smaller probability
_MOST_OFFSET = 10  # times the spread. It also bounds how far rounding is magnified
_SHIFT_BY_ROUNDING = 2.0**-8
_SCALE_STEP = 8  # channels this many times smaller than the next are another quantity
_SMALLEST_COORDINATES = 8
_COORDINATE_SPREAD = 32
_SHIFT_WEIGHT = 5  # a box is seldom more than a fifth of the picture
_BEYOND_ANY_LAYER = 1e6
_MOST_CHANNELS = 2048
_PICTURE_FLOOR = 8  # levels
_UNKNOWN = Hint()


def compare_values(
    expected: Array,
    found: Array,
    kind: OutputKind = "values",
    hint: Hint = _UNKNOWN,
    is_declared: bool = False,
) -> OutputError:
    """A fill, and parts on different scales, are told from `expected`."""
    wide: type[np.floating[Any]] = np.float32 if max(expected.itemsize, found.itemsize) <= 4 else np.float64
    old, new = (np.asarray(tensor, wide) for tensor in (expected, found))
    is_wrong: Array = np.zeros((), bool)  # where no distance can say how wrong
    if not is_declared and (fill := fill_of(old)) is not None:
        kind, is_filled = "masked logits", np.where(old < 0, new <= -SMALLEST_FILL, new >= SMALLEST_FILL)
        is_wrong = (fill & ~is_filled) | (~fill & np.isfinite(old) & (np.abs(new) >= SMALLEST_FILL))
        old, new = np.where(fill, 0, old), np.where(fill, 0, new)
    if not (np.isfinite(old).all() and np.isfinite(new).all()):
        known = np.isfinite(old)  # what was NaN before says nothing of what is right
        is_wrong = is_wrong | (known & ~np.isfinite(new))
        old, new = np.where(known, old, 0), np.where(known, new, 0)
    if is_wrong.any():
        return gap_at(1.0, kind, np.argwhere(is_wrong)[0], expected, found)
    distance = new - old
    if split := _split(old, hint.made_by == "concat"):
        axis, groups = split
        kind = "scores beside coordinates" if kind == "values" else kind
        error, index = max(_worst_of_channels(old, distance, axis, channels) for channels in groups)
    else:
        error, index = _worst(_norms(old), distance, SCORE_FLOOR if kind == "probabilities" else 0)
        finer = _of_logarithms(old, new) if kind == "probabilities" else _without_offset(old, distance)
        error, index = max((error, index), finer or (error, index))
    if kind in ("values", "scores beside coordinates") and (target := worst_target(old, new, hint.scaler)):
        error, index = max((error, index), (min(target[0], _LARGEST_ERROR), target[1]))
    return gap_at(error, kind, index, expected, found)


def _of_logarithms(old: Array, new: Array) -> tuple[float, list[int]]:
    """A probability is next to nothing for a rare event, or beside a sure one, and matters all the same."""
    is_coarse = any(
        ((side == side.astype(np.float16)) & (side < _SMALLEST_IN_FP16)).any() for side in (old, new)
    )
    floor = _SMALLEST_IN_FP16 if is_coarse else _SMALLEST_IN_FP32
    before, after = (np.log(np.maximum(side, floor)) for side in (old, new))
    return _worst(_norms(before), after - before, 1)


def _without_offset(old: Array, distance: Array) -> tuple[float, list[int]] | None:
    """Values that lie close together far from zero, as kelvins do, are held to their spread."""
    axes, norms = tuple(range(1, old.ndim)), _norms(old)
    means = old.mean(axes, np.float64)
    spreads = np.sqrt(np.maximum(norms**2 - means**2 * old[0].size, 0))
    if (spreads * _MOST_OFFSET >= norms).all():
        return None
    sizes = np.clip(spreads * _MOST_OFFSET, norms / _MOST_OFFSET, norms)
    shift = distance.mean(axes, keepdims=True)
    if old.itemsize > 4:  # such as latitudes, which no layer in a narrow type shifts as a whole
        most = _SHIFT_BY_ROUNDING * np.abs(old.mean(axes, keepdims=True))
        shift = np.clip(shift, -most, most)
    return _worst(sizes, distance - shift, 0)


def compare_pictures(expected: Array, found: Array) -> OutputError:
    """Against the picture's contrast. A level either way is rounding."""
    old, new = (np.asarray(tensor, np.float32) for tensor in (expected, found))
    if not (np.isfinite(old).all() and np.isfinite(new).all()):
        return compare_values(expected, found, "picture")
    distance = np.maximum(np.abs(new - old) - 1, 0)
    flat = old.reshape(len(old), -1)
    contrast = _norms(flat - flat.mean(axis=1, keepdims=True))
    error, index = _worst(contrast, distance, _PICTURE_FLOOR * flat.shape[1] ** 0.5)
    return gap_at(error, "picture", index, expected, found)


def _norms(samples: Array) -> Array:
    flat = samples.reshape(len(samples), -1)
    norms: Array = np.sqrt(np.einsum("si,si->s", flat, flat, dtype=np.float64))
    return norms


def _worst(norms: Array, distance: Array, floor: float) -> tuple[float, list[int]]:
    """A sample that is near zero by chance is held to the size of a usual one."""
    sizes = np.maximum(norms, max(float(np.median(norms)), floor))
    lengths = _norms(distance)
    errors = np.divide(lengths, sizes, out=(lengths > 0).astype(float), where=sizes > 0)
    sample = int(errors.argmax())
    place = np.unravel_index(np.abs(distance[sample]).argmax(), distance.shape[1:])
    return min(_LARGEST_ERROR, float(errors[sample])), [sample, *map(int, place)]


def _worst_of_channels(old: Array, distance: Array, axis: int, channels: Array) -> tuple[float, list[int]]:
    part = old.take(channels, axis)
    error, index = _worst(_norms(part), distance.take(channels, axis), SCORE_FLOOR * part[0].size ** 0.5)
    if np.sqrt(np.square(part, dtype=np.float64).mean()) >= _SMALLEST_COORDINATES:
        error = max(error, _shift(part[index[0]], distance[index[0]].take(channels, axis - 1), axis - 1))
    index[axis] = int(channels[index[axis]])
    return error, index


def _shift(coordinates: Array, distance: Array, axis: int) -> float:
    """Of the channel that moved furthest as a whole, in one sample."""
    by_channel = np.moveaxis(distance, axis, -1).reshape(-1, distance.shape[axis])
    size = float(np.sqrt(np.square(coordinates, dtype=np.float64).mean()))
    return float(common_shifts(by_channel).max()) / max(size, _SMALLEST_COORDINATES)


def common_shifts(distances: Array) -> Array:
    """Of each column. A few pixels are little beside a picture's size, but rounding averages out."""
    weight = min((len(distances) - 1) ** 0.5, _SHIFT_WEIGHT)
    shifts: Array = weight * np.abs(distances.mean(axis=0, dtype=np.float64))
    return shifts


def _split(old: Array, is_concat: bool) -> tuple[int, list[Array]] | None:
    """The axis on which small channels lie beside large ones, and the channels of each scale."""
    if not is_concat and max(old.max(), -old.min()) < _SMALLEST_COORDINATES:
        return None
    axes = list(range(old.ndim))
    for axis in sorted(axes[1:], key=lambda axis: old.shape[axis]):
        if not 1 < old.shape[axis] <= _MOST_CHANNELS:
            continue
        per_channel = old.size // old.shape[axis]
        sizes = np.sqrt(np.einsum(old, axes, old, axes, [axis], dtype=np.float64) / per_channel)
        order = np.argsort(-sizes)
        ranked = np.maximum(sizes[order], SCORE_FLOOR)
        cuts = [int(cut) + 1 for cut in np.flatnonzero(ranked[:-1] >= _SCALE_STEP * ranked[1:])]
        if not cuts or ranked[0] > _COORDINATE_SPREAD * ranked[cuts[0] - 1]:
            continue
        # Among one layer's own channels, a small one is only as exact as the large ones.
        are_coordinates = cuts[0] > 1 and ranked[cuts[0] - 1] >= _SMALLEST_COORDINATES
        if per_channel == 1 and not is_concat:  # one of a few plain values may be near zero by chance
            are_coordinates = are_coordinates and old.min() >= 0
        is_time_or_id = ranked[cuts[0] - 1] >= _BEYOND_ANY_LAYER
        if are_coordinates or is_time_or_id or (is_concat and per_channel >= _SCALE_STEP):
            return axis, [order[start:end] for start, end in pairwise([0, *cuts, len(order)])]
    return None
