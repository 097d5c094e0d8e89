"""Outputs that are labels or masks, where a value is right or wrong. The first axis holds the samples."""

from collections.abc import Iterator

import numpy as np

from perfwatch.engine.tensors.inferred import Array, OutputError, gap_at

_SMALLEST_SIDE = 8  # of a map
_EDGE_WEIGHT = 0.1  # rounding moves an object's outline by a pixel here and there
_SMALLEST_CLASS = 200  # pixels; one stray pixel is not a lost class
_LONGEST_REACH = 64  # pixels from the part of an object that was kept
_FLAT_SHARE = 0.7  # of a map's pixels, at the least, have the class of the next
_SMALL_STEP = 2  # levels


def is_map(labels: Array) -> bool:
    return sum(size >= _SMALLEST_SIDE for size in labels.shape[1:]) >= 2


def has_regions(tensor: Array) -> bool:
    """A map's classes have areas, and any numbers. A picture's levels blend, or step by one."""
    rows = np.squeeze(tensor)
    left, right = rows[..., :-1], rows[..., 1:]
    is_flat = left == right
    steps = np.abs(left[~is_flat].astype(np.int32) - right[~is_flat].astype(np.int32))
    if is_flat.mean() < _FLAT_SHARE or not steps.size or np.median(steps) <= _SMALL_STEP:
        return False
    # An anti-aliased outline has many levels too, and each lies mostly at a step.
    levels, counts = np.unique(left, return_counts=True)
    flat_counts = np.bincount(np.searchsorted(levels, left[is_flat]), minlength=len(levels))
    return bool(np.median(flat_counts / counts) >= _FLAT_SHARE)


def compare_labels(expected: Array, found: Array) -> OutputError:
    differs = expected != found
    if not differs.any():
        return OutputError(0.0, "labels")
    if not is_map(expected):
        return gap_at(_share(expected, found, differs), "labels", np.argwhere(differs)[0], expected, found)
    axes = sorted(range(expected.ndim - 1), key=lambda axis: (expected.shape[axis + 1], axis))[-2:]
    error, sample, place = max(
        (error, sample, place)
        for sample in range(len(expected))
        if differs[sample].any()
        for error, place in [_compare_maps(expected[sample], found[sample], axes)]
    )
    return gap_at(error, "labels", [sample, *place], expected, found)


def _share(expected: Array, found: Array, differs: Array) -> float:
    """Of the labels that differ. A label that most places have is the background, and does not count."""
    labels, counts = np.unique(expected, return_counts=True)
    if 2 * counts.max() <= expected.size:
        return float(differs.mean())
    background = labels[counts.argmax()]
    return float(differs.sum() / ((expected != background) | (found != background)).sum())


def _compare_maps(expected: Array, found: Array, axes: list[int]) -> tuple[float, list[int]]:
    """1 - IoU of the worst class, or 100% for an object that only one side has."""
    differs = expected != found
    for labels in (expected, found):
        if (core := _core_of_missing(labels, differs, axes)).any():
            return 1.0, np.argwhere(core)[0].tolist()
    on_edge = _is_near(expected, found, axes) & _is_near(found, expected, axes)
    weights = np.where(on_edge[differs], _EDGE_WEIGHT, 1.0)
    classes, sizes = np.unique(np.concatenate((expected.ravel(), found[differs])), return_counts=True)
    old, new = (np.searchsorted(classes, labels[differs]) for labels in (expected, found))
    wrong = np.bincount(old, weights, len(classes)) + np.bincount(new, weights, len(classes))
    errors = wrong / np.maximum(sizes, min(_SMALLEST_CLASS, expected.size))
    worst = errors.argmax()
    place = np.argwhere(differs)[np.where((old == worst) | (new == worst), weights, 0).argmax()]
    # Where nearly every value is a class of its own, no class is large enough to count.
    return max(float(errors[worst]), float(weights.sum()) / expected.size), place.tolist()


def _core_of_missing(labels: Array, differs: Array, axes: list[int]) -> Array:
    """The inner pixels of this side's objects that the other side has no pixel of."""
    missing = differs
    is_same = [neighbour == labels for neighbour in _neighbours(labels, axes)]
    is_inner: Array = np.all(is_same, axis=0)
    for _ in range(_LONGEST_REACH):
        core: Array = is_inner & np.all(list(_neighbours(missing, axes)), axis=0)
        kept = (same & ~gone for same, gone in zip(is_same, _neighbours(missing, axes), strict=True))
        joined = missing & np.any(list(kept), axis=0)
        if not (core.any() and joined.any()):
            break
        missing = missing & ~joined
    return core


def _is_near(labels: Array, other: Array, axes: list[int]) -> Array:
    near: Array = np.any([neighbour == labels for neighbour in _neighbours(other, axes)], axis=0)
    return near


def _neighbours(pixels: Array, axes: list[int]) -> Iterator[Array]:
    """The map, shifted to each place of a 3x3 window."""
    padded = np.pad(pixels, [(1, 1) if axis in axes else (0, 0) for axis in range(pixels.ndim)], "edge")
    for offsets in np.ndindex(3, 3):
        window = [slice(None)] * pixels.ndim
        for axis, offset in zip(axes, offsets, strict=True):
            window[axis] = slice(offset, offset + pixels.shape[axis])
        yield padded[tuple(window)]
