"""Shape arithmetic of convolutions and matrix products, as the layer info describes them."""

from collections.abc import Sequence
from typing import Any

from perfwatch.engine.layer_info import are_dims
from perfwatch.engine.model_graph import Dims


def convolved_size(keys: dict[str, Any], prefix: str, input_dims: Dims) -> Dims | None:
    """The spatial size of a convolution's result, before any pooling that is fused into it."""
    kernel = keys.get(prefix + "Kernel")
    if not kernel or not are_dims(kernel) or len(input_dims) <= len(kernel):
        return None
    settings = [kernel]
    for key, default in (("Stride", 1), ("Dilation", 1), ("PrePadding", 0), ("PostPadding", 0)):
        values = keys.get(prefix + key) or [default] * len(kernel)
        if not are_dims(values) or len(values) != len(kernel):
            return None
        settings.append(values)
    mode = str(keys.get(prefix + "PaddingMode"))
    sizes = []
    for size, width, stride, dilation, before, after in zip(
        input_dims[-len(kernel) :], *settings, strict=True
    ):
        if size < 0 or stride < 1:
            return None
        reach = size - 1 if "SAME" in mode else size + before + after - dilation * (width - 1) - 1
        sizes.append(max((-(-reach // stride) if "ROUND_UP" in mode else reach // stride) + 1, 0))
    return tuple(sizes)


def inner_dimension(operands: Sequence[Dims], result: Dims) -> tuple[int, int] | None:
    """K of a product of two of the operands, and the second one's position. Either may be transposed."""
    rows, columns = _matrix(result)
    for first, left in enumerate(operands[:2]):
        for second, right in enumerate(operands[:8]):
            if first == second or not left or not right:
                continue
            inner = _other_side(left, rows)
            if inner is None and is_matrix(right):  # the rows were folded into the batch, or out of it
                inner = left[-1]
            if inner is not None and inner == _other_side(right, columns):
                return inner, second
    if len(operands) == 2 and operands[0] and operands[1] == operands[0][-1:]:  # a matrix times a vector
        return operands[0][-1], 1
    return None


def lone_inner_dimension(operand: Dims, result: Dims) -> int | None:
    """K where the layer info leaves the weights out."""
    return _other_side(operand, _matrix(result)[0]) if operand and result else None


def is_matrix(dims: Dims) -> bool:
    return len(dims) > 1 and all(dim == 1 for dim in dims[:-2])


def _matrix(dims: Dims) -> Dims:
    return (1, 1, *dims)[-2:]


def _other_side(dims: Dims, side: int) -> int | None:
    rows, columns = _matrix(dims)
    return columns if rows == side else rows if columns == side else None
