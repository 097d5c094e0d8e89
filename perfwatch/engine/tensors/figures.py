"""Whole outputs to the figures that a run stores."""

import math
from collections.abc import Mapping

import numpy as np

from perfwatch.engine.outputs import Figures, hides_values
from perfwatch.engine.tensors.fill import fill_of
from perfwatch.engine.tensors.inferred import Array, Hint, Inferred, by_sample, is_constant, is_whole


def figures_of(inferred: Inferred, is_made_up: bool, hints: Mapping[str, Hint] = {}) -> dict[str, Figures]:
    return {name: _figures(inferred, name, hints.get(name, Hint()), is_made_up) for name in inferred.shapes}


def _figures(inferred: Inferred, name: str, hint: Hint, is_made_up: bool) -> Figures:
    tensors = inferred.of_output(name)
    first = tensors[0]
    flat = first.ravel() if len(tensors) == 1 else np.concatenate([tensor.ravel() for tensor in tensors])
    ordinary, nan_count, inf_count, fill_count, broken_samples = flat, 0, 0, 0, 0
    if (fill := fill_of(flat)) is not None:
        ordinary, fill_count = flat[~fill], int(fill.sum())
    if not np.isfinite(flat).all():
        ordinary = ordinary[np.isfinite(ordinary)]
        nan_count, inf_count = int(np.isnan(flat).sum()), int(np.isinf(flat).sum())
        broken_samples = sum(_count_broken(by_sample(tensor, inferred.batch_size)) for tensor in tensors)
    return Figures(
        shape=first.shape,
        dtype=first.dtype.name if inferred.is_typed else None,
        count=flat.size,
        rms=_rms(ordinary, is_made_up),
        is_constant=is_constant(flat) and not inf_count,
        nan_count=nan_count,
        inf_count=inf_count,
        fill_count=fill_count,
        broken_samples=broken_samples,
        is_whole=is_whole(ordinary),
        is_set=hint.order in ("picked", "follows"),
    )


def _count_broken(samples: Array) -> int:
    return int((~np.isfinite(samples).reshape(len(samples), -1).any(axis=1)).sum()) if samples.size else 0


def _rms(values: Array, is_made_up: bool) -> float | None:
    if not values.size:
        return None
    peak = max(abs(float(values.min())), abs(float(values.max())))
    if not peak:
        return 0.0
    norm = math.sqrt(np.einsum("i,i", values, values, dtype=np.float64))
    if math.isfinite(norm) and (is_made_up or hides_values(values.size, norm / peak, is_constant(values))):
        return float(f"{norm / math.sqrt(values.size):.5g}")
    return None
