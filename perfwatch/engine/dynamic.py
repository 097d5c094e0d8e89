"""Work out dynamic dimensions, which generated kernels leave at -1, from the measured input shapes.

A dimension is filled in only where one reading is possible. The rest stay -1, and their costs unknown.
"""

import math
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from perfwatch.engine.formats import padded_size, vector_width
from perfwatch.engine.geometry import convolved_size
from perfwatch.engine.kinds import MULTIPLYING, classify, is_generated, kernel_operations
from perfwatch.engine.layer import Kind, Tensor
from perfwatch.engine.layer_info import Entry
from perfwatch.engine.model_graph import Dims
from perfwatch.engine.network import unmarked
from perfwatch.engine.operands import attention_readings, only, product_readings, stack_count

_RESHAPES = frozenset(("Resh", "Res", "Tran", "Tra"))
_RESHAPING_TYPES = ("NoOp", "Shuffle", "reshape")
_CHANGES_SIZE = ("Sli", "Con", "Rep", "Mea", "Sum", "Maxr", "Minr", "Gat", "Top", "Resi", "Pad", "Fc")
# A norm or a softmax reduces, and then spreads the result over its input again.
_NORMALISATION = re.compile(r"(Mean?SubMul|Mul)Mean?(Add)?Sqrt?Div|Maxr?SubExpSumDiv")


def resolve_dynamic(entries: Sequence[Entry], inputs: Mapping[str, Dims]) -> list[Entry]:
    shapes = _KnownShapes(inputs)
    return [shapes.resolve(entry) for entry in entries]


class _KnownShapes:
    """The tensors whose shapes are known so far."""

    def __init__(self, inputs: Mapping[str, Dims]) -> None:
        self._known = dict(inputs)
        self._parts: dict[str, int] = {}  # of products' results; each reader of fused Q, K and V sees one
        self._batches: set[int] = set()  # what a leading -1 has stood for in the tensors written

    def resolve(self, entry: Entry) -> Entry:
        listed = entry.outputs
        if any(-1 in tensor.dims for tensor in entry.inputs + listed):
            read = tuple(_with_dims(tensor, self._read(tensor)) for tensor in entry.inputs)
            written = tuple(_with_dims(tensor, _result(entry, read, tensor.dims)) for tensor in listed)
            entry = replace(entry, inputs=read, outputs=written)
        for before, tensor in zip(listed, entry.outputs, strict=True):
            if -1 not in tensor.dims:
                self._known[unmarked(tensor.name)] = tensor.dims
            if before.dims[:1] == (-1,) and len(before.dims) > 3:
                self._batches.add(tensor.dims[0])
            if before.dims[1:2] == (-1,) and entry.type in ("gemm", "fusion"):
                counts = (stack_count(reading.left, tensor.dims) for reading in product_readings(entry))
                self._parts[unmarked(tensor.name)] = only(counts) or 1
        return entry

    def _read(self, tensor: Tensor) -> Dims | None:
        name, pattern = unmarked(tensor.name), tensor.dims
        if name in self._known:
            whole, parts = self._known[name], self._parts.get(name)
            if parts and parts > 1 and -1 in pattern:
                return _part(pattern, whole, parts)
            return _view(pattern, whole, may_reshape=parts is None)
        # A concatenation that is filled in place has no writer under its own name.
        is_image = len(pattern) > 3 and pattern[0] == -1
        return _filled(pattern, list(self._batches)) if is_image and len(self._batches) == 1 else None


def _with_dims(tensor: Tensor, dims: Dims | None) -> Tensor:
    if dims is None or dims == tensor.dims:
        return tensor
    return replace(tensor, dims=dims, size_bytes=padded_size(dims, tensor.dtype, tensor.layout))


def _view(pattern: Dims, whole: Dims, may_reshape: bool) -> Dims | None:
    """How a reader sees a tensor: as it is, a slice of its channels, or reshaped."""
    if -1 not in pattern:
        return None
    if len(pattern) == len(whole):
        differing = sum(seen not in (-1, size) for seen, size in zip(pattern, whole, strict=True))
        is_slice = differing == 1 and len(whole) > 3 and pattern[0] == -1
        if not differing or is_slice:
            return tuple(size if seen == -1 else seen for seen, size in zip(pattern, whole, strict=True))
    return _reshaped(pattern, whole) if may_reshape else None


