"""What a benchmarked function returns, as named arrays."""

import io
import json
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path, PurePath
from types import ModuleType, SimpleNamespace
from typing import Any

from perfwatch.program.hashed_key import hash_key

_DEEPEST = 8
_LONGEST_RECORD = 8
_WIDEST_RANKING = 4  # a wider row may be a detection
# These say which code ran and how long it took, not what it computed.
_STAMP = re.compile(
    r"(?i:(^|[\W_])(version|revision|commit|sha|(git|commit|build)_(hash|id))$|^(took|elapsed|latency|timings?)(_|$)"
    r"|^fps$|^(duration|time)_(m?s|sec)$"
    r"|^(processing|inference|response|execution)_?(time|duration|ms))|[a-z]Version$"
)
_NAMES_SOFTWARE = re.compile(
    "model(_?(name|id))?|service|server|app|build|release|generator|engine|sdk", re.IGNORECASE
)
_VERSIONED = re.compile(r"\d\.\d|(?<![a-zA-Z])v\d")
# Libraries return these, so the program's own code need not write them.
_USUAL_KEY = re.compile(
    r"((pred|start|end|last|generated)_)?(logit|score|label|class|box|mask|keypoint|embedding|hidden_state"
    r"|prob|probabilitie|prediction|output|text|token|answer|segment|depth|[xy]m(in|ax)|start|end)(e?s)?"
)


class _Field(str):
    """An attribute's name, which is code. A dict's key may be data."""


def _name_of(key: object, written: Collection[str]) -> str:
    """Names are stored and published, and a key may be a person's name or a word of a private text."""
    text = str(key)
    if isinstance(key, _Field) or text in written or _USUAL_KEY.fullmatch(text):
        return text
    return hash_key(text)


def save_outputs(returned: object, folder: Path, written: Collection[str]) -> dict[str, str | None]:
    """A file for each output, by the output's name. None where it holds neither numbers nor text.

    `written` are the keys that the program's own code writes.
    """
    outputs = enumerate(_named(returned, "", (), written))
    return {name: _save(value, folder / str(number)) for number, (name, value) in outputs}


def _save(value: Any, path: Path) -> str | None:
    if _is_array(value):
        import numpy as np  # whoever has arrays has NumPy

        array = _on_host(value, np)
        if array.dtype.kind == "O":
            return _save(_as_columns(array.tolist(), ()), path) if array.ndim else None
        if array.dtype.kind == "c":
            array = np.stack((array.real, array.imag), axis=-1)
        if array.dtype.kind == "M":
            array = array.astype(str)
        if array.dtype.kind not in "biufU":
            return None
        np.save(path := path.with_suffix(".npy"), array)
    elif _is_table(value):
        (path := path.with_suffix(".json")).write_text(json.dumps(value, default=lambda own: own.item()))
    else:
        return None
    return path.name


def _named(
    value: Any, name: str, holders: tuple[int, ...], written: Collection[str]
) -> Iterator[tuple[str, Any]]:
    if (value is None and not name) or id(value) in holders:
        return
    if value is None or (isinstance(value, list) and all(item is None for item in value)):
        value = []  # as with "error": None, which is an answer too
    holders, plain = (*holders, id(value)), _as_columns(_as_plain(value, written), written)
    has_parts = len(holders) <= _DEEPEST and (_is_record(plain) or not _is_table(plain))
    if has_parts and isinstance(plain, Mapping):
        for key, item in plain.items():
            if not _is_stamp(str(key), item):
                field = _name_of(key, written)
                yield from _named(item, f"{name}.{field}" if name else field, holders, written)
    elif has_parts and isinstance(plain, list | tuple):
        for index, item in enumerate(plain):
            yield from _named(item, f"{name or 'output'}.{index}", holders, written)
    else:
        yield name or "output", plain


def _is_stamp(key: str, value: object) -> bool:
    """Without a version, `model` may be that of a car."""
    if isinstance(value, str) and _NAMES_SOFTWARE.fullmatch(key):
        return bool(_VERSIONED.search(value))
    return bool(_STAMP.search(key))


def _is_array(value: object) -> bool:
    return any(hasattr(type(value), way) for way in ("__array__", "__array_interface__", "__dlpack__"))


def _as_plain(value: Any, written: Collection[str]) -> Any:
    """An object is its public fields."""
    with suppress(ValueError, RecursionError):  # as a web handler returns
        if _may_be_json(value):
            value = _parsed(value)
        elif isinstance(value, list | tuple) and value and _may_be_json(value[0]):
            value = [_parsed(item) if _may_be_json(item) else item for item in value]
    if isinstance(value, bytes):
        value = _decoded(value)
    if _is_by_label(value, written):
        ranked = sorted(value, key=lambda label: (-float(value[label]), str(label)))
        return {"labels": list(map(str, ranked)), "scores": [float(value[label]) for label in ranked]}
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, PurePath | date):
        return str(value)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, deque | range | ValuesView):
        return list(value)
    if _is_array(value) and (fields := getattr(getattr(value, "dtype", None), "names", None)):
        return {_Field(field): value[field] for field in fields}
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if hasattr(type(value), "columns") and hasattr(value, "to_dict"):  # a data frame
        return _row_labels(value) | {column: value[column].to_numpy() for column in value.columns}
    if labels := _row_labels(value):  # a series
        return labels | {_Field("values"): value.to_numpy()}
    if hasattr(type(value), "_asdict"):
        return {_Field(name): item for name, item in value._asdict().items()}
    if isinstance(value, Mapping | list | tuple | str | Real) or _is_array(value) or _is_machinery(value):
        return value
    slots = (slot for kind in type(value).__mro__ for slot in getattr(kind, "__slots__", ()))
    names = (*getattr(value, "__dict__", ()), *slots, *_own_properties(type(value)))
    as_key = str if isinstance(value, SimpleNamespace) else _Field
    return {as_key(name): _attribute(value, name) for name in names if not name.startswith("_")} or value


