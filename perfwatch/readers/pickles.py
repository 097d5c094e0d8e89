"""What a file of pickle or joblib holds. Nothing that it names is imported or run."""

import gzip
import io
import math
import pickle
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
_GZIP, _ZLIB = b"\x1f\x8b", b"\x78"


class Inert:
    """Stands for each object that a pickle makes, under the name of its class."""

    parts: list[Any]  # its arguments, then its state and its items

    def __new__(cls, *arguments: object, **keywords: object) -> "Inert":
        made = super().__new__(cls)
        made.parts = [arguments, keywords]
        return made

    def __setstate__(self, state: object) -> None:
        self.parts.append(state)

    def __setitem__(self, key: object, value: object) -> None:
        self.parts.append({key: value})

    append = extend = add = __setstate__


def load_inert(path: Path) -> object:
    content = path.read_bytes()
    if content.startswith((_GZIP, _ZLIB)):
        content = (gzip if content.startswith(_GZIP) else zlib).decompress(content)
    file = io.BytesIO(content)
    loaded = _Unpickler(file).load()
    if file.read(1):
        raise ValueError("more follows the pickle")
    return loaded


def float_arrays(whole: object) -> Iterator[NDArray[Any]]:
    """NumPy's, each flat. Every way to pickle one keeps its type beside its bytes."""
    seen, pending = set(), [whole]
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        pending += _parts_of(value)
        if isinstance(value, Inert):
            near = [*value.parts, *(inner for part in value.parts for inner in _parts_of(part))]
            codes = [part.parts[0][0] for part in near if type(part).__name__ == "dtype"]
            contents = [part for part in near if isinstance(part, bytes | bytearray)]
            if contents and codes in (["f2"], ["f4"], ["f8"]):
                yield np.frombuffer(contents[-1], codes[0])


def _parts_of(value: object) -> list[Any]:
    if isinstance(value, Inert):
        return value.parts
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


class _Unpickler(pickle._Unpickler):
    """The one in Python, since joblib writes each array's bytes between two of the pickle's operations."""

    dispatch = pickle._Unpickler.dispatch.copy()
    stack: list[Any]

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._file = file

    def find_class(self, module: str, name: str) -> type:
        return type(name, (Inert,), {})

    def _build(self) -> None:
        state = self.stack[-1]
        self.load_build()  # type: ignore[attr-defined]
        if type(self.stack[-1]).__name__ == "NumpyArrayWrapper":
            self.stack[-1].append(self._array_of(state))

    dispatch[pickle.BUILD[0]] = _build  # type: ignore[assignment]

    def _array_of(self, wrapper: dict[str, Any]) -> object:
        code = wrapper["dtype"].parts[0][0]
        if code.startswith("O"):
            return _Unpickler(self._file).load()
        if wrapper.get("numpy_array_alignment_bytes"):
            self._file.read(self._file.read(1)[0])
        return self._file.read(math.prod(wrapper["shape"]) * np.dtype(code).itemsize)