def _part(pattern: Dims, whole: Dims, parts: int) -> Dims | None:
    """A reader of stacked results sees one of them, unless it lists the axis that stacks them."""
    sizes = [dim for dim in pattern if dim != 1]
    lists_stack = parts in sizes and sizes[-1] == whole[-1]
    if lists_stack and (len(sizes) > 3 or sizes[0] != parts):
        return None  # as many tokens or windows as parts would look the same
    return _reshaped(pattern, whole if lists_stack else whole[1:])


def _reshaped(pattern: Dims, source: Dims) -> Dims | None:
    fixed = -math.prod(pattern)
    if pattern.count(-1) != 1 or fixed <= 0 or math.prod(source) % fixed:
        return None
    return _filled(pattern, [math.prod(source) // fixed])


def _filled(pattern: Dims, sizes: Sequence[int]) -> Dims | None:
    remaining = iter(sizes)
    return (
        tuple(next(remaining) if dim == -1 else dim for dim in pattern)
        if len(sizes) == pattern.count(-1)
        else None
    )


def _result(entry: Entry, read: Sequence[Tensor], pattern: Dims) -> Dims | None:
    sources = [
        (listed.dims, actual.dims)
        for listed, actual in zip(entry.inputs, read, strict=True)
        if -1 in listed.dims and -1 not in actual.dims
    ]
    if -1 not in pattern or not sources:
        return None
    kind = classify(entry)
    if kind not in MULTIPLYING:  # the smaller inputs are broadcast, or are indices
        most = max(math.prod(actual) for _, actual in sources)
        sources = [(listed, actual) for listed, actual in sources if math.prod(actual) == most]
    results = {
        dims for listed, actual in sources if (dims := _made_from(entry, kind, listed, actual, pattern))
    }
    if len(results) > 1 and kind in MULTIPLYING:
        results = {dims for dims in results if _fits(replace(entry, inputs=tuple(read)), kind, dims)}
    return only(results)


def _fits(entry: Entry, kind: Kind, result: Dims) -> bool:
    entry = replace(entry, outputs=(replace(entry.outputs[0], dims=result),))
    if kind == "attention":
        return any(reading.is_plain for reading in attention_readings(entry))
    if kind == "matmul":
        return any(reading.left[:-1] == result[:-1] for reading in product_readings(entry))
    return any(tensor.dims == result for tensor in entry.inputs)  # a convolution's residual


def _made_from(entry: Entry, kind: Kind, listed: Dims, actual: Dims, pattern: Dims) -> Dims | None:
    sizes = [size for dim, size in zip(listed, actual, strict=True) if dim == -1]
    if kind == "convolution" and -1 in pattern[1:]:
        spatial = convolved_size(entry.exported, "", actual)
        return spatial and _view(pattern, (actual[0], *pattern[1:2], *spatial), may_reshape=False)
    if kind in ("matmul", "attention"):
        return None if pattern[-1] == -1 else _filled(pattern, sizes)
    operations = kernel_operations(entry.name) if is_generated(entry.type) else []
    others = kernel_operations(_NORMALISATION.sub("Div", entry.name)) if operations else []
    keeps_size = not any(operation.startswith(_CHANGES_SIZE) for operation in others)
    if entry.type in _RESHAPING_TYPES or not _RESHAPES.isdisjoint(operations):
        is_image = pattern[0] == listed[0] == -1 and len(pattern) == 4 and pattern[2:] == listed[2:]
        if is_image and any(vector_width(tensor.layout) > 1 for tensor in entry.inputs + entry.outputs):
            return _filled(pattern, sizes)  # it only pads, splits or joins blocks of channels
        same_rest = math.prod(listed) == math.prod(pattern) and len(sizes) == 1
        return _reshaped(pattern, actual) if keeps_size or same_rest else None
    if kind in ("plugin", "opaque", "unknown") and listed != pattern:
        return None
    only_batch = pattern[0] == listed[0] == -1 and len(sizes) == 1
    is_elementwise = kind == "reformat" or bool(operations) or "wise" in str(entry.type).lower()
    return (
        _filled(pattern, sizes)
        if only_batch or (listed == pattern and keeps_size and is_elementwise)
        else None
    )
