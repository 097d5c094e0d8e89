"""A mask's fill: the huge constant, such as -1e9, that stands where a logit is ruled out."""

import numpy as np

from perfwatch.engine.tensors.inferred import Array

SMALLEST_FILL = 9000  # BERT's -10,000, with a logit added
_LARGEST_LOGIT = 1000
_MOST_FILLS = 4  # masks that are added up give a few


def fill_of(tensor: Array) -> Array | None:
    """Where the fill is, if the tensor has one beside values of an ordinary size."""
    if tensor.dtype.kind != "f" or not tensor.size:
        return None
    if float(tensor.min()) > -SMALLEST_FILL and float(tensor.max()) < SMALLEST_FILL:
        return None
    sizes = np.abs(tensor, dtype=np.float64)
    # Positive infinity is far more often an overflow than a fill.
    fill = (sizes >= SMALLEST_FILL) & (tensor != np.inf)
    is_ordinary = sizes < _LARGEST_LOGIT
    if not (fill.any() and is_ordinary.any()) or (np.isfinite(sizes) & ~fill & ~is_ordinary).any():
        return None
    levels = np.unique(np.round(np.log10(sizes[fill]), 1))
    # A lone value is a fill only at a size that no computation would give by chance.
    is_likely = fill.sum() > len(levels) or bool((tensor[fill] < 0).all())
    return fill if len(levels) <= _MOST_FILLS and is_likely else None
