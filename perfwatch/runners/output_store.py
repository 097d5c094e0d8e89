"""Whole outputs, in the runner's cache and nowhere else. The cache's trimming bounds them too."""

import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Struct

if TYPE_CHECKING:
    from perfwatch.engine.tensors.inferred import Inferred

T = TypeVar("T")
_KEY = re.compile("[0-9a-f]{32}")


class _PackedArray(Struct, array_like=True, gc=False):
    dtype: str
    shape: tuple[int, ...]
    content: memoryview


class Packed(Struct):
    """An `Inferred`, in the form in which it is written."""

    batches: list[dict[str, _PackedArray]]
    batch_size: int
    unread: tuple[str, ...]
    is_typed: bool

    @classmethod
    def of(cls, inferred: "Inferred") -> "Packed":
        batches = [
            {
                name: _PackedArray(tensor.dtype.str, tensor.shape, tensor.ravel().view("u1").data)
                for name, tensor in batch.items()
            }
            for batch in inferred.batches
        ]
        return cls(batches, inferred.batch_size, inferred.unread, inferred.is_typed)

    def unpacked(self) -> "Inferred":
        import numpy as np

        from perfwatch.engine.tensors.inferred import Inferred

        batches = [
            {
                name: np.frombuffer(array.content, array.dtype).reshape(array.shape)
                for name, array in batch.items()
            }
            for batch in self.batches
        ]
        return Inferred(batches, self.batch_size, self.unread, self.is_typed)


class OutputStore:
    def __init__(self, cache_dir: Path) -> None:
        self._folder = cache_dir / "outputs"

    def find(self, key: str | None, kind: type[T]) -> T | None:
        """None also where the entry is damaged."""
        if key and _KEY.fullmatch(key):  # it may come from a pulled run
            with suppress(OSError, msgspec.DecodeError):
                os.utime(self._folder / key)
                return msgspec.msgpack.decode((self._folder / key).read_bytes(), type=kind)
        return None

    def has(self, key: str | None) -> bool:
        return bool(key and _KEY.fullmatch(key) and (self._folder / key).is_file())

    def keep(self, key: str, value: Struct | Mapping[str, object]) -> None:
        """Whole or not at all, and readable by this user alone."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            draft = Path(scratch, key)
            draft.touch(0o600)
            draft.write_bytes(msgspec.msgpack.encode(value))
            draft.replace(self._folder / key)
