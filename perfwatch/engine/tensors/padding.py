"""What a model gives for padding is never used, and differs from one attention kernel to the next."""

from collections.abc import Sequence

import numpy as np

from perfwatch.engine.tensors.inferred import Array, Inferred


def without_padding(outputs: Inferred, paddings: Sequence[Array]) -> Inferred:
    """With zeros there. For each batch, `paddings` is true at the hidden tokens of each sample."""
    batches = [
        {name: _blanked(tensor, padding) for name, tensor in batch.items()}
        for batch, padding in zip(outputs.batches, paddings, strict=False)
    ]
    return outputs._replace(batches=batches)


def _blanked(tensor: Array, padding: Array) -> Array:
    if tensor.ndim == 4 and tensor.shape[::2] == padding.shape:  # by head, as keys and values are
        hidden = padding[:, None, :, None]
    elif tensor.shape[:2] == padding.shape:
        hidden = padding.reshape(padding.shape + (1,) * (tensor.ndim - 2))
    else:
        return tensor
    return np.where(hidden, tensor.dtype.type(0), tensor)
