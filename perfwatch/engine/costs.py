"""A layer's parameters and multiply-accumulates, from the layer info alone."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfwatch.engine.formats import MAX_NUMBER, byte_size, dtype_label, volume
from perfwatch.engine.geometry import convolved_size
from perfwatch.engine.kinds import hides_work, kernel_operations, multiplies_nothing
from perfwatch.engine.layer import Kind, Tensor
from perfwatch.engine.layer_info import Entry, are_dims
from perfwatch.engine.model_graph import Dims
from perfwatch.engine.operands import agreed, attention_readings, image_first, only, product_readings

_QUANTISED = ("INT8", "FP8", "INT4", "FP4")
_PRODUCT_NODE = re.compile(r"gemm|matmul|linear|dense|einsum|conv", re.IGNORECASE)


class Cost(NamedTuple):
    kind: Kind  # a generated kernel may turn out to be a matrix product
    params: int | None = None
    macs: int | None = None
    weight_bytes: int | None = None
    hides_params: bool = False  # it has weights or biases that are not listed


class CostCounter:
    """Counts an engine's layers in order, so that a constant which several share counts once."""

    def __init__(self) -> None:
        self._counted: set[tuple[str, int | None]] = set()

    def count(self, entry: Entry, kind: Kind) -> Cost:
        if entry.type is None or kind in ("plugin", "opaque", "stage"):
            return Cost(kind)
        params, size = _listed_weights(entry.exported)
        if kind == "other":
            return self._other(entry, params, size)
        if kind in ("convolution", "deconvolution"):
            if len(entry.inputs) > 1 and entry.outputs:
                entry = replace(entry, inputs=image_first(entry))
            return self._convolution(entry, kind, params, size)
        if kind == "matmul":
            return self._product(entry, params, size)
        if kind == "constant":
            return Cost(
                kind, params if size else self._params(entry.outputs), 0, size or _bytes(entry.outputs)
            )
        macs = only(reading.macs for reading in attention_readings(entry)) if kind == "attention" else 0
        if entry.constants and kind != "reformat":
            return Cost(kind, params + self._params(entry.constants), macs, size + _bytes(entry.constants))
        return Cost(kind, params, macs, size)

    def _params(self, constants: Sequence[Tensor]) -> int:
        """Scalars (a product's alpha and beta), indices and masks are not parameters."""
        total = 0
        for tensor in constants:
            elements = volume(tensor.dims)
            key = (tensor.name, elements)
            if elements and elements > 1 and tensor.dtype not in ("INT64", "INT32", "BOOL"):
                total += 0 if tensor.name and key in self._counted else elements
                self._counted.add(key)
        return total

    def _weighted(self, entry: Entry, kind: Kind, weight: Tensor, macs: int | None) -> Cost:
        others = [
            tensor for tensor in entry.constants if tensor is not weight and (volume(tensor.dims) or 0) > 1
        ]
        may_be_scale = False
        if weight.dtype in _QUANTISED:  # all but a bias are scales, which are FP32 or kept by the block
            may_be_scale = [tensor.dtype for tensor in others] == ["FP32"]
            others = [tensor for tensor in others if tensor.dtype not in (*_QUANTISED, "E8M0")]
            others.sort(key=lambda tensor: (math.prod(tensor.dims), tensor.dtype == "FP32"))
            others = [] if may_be_scale else others[:1]
        return Cost(kind, self._params([weight, *others]), macs, _bytes(entry.constants), may_be_scale)

    def _convolution(self, entry: Entry, kind: Kind, params: int, size: int) -> Cost:
        keys = entry.exported
        if "Kernel" in keys or "ConvKernel" in keys or _count(keys.get("Weights")):
            macs = _described_convolution_macs(entry, kind)
            if "Weights" in keys or "ConvWeights" in keys or len(entry.inputs) > 1:
                return Cost(kind, params, macs, size)
            weights = _implied_weights(entry)
            return Cost(kind, weights and weights + params, macs, None, "Bias" not in keys)
        weight = _filter_of(entry)
        if weight is None:
            return Cost(kind, params or None, None, size or None)
        dims = (entry.inputs if kind == "deconvolution" else entry.outputs)[0].dims
        is_pooled = "pool" in str(entry.type)  # and with no stride listed, the size before it is lost
        macs = None if is_pooled else volume(dims[:1] + dims[2:] + weight.dims)
        if weight not in entry.constants:
            return Cost(kind, self._params(entry.constants), macs, _bytes(entry.constants))
        return self._weighted(entry, kind, weight, macs)

    def _product(self, entry: Entry, params: int, size: int) -> Cost:
        if not entry.outputs or not entry.inputs:
            return Cost("matmul", params or None)
        result = entry.outputs[0].dims
        if count := _count(entry.exported.get("Weights")):  # a fully connected layer: [..., outputs, 1, 1]
            rows = result[:-3] if result[-2:] == (1, 1) and len(result) > 2 else result[:-1]
            return Cost("matmul", params, volume((*rows, count)), size)
        macs, reading = agreed(product_readings(entry), result)
        if reading is None:
            return Cost("matmul", None, macs)
        if not reading.is_listed:
            return _with_unlisted_weights(entry, reading.left, volume(reading.right), macs)
        if stored := [tensor for tensor in entry.constants if tensor.dims == reading.stored]:
            return self._weighted(
                entry, "matmul", min(stored, key=lambda tensor: tensor.size_bytes or 0), macs
            )
        return Cost("matmul", params + self._params(entry.constants), macs, size + _bytes(entry.constants))

    def _other(self, entry: Entry, params: int, size: int) -> Cost:
        if not multiplies_nothing(entry.type or "") or hides_work(entry):
            return Cost("other", params + self._params(entry.constants) or None)
        if "MulSum" in entry.name and "Sum" in kernel_operations(entry.name):
            return self._multiply_and_sum(entry)
        if entry.constants:
            return Cost("other", params + self._params(entry.constants), 0, size + _bytes(entry.constants))
        return Cost("other", params, 0, size)

    def _multiply_and_sum(self, entry: Entry) -> Cost:
        """Myelin does a product with one row as a broadcast multiplication and a sum."""
        sizes = {volume(tensor.dims) or 0 for tensor in entry.inputs}
        written = volume(entry.outputs[0].dims) if entry.outputs else None
        names_product = any(map(_PRODUCT_NODE.search, entry.onnx_nodes))
        if written:
            fitting = [
                weight
                for weight in entry.constants
                if any(_without_ones(weight.dims) == _without_ones((read, written)) for read in sizes)
            ]
            if macs := only(volume(weight.dims) for weight in fitting):
                return self._weighted(entry, "matmul", fitting[0], macs)
            if names_product and len(entry.inputs) == 1 and not entry.constants:
                vector = entry.inputs[0].dims
                if len(_without_ones(vector)) < 2 and (macs := volume((*vector, written))):
                    return _with_unlisted_weights(entry, vector, macs, macs)
        macs = 0 if entry.onnx_nodes and not names_product else None
        if macs is None and not entry.constants:
            return Cost("other")
        return Cost("other", self._params(entry.constants), macs, _bytes(entry.constants))


