"""A mask's fill: the huge constant, such as -1e9, that stands where a logit is ruled out."""

import numpy as np

from perfwatch.engine.tensors.inferred import Array

SMALLEST_FILL = 9000  # BERT's -10,000, with a logit added
_LARGEST_LOGIT = 1000
_LOGITS_SHARE = 0.02  # of a fill, by which the logits that were added to it differ
_NEAR_FP32_LIMIT = 1e38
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
    return fill if _are_written_constants(np.unique(tensor[fill]).astype(np.float64)) else None


def _are_written_constants(values: Array) -> bool:
    """A price is as large as a fill, but has any digits, and others in each sample."""
    positive, negative = values[values > 0], -values[(values < 0) & np.isfinite(values)][::-1]
    is_round = np.isclose(positive, 10 ** np.round(np.log10(positive)), rtol=1e-3)
    is_largest = (positive == np.finfo(np.float16).max) | (positive > _NEAR_FP32_LIMIT)
    fills = np.split(negative, np.flatnonzero(negative[1:] > 1.1 * negative[:-1]) + 1)
    is_steady = all(np.ptp(fill) <= _LOGITS_SHARE * fill[0] for fill in fills if fill.size)
    return bool((is_round | is_largest).all()) and is_steady and len(fills) <= _MOST_FILLS
