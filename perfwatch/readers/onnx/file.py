"""Open an ONNX file without its weights, which protobuf alone would read into memory."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfwatch.errors import InputError

if TYPE_CHECKING:
    import onnx

MAX_KEPT_BYTES = 2**14  # tensors up to this size may hold shapes, so they stay
_MAX_DEPTH = 100
# For each message on the way to a tensor: its fields' numbers, and the messages that they hold.
_HOLDERS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_TENSOR_DATA = frozenset((4, 5, 6, 7, 9, 10, 11))
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


def looks_like_onnx(path: Path) -> bool:
    """A model opens with its IR version, and then another of its fields."""
    try:
        with path.open("rb") as file:
            head = file.read(3)
    except OSError:
        return False
    return (
        len(head) == 3 and head[0] == 0x08 and 0 < head[1] < 64 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42"
    )


def load_without_weights(path: Path) -> "onnx.ModelProto":
    """Large tensors keep their type and dimensions, and lose their data."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    try:
        with path.open("rb") as file:
            if not path.stat().st_size:
                raise InputError(f"{path}: is empty. Export the model again.")
            if file.read(24) == b"version https://git-lfs.":
                raise InputError(f"{path}: is a Git LFS pointer, not the model. Run `git lfs pull`.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                model = onnx.load_model_from_string(_stripped(data, 0, len(data), "model", 0))
        if not model.graph.node:
            raise ValueError("it has no graph")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from error
    except (ValueError, LookupError, DecodeError) as error:
        raise InputError(f"{path}: is cut off, or not an ONNX model. Export the model again.") from error
    return model


def _stripped(data: mmap.mmap, start: int, end: int, message: str, depth: int) -> bytes:
    if end - start <= MAX_KEPT_BYTES:
        return data[start:end]
    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    parts, position = [], start
    while position < end:
        tag, after_tag = _varint(data, position)
        field, wire_type = divmod(tag, 8)
        if wire_type == 2:
            length, body = _varint(data, after_tag)
            following = body + length
        else:
            body = after_tag
            following = _varint(data, body)[1] if wire_type == 0 else body + _FIXED_SIZES[wire_type]
        if following > end or not field:
            raise ValueError("a field runs past its message")
        if wire_type == 2 and field in _HOLDERS[message]:
            inner = _stripped(data, body, following, _HOLDERS[message][field], depth + 1)
            parts += [data[position:after_tag], _encoded(len(inner)), inner]
        elif message != "tensor" or field not in _TENSOR_DATA:
            parts.append(data[position:following])
        position = following
    return b"".join(parts)


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        byte = data[position + count]
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("a number is too long")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)


def stored_tensors(model: Any) -> Iterator[Any]:
    """Wherever a model keeps one: in its graph, its nodes, their subgraphs and its functions."""
    for holder in (model.graph, *model.functions):
        yield from _tensors(holder)


def _tensors(graph: Any) -> Iterator[Any]:
    yield from getattr(graph, "initializer", ())
    for sparse in getattr(graph, "sparse_initializer", ()):
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            for subgraph in (attribute.g, *attribute.graphs):
                yield from _tensors(subgraph)
