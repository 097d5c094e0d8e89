"""The files that an engine is made from: check that they are whole, and hash them."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from perfwatch.errors import InputError
from perfwatch.readers.onnx.file import load_without_weights, stored_tensors
from perfwatch.readers.shapes import declared_axes
from perfwatch.readers.wrappers.deployed import Span
from perfwatch.runners.build.shapes import DeclaredInput

_LFS_POINTER = b"version https://git-lfs"


class MissingFileError(InputError):
    """A model's `prepare` may yet make it."""


class OnnxSource(NamedTuple):
    files: list[Path]  # the model, then its external data
    inputs: dict[str, DeclaredInput]


def check_file(
    path: Path, remedy: str = "Check the path, or set `prepare` to a command that makes it."
) -> Path:
    if not path.is_file():
        raise MissingFileError(f"{path}: {'is a folder' if path.is_dir() else 'no such file'}. {remedy}")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if not start:
        raise InputError(f"{path}: the file is empty. Export or download it again.")
    if start == _LFS_POINTER:
        raise InputError(
            f"{path}: this is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull`, or set `lfs: true` on actions/checkout."
        )
    return path


def read_blocks(path: Path, span: Span | None = None) -> Iterator[bytes]:
    start, left = span or (0, path.stat().st_size)
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(min(left, 1 << 20)):
            left -= len(block)
            yield block


def hash_files(paths: Iterable[Path], span: Span | None = None) -> str:
    """Of the contents alone, so that moving a file changes nothing. A span hashes as a file of its own."""
    whole = hashlib.sha256()
    for path in paths:
        whole.update((span.size if span else path.stat().st_size).to_bytes(8, "little"))
        for block in read_blocks(path, span):
            whole.update(block)
    return whole.hexdigest()[:32]


def read_source(path: Path) -> OnnxSource:
    model = load_without_weights(check_file(path))
    files = [path]
    for location, size in sorted(_external_sizes(model).items()):
        remedy = f"{path.name} keeps its weights there. Copy that file too, or make it in `prepare`."
        files.append(check_file(path.parent / location, remedy))
        if files[-1].stat().st_size < size:
            raise InputError(f"{files[-1]}: cut off; {path.name} needs {size:,} bytes of it. Copy it again.")
    return OnnxSource(files, declared_inputs(model.graph))


def declared_inputs(graph: Any) -> dict[str, DeclaredInput]:
    import onnx

    from perfwatch.readers.onnx.ranges import value_ranges
    from perfwatch.readers.onnx.tables import table_rows

    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    inputs, rows, ranges = {}, table_rows(graph), value_ranges(graph)
    for value in graph.input:
        if value.name not in weights:
            tensor = value.type.tensor_type
            axes = declared_axes(tensor)
            dims = tuple(-1 if isinstance(axis, str) else axis for axis in axes)
            dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
            inputs[value.name] = DeclaredInput(
                dims if tensor.HasField("shape") else None,
                dtype,
                axes,
                rows.get(value.name),
                ranges.get(value.name),
            )
    return inputs


def _external_sizes(model: Any) -> dict[str, int]:
    """How long each external file must be."""
    sizes: dict[str, int] = {}
    for tensor in stored_tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            entry = {pair.key: pair.value for pair in tensor.external_data}
            location = entry.get("location", "")
            end = int(entry.get("offset", 0)) + int(entry.get("length", 0))
            sizes[location] = max(end, sizes.get(location, 0))
    return sizes
