"""The values that are fed to a model."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfwatch.errors import InputError
from perfwatch.readers import polygraphy
from perfwatch.readers.shapes import format_dims
from perfwatch.runners.build.shapes import DeclaredInput, input_dims
from perfwatch.runners.build.source import check_file
from perfwatch.runners.protocol import Dims, Job, Shapes

# NumPy lacks the narrower floats, so their arrays hold bit patterns.
_STORAGE = {"float": "float32", "double": "float64", "bfloat16": "uint16", "float8e4m3fn": "uint8"}
_NATIVE = {"float16", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"}
_FP8_ONE = 0x38
_TOKEN_TYPES = re.compile("token_?type|segment_?id", re.IGNORECASE)

_Given = dict[str, tuple[NDArray[Any], Path]]  # by input name


def data_files(job: Job) -> list[Path]:
    return [path for files in _file_sets(job) for path in files.values()]


def given_names(job: Job, names: list[str]) -> set[str]:
    return set(_read_sets(job, names)[0])


def check_data(job: Job, inputs: Mapping[str, DeclaredInput], measured: Sequence[Shapes]) -> None:
    """Refuse `input_data` that will not serve, before a build is spent on it."""
    sets = _read_sets(job, list(inputs))
    for shapes in measured:
        dims = input_dims(shapes, inputs)
        for name, (array, path) in _nearest(sets, dims).items():
            _check_fit(array, path, name, dims[name], inputs[name].dims)


def make_inputs(job: Job, inputs: Mapping[str, DeclaredInput], shapes: Shapes) -> dict[str, NDArray[Any]]:
    """The user's arrays where there are some, else the same seeded values on every run."""
    given = _nearest(_read_sets(job, list(inputs)), input_dims(shapes, inputs))
    arrays = {}
    for name, dims in input_dims(shapes, inputs).items():
        dtype = inputs[name].dtype
        if dtype not in _NATIVE and dtype not in _STORAGE:
            raise InputError(
                f"input {name!r} has type {dtype}, which cannot be fed. Cast it inside the model."
            )
        if name in shapes and inputs[name].holds_shape(shapes[name]):
            arrays[name] = np.array(shapes[name], dtype).reshape(dims)
        elif name in given:
            # An engine built for one length shows it as fixed, though its model does not.
            _check_fit(*given[name], name, dims, inputs[name].dims if job.prebuilt_engine else None)
            arrays[name] = _convert(_resized(given[name][0], dims), dtype, name)
        elif dtype in ("int32", "int64") and _TOKEN_TYPES.search(name):
            arrays[name] = np.zeros(dims, dtype)  # RoBERTa and its kin have no type 1
        else:
            arrays[name] = _seeded(dtype, dims)
    return arrays


def from_bytes(raw: NDArray[Any], dtype: str) -> NDArray[Any]:
    """The numbers in an output's bytes."""
    if dtype not in _NATIVE and dtype not in _STORAGE:
        raise InputError(f"an output has the type {dtype}. Cast it inside the model")
    stored = raw.view(_STORAGE.get(dtype, dtype))
    if dtype == "bfloat16":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    if dtype == "float8e4m3fn":  # a sign, four bits of exponent and three of fraction; all ones is NaN
        exponent, fraction = np.divmod(np.arange(127), 8)
        sizes = np.append(np.ldexp(fraction + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10), np.nan)
        return np.take(np.concatenate((sizes, -sizes)).astype(np.float32), stored)
    return stored


def _seeded(dtype: str, dims: tuple[int, ...]) -> NDArray[Any]:
    random = np.random.default_rng(0)
    if dtype == "float8e4m3fn":
        return np.array(random.integers(0, _FP8_ONE, dims), np.uint8)
    if dtype in ("float", "float16", "double", "bfloat16"):
        return _convert(np.array(random.random(dims, np.float32) * 2 - 1), dtype, "")
    if dtype in ("int8", "uint8"):
        return np.array(random.integers(0, 128, dims), dtype)
    # Ones are valid as token ids, indices, lengths and divisors, and as a mask they hide nothing.
    return np.ones(dims, dtype)


