"""A few numbers for each sample, as a regressor gives. Each may be on a scale of its own."""

import numpy as np

from perfwatch.engine.outputs import MANY_SAMPLES
from perfwatch.engine.tensors.inferred import Array, Scaler

MOST_TARGETS = 64
_FP16_STEP = 2.0**-10  # relative
_MOST_ROUNDING = 0.1  # of a target's scale
# One layer's small output may be so by chance, and is then only as exact as the large ones.
_SMALLEST_SIZE, _PLAINLY_WRONG, _WEIGHT = 0.1, 0.25, 0.2

Worst = tuple[float, list[int]]  # an error, and its place


def worst_target(old: Array, new: Array, scaler: Scaler | None) -> Worst | None:
    """What the distance between whole samples may hide. None for other kinds of output."""
    if old.ndim < 2 or old.shape[-1] > MOST_TARGETS:
        return None
    found = [_ignoring_inputs(old, new), _by_column(old, new)]
    if scaler and {len(scaler.scale), len(scaler.offset)} <= {1, old.shape[-1]}:
        found.append(_before_scaling(old, new, scaler))
    return max(filter(None, found), default=None)


def _before_scaling(old: Array, new: Array, scaler: Scaler) -> Worst:
    """In the units that the network computes in, where each target varies by about 1."""
    scale, offset = (np.asarray(part, np.float64) for part in (np.abs(scaler.scale), scaler.offset))
    rounding = np.minimum(np.abs(old) * _FP16_STEP / scale, _MOST_ROUNDING)
    distance = np.maximum(np.abs(new - old) / scale - rounding, 0)
    axes = tuple(range(1, old.ndim))
    errors = _rms(distance, axes) / np.maximum(_rms((old - offset) / scale, axes), 1)
    sample = int(errors.argmax())
    return float(errors[sample]), [sample, *_place_of_largest(distance[sample])]


def _by_column(old: Array, new: Array) -> Worst | None:
    if old.size < MANY_SAMPLES * old.shape[-1]:
        return None
    distance, rows = np.abs(new - old), tuple(range(old.ndim - 1))
    errors = _rms(distance, rows) / np.maximum(_rms(old, rows), _SMALLEST_SIZE)
    column = int(errors.argmax())
    if errors[column] < _PLAINLY_WRONG:
        return None
    return _WEIGHT * min(float(errors[column]), 1), [*_place_of_largest(distance[..., column]), column]


def _ignoring_inputs(old: Array, new: Array) -> Worst | None:
    """Every sample now gives the same answer, and rounding to FP16 has not made it so."""
    if len(old) < MANY_SAMPLES or (new != new[0]).any() or (new == new.astype(np.float16)).all():
        return None
    has_varied = (np.ptp(old, axis=0) > _FP16_STEP / 8 * np.abs(old).max(axis=0)).any()
    return (1.0, _place_of_largest(np.abs(new - old))) if has_varied else None


def _rms(values: Array, axes: tuple[int, ...]) -> Array:
    rms: Array = np.sqrt(np.square(values, dtype=np.float64).mean(axes))
    return rms


def _place_of_largest(values: Array) -> list[int]:
    return [int(position) for position in np.unravel_index(values.argmax(), values.shape)]
