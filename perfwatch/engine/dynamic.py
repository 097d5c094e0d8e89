"""Work out dynamic dimensions, which generated kernels leave at -1, from the measured input shapes.

A dimension is filled in only where one reading is possible. The rest stay -1, and their costs unknown.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from perfwatch.engine.formats import padded_size, vector_width
from perfwatch.engine.geometry import convolved_size
from perfwatch.engine.kinds import classify, is_generated, kernel_operations
from perfwatch.engine.layer import Tensor
from perfwatch.engine.layer_info import Entry
from perfwatch.engine.model_graph import Dims
from perfwatch.engine.network import unmarked

_RESHAPES = frozenset(("Resh", "Res", "Tran", "Tra"))
_RESHAPING_TYPES = ("NoOp", "Shuffle", "reshape")
_CHANGES_SIZE = ("Sli", "Con", "Rep", "Mea", "Sum", "Maxr", "Minr", "Gat", "Top", "Resi", "Pad", "Fc")


def resolve_dynamic(entries: Sequence[Entry], inputs: Mapping[str, Dims]) -> list[Entry]:
    shapes = _Shapes(inputs)
    return [shapes.resolve(entry) for entry in entries]


class _Shapes:
    """The tensors whose shapes are known so far."""

    def __init__(self, inputs: Mapping[str, Dims]) -> None:
        self._known = dict(inputs)
        self._stacked: set[str] = set()  # fused Q, K and V, whose readers each see a part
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
                self._stacked.add(unmarked(tensor.name))
        return entry

    def _read(self, tensor: Tensor) -> Dims | None:
        name, pattern = unmarked(tensor.name), tensor.dims
        if name in self._known:
            return _view(pattern, self._known[name], name in self._stacked)
        # A concatenation that is filled in place has no writer under its own name.
        is_image = len(pattern) > 3 and pattern[0] == -1
        return _filled(pattern, list(self._batches)) if is_image and len(self._batches) == 1 else None


def _with_dims(tensor: Tensor, dims: Dims | None) -> Tensor:
    if dims is None or dims == tensor.dims:
        return tensor
    return replace(tensor, dims=dims, size_bytes=padded_size(dims, tensor.dtype, tensor.layout))


def _view(pattern: Dims, whole: Dims, is_stacked: bool) -> Dims | None:
    """How a reader sees a tensor: as it is, a slice of its channels, or reshaped."""
    if -1 not in pattern:
        return None
    if len(pattern) == len(whole):
        differing = sum(seen not in (-1, size) for seen, size in zip(pattern, whole, strict=True))
        is_slice = differing == 1 and len(whole) > 3 and pattern[0] == -1
        if not differing or is_slice:
            return tuple(size if seen == -1 else seen for seen, size in zip(pattern, whole, strict=True))
    return None if is_stacked else _reshaped(pattern, whole)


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
    listed, actual = sources[0]
    sizes = [size for dim, size in zip(listed, actual, strict=True) if dim == -1]
    if kind == "convolution" and -1 in pattern[1:]:
        spatial = convolved_size(entry.exported, "", actual)
        return spatial and _view(pattern, (actual[0], *pattern[1:2], *spatial), True)
    if kind in ("matmul", "attention"):
        return None if pattern[-1] == -1 else _filled(pattern, sizes)
    operations = kernel_operations(entry.name) if is_generated(entry.type) else []
    keeps_size = not any(operation.startswith(_CHANGES_SIZE) for operation in operations)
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