def _convert(array: NDArray[Any], dtype: str, name: str) -> NDArray[Any]:
    if dtype == "bfloat16" and array.dtype.kind == "f":
        return np.array(np.array(array, np.float32).view(np.uint32) >> 16, np.uint16, order="C")
    target = np.dtype(_STORAGE.get(dtype, dtype))
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and target.kind != "f"):
        raise InputError(f"`input_data` for {name!r} is {array.dtype}, but the input is {dtype}. Convert it.")
    return np.array(array, target, order="C")


def _check_fit(array: NDArray[Any], path: Path, name: str, dims: Dims, declared: Dims | None) -> None:
    """Two axes that differ in different ways are more likely swapped than too short."""
    if array.shape == dims:
        return
    if array.ndim == len(dims) and array.size:
        axes = [axis for axis in range(1, len(dims)) if array.shape[axis] != dims[axis]]
        is_one_length = len({(array.shape[axis], dims[axis]) for axis in axes}) < 2
        if is_one_length and all(declared is None or declared[axis] == -1 for axis in axes):
            return
    raise InputError(
        f"{path}: holds {format_dims(array.shape)}, but input {name!r} is measured at {format_dims(dims)}. "
        "Only the first dimension and one dynamic length may differ. Save it in that shape, "
        "or list a file for each shape in `input_data`."
    )


def _resized(array: NDArray[Any], dims: Dims) -> NDArray[Any]:
    """Cut or repeat each axis. Tokens and their mask stay in step."""
    for axis, size in enumerate(dims):
        if array.shape[axis] != size:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array


def _nearest(sets: Sequence[_Given], dims: Shapes) -> _Given:
    """The set whose lengths are nearest to those measured, and then its batch."""

    def distance(given: _Given) -> tuple[int, int]:
        gaps = [
            [abs(own - size) for own, size in zip(array.shape, dims[name], strict=False)]
            for name, (array, _) in given.items()
        ]
        return sum(sum(gap[1:]) for gap in gaps), sum(sum(gap[:1]) for gap in gaps)

    return min(sets, key=distance)


def _file_sets(job: Job) -> list[dict[str | None, Path]]:
    """Each set's files by input name; under None, one file for all inputs."""
    written: Any = job.model.input_data
    return [
        {
            owner: check_file(job.path(file))
            for owner, file in ({None: one} if isinstance(one, str) else one).items()
        }
        for one in (written if isinstance(written, list) else [written])
    ]


def _read_sets(job: Job, names: list[str]) -> list[_Given]:
    sets = [_read_set(files, names) for files in _file_sets(job)] or [{}]
    if any(given.keys() != sets[0].keys() for given in sets):
        raise InputError("an input has data in only some entries of `input_data`. Give it in each.")
    if len({tuple(given[name][0].shape for name in sets[0]) for given in sets}) < len(sets):
        raise InputError(
            "two entries of `input_data` hold the same shapes, so only one would ever be used. "
            "Save each in the shape that it is for."
        )
    return sets


def _read_set(files: Mapping[str | None, Path], names: list[str]) -> _Given:
    given = {}
    for owner, path in files.items():
        loaded = _load(path)
        if not isinstance(loaded, dict):
            if owner is None and len(names) != 1:
                raise InputError(
                    f"{path}: one array for {len(names)} inputs. Use an .npz keyed by input name."
                )
            loaded = {owner or names[0]: loaded}
        for name, array in loaded.items():
            if name not in names:
                raise InputError(f"{path}: the model has no input {name!r}. Its inputs: {', '.join(names)}.")
            given[name] = (array, path)
    return given


def _load(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    if path.name.lower().endswith((".json", ".json.gz")):
        return polygraphy.read_inputs(path)
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            arrays = dict(loaded)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError("it is a zip file of something else")
        return arrays
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: not an .npy or .npz file of numbers. Write it with numpy.save.") from error
