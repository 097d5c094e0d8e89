"""What a benchmarked function returns, as named arrays."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping, Set
from enum import Enum
from numbers import Real
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, NamedTuple

_DEEPEST = 8
_FIELD = re.compile(r"[^\W\d]\w*|\d{1,4}")
# These say which code ran and how long it took, not what it computed.
_STAMP = re.compile(r"(version|revision|commit)$|^(took|elapsed|latency)(_|$)", re.IGNORECASE)


class KnownKeys(NamedTuple):
    """What tells a dict's fields from keys that are data."""

    written: Collection[str] = ()  # as keys, in the program's code
    data_words: Collection[str] = ()  # in the files that it reads, and in their names

    def name_of(self, key: object) -> str:
        """Names are stored and published, and a file's name or an address may be private."""
        text = str(key)
        if text in self.written or (_FIELD.fullmatch(text) and text not in self.data_words):
            return text
        return f"key-{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"


def save_outputs(returned: object, folder: Path, keys: KnownKeys) -> dict[str, str | None]:
    """A file for each output, by the output's name. None where it holds neither numbers nor text."""
    outputs = enumerate(_named(returned, "", (), keys))
    return {name: _save(value, folder / str(number)) for number, (name, value) in outputs}


def _save(value: Any, path: Path) -> str | None:
    if _is_array(value):
        import numpy as np  # whoever has arrays has NumPy

        array = _on_host(value, np)
        if array.dtype.kind == "O":
            return _save(array.tolist(), path) if array.ndim else None
        if array.dtype.kind not in "biufU":
            return None
        np.save(path := path.with_suffix(".npy"), array)
    elif _is_table(value):
        (path := path.with_suffix(".json")).write_text(json.dumps(value, default=lambda own: own.item()))
    else:
        return None
    return path.name


def _named(value: Any, name: str, holders: tuple[int, ...], keys: KnownKeys) -> Iterator[tuple[str, Any]]:
    if value is None or id(value) in holders:
        return
    holders, plain = (*holders, id(value)), _as_columns(_as_plain(value, keys), keys)
    has_parts = len(holders) <= _DEEPEST and not _is_table(plain)
    if has_parts and isinstance(plain, Mapping):
        for key, item in plain.items():
            if not _STAMP.search(str(key)):
                field = keys.name_of(key)
                yield from _named(item, f"{name}.{field}" if name else field, holders, keys)
    elif has_parts and isinstance(plain, list | tuple):
        for index, item in enumerate(plain):
            yield from _named(item, f"{name or 'output'}.{index}", holders, keys)
    else:
        yield name or "output", plain


def _is_array(value: object) -> bool:
    return any(hasattr(type(value), way) for way in ("__array__", "__array_interface__", "__dlpack__"))


def _as_plain(value: Any, keys: KnownKeys) -> Any:
    """An object is its public fields."""
    if _is_by_label(value, keys):
        ranked = sorted(value, key=lambda label: (-float(value[label]), str(label)))
        return {"labels": list(map(str, ranked)), "scores": [float(value[label]) for label in ranked]}
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if hasattr(type(value), "columns") and hasattr(value, "to_dict"):  # a data frame
        return {column: value[column] for column in value.columns}
    if hasattr(type(value), "_asdict"):
        return value._asdict()
    if isinstance(value, Mapping | list | tuple | str | Real) or _is_array(value) or _is_machinery(value):
        return value
    slots = (slot for kind in type(value).__mro__ for slot in getattr(kind, "__slots__", ()))
    names = (*getattr(value, "__dict__", ()), *slots)
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")} or value


def _is_by_label(value: Any, keys: KnownKeys) -> bool:
    """As {"zebra": 0.9} is. Keys that the code does not write as keys are part of the answer, and private."""
    return (
        isinstance(value, Mapping)
        and bool(value)
        and all(isinstance(item, Real) or getattr(item, "ndim", None) == 0 for item in value.values())
        and not any(key in keys.written for key in value)
    )


def _is_machinery(value: object) -> bool:
    """A result may keep the model that made it."""
    return isinstance(value, ModuleType | type) or hasattr(type(value), "forward")


def _as_columns(value: Any, keys: KnownKeys) -> Any:
    """A list of records, such as detections, is an output for each field, however long it is."""
    if not isinstance(value, list | tuple) or _is_table(value):
        return value
    records = [_as_plain(item, keys) for item in value]
    if _is_table(records):
        return records
    if records and all(
        isinstance(record, Mapping) and record.keys() == records[0].keys() for record in records
    ):
        return {key: [record[key] for record in records] for key in records[0]}
    return value


def _is_table(value: object) -> bool:
    return _shape(value, Real) is not None or _shape(value, str) is not None


def _shape(value: object, kind: type) -> tuple[int, ...] | None:
    """Of one value of that kind, or of lists of them that are as even as an array."""
    if isinstance(value, kind):
        return ()
    if not isinstance(value, list | tuple):
        return None
    shapes = {_shape(item, kind) for item in value} or {()}
    inner = shapes.pop()
    return None if shapes or inner is None else (len(value), *inner)


def _on_host(tensor: Any, np: Any) -> Any:
    if hasattr(tensor, "detach"):  # PyTorch
        tensor = tensor.detach().cpu()
        is_foreign_type = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no BF16
        return (tensor.float() if is_foreign_type else tensor).numpy()
    if hasattr(tensor, "__cuda_array_interface__") and hasattr(tensor, "get"):  # CuPy
        return tensor.get()
    if hasattr(tensor, "__array__") or hasattr(tensor, "__array_interface__"):
        return np.asarray(tensor)
    return np.from_dlpack(tensor, device="cpu")
