"""The tensors in a file of NumPy, safetensors or PyTorch. It takes only NumPy, and runs nothing."""

import json
import pickle
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from perfwatch.readers.pickles import PICKLES, Inert, float_arrays, load_inert

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "Double": "<f8", "Float": "<f4", "Half": "<f2"}
_STORAGE = re.compile(r"[^/]*/data/(\d+)")


def tensors_in(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """With their names. BF16 comes as FP32, and what is no float as bytes. None for another form."""
    if path.suffix == ".npy":
        yield "", np.load(path, mmap_mode="r")
    elif path.suffix == ".npz":
        with np.load(path) as arrays:
            yield from arrays.items()
    elif path.suffix == ".safetensors":
        yield from _of_safetensors(path)
    elif zipfile.is_zipfile(path):
        yield from _of_pytorch(path)


def floats_in(path: Path) -> Iterator[NDArray[Any]]:
    """Those of a pickle too. None where the file cannot be read."""
    with suppress(Exception):  # any file may have any suffix
        is_pickle = not (set(path.suffixes).isdisjoint(PICKLES) or zipfile.is_zipfile(path))
        tensors = float_arrays(load_inert(path)) if is_pickle else (own for _, own in tensors_in(path))
        yield from (tensor for tensor in tensors if tensor.dtype.kind == "f" and tensor.size)


def _of_safetensors(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    content = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    for name, entry in json.loads(content[8:start].tobytes()).items():
        if name != "__metadata__":
            first, end = (start + offset for offset in entry["data_offsets"])
            yield name, _typed(content[first:end], entry["dtype"])


def _of_pytorch(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    with zipfile.ZipFile(path) as archive:
        for index in (name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"):
            with archive.open(index) as file:
                types = _StorageTypes(file).read()
            for storage in filter(None, map(_STORAGE.fullmatch, archive.namelist())):
                yield "", _typed(np.frombuffer(archive.read(storage[0]), np.uint8), types.get(storage[1], ""))


def _typed(content: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    if dtype in ("BF16", "BFloat16"):
        return (content.view("<u2").astype(np.uint32) << 16).view(np.float32)
    return content.view(_FLOATS.get(dtype, "u1"))


class _StorageTypes(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._types: dict[str, str] = {}

    def read(self) -> dict[str, str]:
        """By the storages' keys, as in {"0": "Float"}."""
        self.load()
        return self._types

    def find_class(self, module: str, name: str) -> type:
        return type(name, (Inert,), {})

    def persistent_load(self, storage: Any) -> None:
        _, kind, key, *_ = storage
        self._types[key] = kind.__name__.removesuffix("Storage")
