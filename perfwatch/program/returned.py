"""What a benchmarked function returns, as named arrays."""

import json
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any


def save_outputs(returned: object, folder: Path) -> dict[str, str]:
    """A file for each output, by the output's name: `.npy` for an array, else `.json`."""
    files = {}
    for number, (name, value) in enumerate(_named(returned, "")):
        if hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
            import numpy as np  # whoever has arrays has NumPy

            array = _on_host(value, np)
            if array.dtype.kind not in "biufU":
                continue
            path = folder / f"{number}.npy"
            np.save(path, array)
        else:
            path = folder / f"{number}.json"
            path.write_text(json.dumps(value, default=lambda number: number.item()))
        files[name] = path.name
    return files


def _named(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Whatever holds neither numbers nor text is left out."""
    value = _as_columns(_as_fields(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _named(item, f"{name}.{key}" if name else str(key))
    elif hasattr(value, "__array__") or hasattr(value, "__dlpack__") or _is_table(value):
        yield name or "output", value
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _named(item, f"{name or 'output'}.{index}")


def _as_fields(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return value._asdict()
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, Mapping):
        return {field: getattr(value, field) for field in value.__dataclass_fields__}
    return value


def _as_columns(value: Any) -> Any:
    """A list of records, such as detections, is an output for each field, however long it is."""
    records = list(map(_as_fields, value)) if isinstance(value, list | tuple) else []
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
    return np.asarray(tensor) if hasattr(tensor, "__array__") else np.from_dlpack(tensor, device="cpu")