def _with_unlisted_weights(entry: Entry, operand: Dims, weights: int | None, macs: int | None) -> Cost:
    """Later releases of TensorRT 10 list no constants. The shapes give the matrix, but not its bias."""
    dtype = next(tensor.dtype for tensor in entry.inputs if tensor.dims == operand)
    return Cost("matmul", weights, macs, weights and byte_size(weights, dtype), True)


def _without_ones(dims: Dims) -> list[int]:
    return sorted(dim for dim in dims if dim != 1)


def _count(weights: Any) -> int:
    count = weights.get("Count") if type(weights) is dict else None
    return count if type(count) is int and 0 < count <= MAX_NUMBER else 0


def _listed_weights(keys: dict[str, Any]) -> tuple[int, int]:
    """Elements and bytes of every `{"Type": ..., "Count": ...}`: weights, biases, scales and shifts."""
    params = size = 0
    for value in keys.values():
        if type(value) is dict and (count := _count(value)):
            params += count
            size += byte_size(count, dtype_label(str(value.get("Type")))) or 0
    return params, size


def _bytes(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.size_bytes or 0 for tensor in tensors)


def _described_convolution_macs(entry: Entry, kind: Kind) -> int | None:
    """Each weight is used once at each output position; in a deconvolution, at each input position."""
    keys = entry.exported
    prefix = "Conv" if "ConvKernel" in keys else ""
    if not entry.inputs or not entry.outputs:
        return None
    read, written = entry.inputs[0].dims, entry.outputs[0].dims
    kernel = keys.get(prefix + "Kernel", written[2:])  # only its rank matters here
    if not are_dims(kernel) or len(written) < 2:
        return None
    rank = len(kernel)
    # A product or a 1D convolution runs as a 2D one, and its tensors may lack the added axes.
    if len(written) <= rank or (len(written) == rank + 1 and _has_batch(entry)):
        rank = len(written) - 2
    if len(read) <= rank:
        return None
    spatial = (read if kind == "deconvolution" else written)[-rank:] if rank else ()
    if prefix:  # the output is already pooled
        if (unpooled := convolved_size(keys, prefix, read)) is None:
            return None
        spatial = unpooled
    weights = _count(keys.get(prefix + "Weights")) or _implied_weights(entry)
    return None if weights is None else volume((*written[: -rank - 1], *spatial, weights))


def _has_batch(entry: Entry) -> bool:
    """Else the channels come first, as under TensorRT 8's implicit batch."""
    written, maps = entry.outputs[0].dims, entry.exported.get("OutMaps")
    if maps in written[:2] and written[0] != written[1]:
        return bool(maps == written[1])
    weights = _count(entry.exported.get("Weights"))
    return entry.inputs[0].dims[:1] == written[:1] and weights not in (0, _implied_weights(entry))


def _implied_weights(entry: Entry) -> int | None:
    """The size of a filter that arrives as an input, or is not listed."""
    prefix = "Conv" if "ConvKernel" in entry.exported else ""
    kernel, groups = entry.exported.get(prefix + "Kernel"), entry.exported.get(prefix + "Groups", 1)
    ends = [tensor.dims for tensor in entry.inputs[:1] + entry.outputs[:1]]
    if not kernel or not are_dims(kernel) or len(ends) < 2 or min(map(len, ends)) <= len(kernel):
        return None
    dense = volume((*(dims[-len(kernel) - 1] for dims in ends), *kernel))
    return dense // groups if dense and type(groups) is int and groups > 0 else None


def _filter_of(entry: Entry) -> Tensor | None:
    """A generated convolution's filter. Biases, scales and residuals have its rank too."""
    result = entry.outputs[0].dims if entry.inputs and entry.outputs else ()
    if len(result) < 3:
        return None
    per_channel = (1, result[1], *[1] * (len(result) - 2)) if result[1] > 1 else None
    stored = [
        operand
        for operand in entry.constants
        if len(operand.dims) == len(result) and operand.dims != per_channel
    ]
    computed = [
        operand
        for operand in entry.inputs[1:]
        if len(operand.dims) == len(result)
        and operand.dims[0] == result[1]
        and operand.dims[1:] != result[1:]
    ]
    return max(stored or computed, key=lambda tensor: math.prod(tensor.dims), default=None)
