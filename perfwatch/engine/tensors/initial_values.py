"""Whether a matrix still has the random values that PyTorch or Transformers gives a new layer."""

import math
from collections.abc import Iterator, Sequence

_ROUNDING = 1 + 2**-7  # of BF16, the coarsest


def distance_from_initial(dims: Sequence[int], norm: float, peak: float) -> float:
    """In standard errors of its deviation, from the nearest of the usual initialisers."""
    count = math.prod(dims)
    uniform = (bound / math.sqrt(3) for bound in _bounds(dims) if peak <= bound * _ROUNDING)
    off = min(abs(norm / math.sqrt(count) / usual - 1) for usual in (*uniform, *_deviations(dims)))
    return off * math.sqrt(2 * count)


def _bounds(dims: Sequence[int]) -> Iterator[float]:
    """Of uniform ones. The first steps of training take some value past its bound."""
    yield 1 / math.sqrt(math.prod(dims[1:]))
    if len(dims) == 2:
        yield 1 / math.sqrt(dims[0])  # an exporter transposed it
        yield math.sqrt(6 / sum(dims))  # Xavier's, in MultiheadAttention
    if len(dims) == 3:
        yield from (math.sqrt(gates / dims[1]) for gates in (3, 4))  # of a GRU and an LSTM


def _deviations(dims: Sequence[int]) -> Iterator[float]:
    yield from (0.02, 0.01)  # Transformers and timm; the heads of torchvision
    if len(dims) == 2:
        yield 1.0  # an embedding
    else:
        yield math.sqrt(2 * dims[1] / math.prod(dims))  # Kaiming's by fan-out, in torchvision
