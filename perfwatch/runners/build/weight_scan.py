"""Figures of one weight, gathered a block at a time, since it may not fit in memory."""

import math
from collections.abc import Sequence

import numpy as np

from perfwatch.engine.outputs import Weight
from perfwatch.engine.tensors.fill import SMALLEST_FILL
from perfwatch.engine.tensors.inferred import Array
from perfwatch.engine.tensors.initial_values import distance_from_initial
from perfwatch.engine.tensors.training import Probe, marks_of, probed_places
from perfwatch.runs.run import digest

FRACTION_BITS = {"float": 23, "double": 23, "float16": 10, "bfloat16": 7, "int8": 23, "uint8": 23}
_MOST_WHOLE_NUMBERS = 256  # more are quantised weights
_SIGNED_COUNTS = range(32, 2**26)  # fewer signs may agree by chance, and more would fill the memory
_ROWS_TO_MIRROR = 64


class WeightScan:
    def __init__(self, dims: Sequence[int], dtype: str) -> None:
        self._dims, self._dtype, self._count, self._is_matrix = dims, dtype, math.prod(dims), len(dims) > 1
        self._places, self._seen = probed_places(dims, self._count), 0
        self._total = self._squares = self._low = self._high = 0.0
        self._probed: list[Array] = []
        self._marks: list[Array] = []
        self._signs: list[Array] = []
        self._is_counting = self._count <= _MOST_WHOLE_NUMBERS and "int" not in dtype  # as YOLO's bins are
        self._is_filter = False

    def add(self, block: Array) -> None:
        values = block if block.itemsize >= 4 else block.astype(np.float32)
        self._total += float(values.sum(dtype=np.float64))
        self._squares += float(np.einsum("i,i", values, values, dtype=np.float64))
        self._low, self._high = min(self._low, float(values.min())), max(self._high, float(values.max()))
        places = self._places - self._seen
        self._probed.append(values[places[(places >= 0) & (places < len(values))]])
        self._marks.append(marks_of(values, self._count))
        self._seen += len(values)
        self._is_counting = self._is_counting and not (values % 1).any()
        if self._is_matrix and self._count in _SIGNED_COUNTS:
            self._signs.append(np.signbit(values))
        if self._is_matrix and len(values) == self._count:
            self._is_filter = _is_designed_filter(values.reshape(self._dims))

    def may_be_trained(self, is_table: bool) -> bool:
        is_binary = self._low == 0 and self._high <= 1 and self._total == self._squares
        is_mask = is_binary or self._low <= -SMALLEST_FILL
        is_sinusoid = is_table and 0.999 < self._peak <= 1  # as rotary positions are
        is_designed = is_mask or is_sinusoid or self._is_counting or self._is_filter
        return math.isfinite(self._squares) and not is_designed

    def weight(self, first_rows: str | None, is_foldable: bool) -> Weight:
        signs = _hash_signs(np.concatenate(self._signs).reshape(self._dims[0], -1)) if self._signs else None
        return Weight(
            count=self._count,
            total=float(f"{self._total:.10g}"),
            norm=float(f"{math.sqrt(self._squares):.8g}"),
            bits=FRACTION_BITS[self._dtype],
            is_matrix=self._is_matrix,
            signs=signs,
            first_rows=first_rows,
            is_foldable=is_foldable,
        )

    def probe(self, matrix_hash: str) -> Probe | None:
        if not (self._is_matrix and self._seen == self._count):
            return None
        return Probe(
            matrix_hash,
            self._count,
            self._dims[0],
            None if "int" in self._dtype else FRACTION_BITS[self._dtype],
            np.concatenate(self._probed).reshape(self._places.shape),
            np.concatenate(self._marks),
            distance_from_initial(self._dims, math.sqrt(self._squares), self._peak),
        )

    @property
    def _peak(self) -> float:
        return max(-self._low, self._high)


def _is_designed_filter(kernel: Array) -> bool:
    """Training gives neither a mirror image, as a blur or a Fourier basis is, nor a mel bank's few humps."""
    kernel = kernel.squeeze()
    if kernel.dtype.kind != "f" or kernel.ndim < 2:
        return False
    if kernel.min() == 0 and np.count_nonzero(kernel) < kernel.size / 2:
        return True
    return _has_mirrored_rows(kernel) or (kernel.ndim == 2 and _has_mirrored_rows(kernel.T))


def _has_mirrored_rows(kernel: Array) -> bool:
    rows = np.abs(kernel.reshape(-1, kernel.shape[-1])[:_ROWS_TO_MIRROR])
    if rows.shape[1] < 3 or not np.ptp(rows, axis=1).any():
        return False
    periodic = rows[:, 1:]  # such a window mirrors around its middle without its first value
    return any(np.abs(part - part[:, ::-1]).max() <= 1e-3 * rows.max() for part in (rows, periodic))


def _hash_signs(signs: Array) -> str | None:
    """The same after transposing, and whatever factors the rows and columns get. None if all are alike."""
    signs ^= signs[:, :1].copy()
    signs ^= signs[:1].copy()
    if not signs.any():
        return None
    counts = (signs.sum(axis, dtype=np.int32).tobytes() for axis in (0, 1))
    return digest(sorted(counts))[:10]