def _may_be_json(value: object) -> bool:
    return isinstance(value, str | bytes) and (value[:1] in ("{", "[", b"{", b"[") or _is_event(value))


def _is_event(text: str | bytes) -> bool:
    """As a server streams them."""
    return text[:7] in ("data: {", b"data: {")


def _parsed(text: str | bytes) -> Any:
    return json.loads(text[len("data: ") :] if _is_event(text) else text)


def _row_labels(table: Any) -> dict[Any, Any]:
    """Those of pandas, unless they only number the rows. In a series, numbers out of order are classes."""
    if not hasattr(type(table), "reset_index") or type(index := table.index).__name__ == "RangeIndex":
        return {}
    if index.dtype.kind in "iu" and table.ndim > 1 and index.name is None:
        return {}
    return {_Field("index"): [str(label) for label in index]}


def _decoded(content: bytes) -> Any:
    """An encoded picture, by the library that the program has anyway. Else as it is."""
    with suppress(Exception):  # most bytes are none
        if pillow := sys.modules.get("PIL.Image"):
            return pillow.open(io.BytesIO(content)).copy()
        pixels = sys.modules["cv2"].imdecode(sys.modules["numpy"].frombuffer(content, "uint8"), -1)
        return content if pixels is None else pixels
    return content


def _own_properties(kind: type) -> list[str]:
    """A library's are mostly other views of the same values, and may be without end."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    if not file or "-packages" in file or file.startswith(sysconfig.get_path("stdlib")):
        return []
    return [name for name, member in vars(kind).items() if isinstance(member, property | cached_property)]


def _attribute(value: object, name: str) -> object:
    try:
        return getattr(value, name)
    except Exception:  # a property may hold for only some results
        return None


def _is_by_label(value: Any, written: Collection[str]) -> bool:
    """As {"zebra": 0.9} is. Keys that the code does not write as keys are part of the answer, and private."""
    return (
        isinstance(value, Mapping)
        and bool(value)
        and all(isinstance(item, Real) or getattr(item, "ndim", None) == 0 for item in value.values())
        and not any(key in written for key in value)
    )


def _is_machinery(value: object) -> bool:
    """A result may keep the model that made it."""
    return isinstance(value, ModuleType | type) or hasattr(type(value), "forward")


def _as_columns(value: Any, written: Collection[str]) -> Any:
    """A list of records, such as detections, is an output for each field, however long it is."""
    if not isinstance(value, list | tuple) or _is_table(value):
        return value
    records = [_as_plain(item, written) for item in value]
    if _is_table(records):
        return records
    if _is_ranking(value) or (isinstance(value, list) and all(map(_has_only_scalars, records))):
        records = [{_Field(f"column{at}"): item for at, item in enumerate(record)} for record in records]
    if records and all(
        isinstance(record, Mapping) and record.keys() == records[0].keys() for record in records
    ):
        return {key: [record[key] for record in records] for key in records[0]}
    return value


def _is_ranking(value: object) -> bool:
    """Such as [(45, 0.9), (892, 0.1)]. In one table of floats, the next id would be nearly right."""
    if not (
        isinstance(value, list | tuple) and value and all(isinstance(row, list | tuple) for row in value)
    ):
        return False
    if not all(
        1 < len(row) <= _WIDEST_RANKING and all(isinstance(item, Real) for item in row) for row in value
    ):
        return False
    layouts = {tuple(isinstance(item, Integral) for item in row) for row in value}
    return len(layouts) == 1 and sum(layouts.pop()) == 1


def _has_only_scalars(value: object) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, str | Real) for item in value)


def _is_record(value: object) -> bool:
    """Such as (label, score, seconds), whose parts have nothing in common. Four floats are a box."""
    if not (
        isinstance(value, tuple) and _shape(value, Real) == (len(value),) and len(value) <= _LONGEST_RECORD
    ):
        return False
    return len(value) == 2 or len({isinstance(item, Integral) for item in value}) > 1


def _is_table(value: object) -> bool:
    return _shape(value, Real) is not None or _shape(value, str) is not None


def _shape(value: object, kind: type) -> tuple[int, ...] | None:
    """Of one value of that kind, or of lists of them that are as even as an array."""
    if isinstance(value, kind):
        return ()
    if not isinstance(value, list | tuple) or _is_ranking(value):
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
