"""The values that are fed to a model."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfwatch.engine.model_graph import Dims
from perfwatch.engine.outputs import MADE_UP, MANY_SAMPLES
from perfwatch.errors import InputError
from perfwatch.readers import polygraphy
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.shapes import format_dims
from perfwatch.runners import made_up_inputs
from perfwatch.runners.build.shapes import DeclaredInput, input_dims
from perfwatch.runners.build.source import check_file, declared_inputs, hash_files
from perfwatch.runners.protocol import Job, Shapes
from perfwatch.runs.run import digest

# NumPy lacks the narrower floats, so their arrays hold bit patterns.
_STORAGE = {"float": "float32", "double": "float64", "bfloat16": "uint16", "float8e4m3fn": "uint8"}
_NATIVE = {"float16", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"}
MOST_BATCHES = 128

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
        for name, (array, path) in sets[_nearest(sets, dims)].items():
            _check_fit(array, path, name, dims[name], inputs[name].dims)


class Samples:
    """What a model is fed, in batches of the measured shapes: the user's arrays, else made-up values."""

    def __init__(self, job: Job, inputs: Mapping[str, DeclaredInput], shapes: Shapes) -> None:
        self._job, self.inputs, self._shapes = job, inputs, shapes
        self.dims = input_dims(shapes, inputs)
        sets = _read_sets(job, list(inputs)) if inputs else [{}]
        self.entry = _nearest(sets, self.dims)  # of `input_data`
        self._given = sets[self.entry]
        for name, declared in inputs.items():
            if declared.dtype not in _NATIVE and declared.dtype not in _STORAGE:
                raise InputError(
                    f"input {name!r} has type {declared.dtype}, which cannot be fed. "
                    "Cast it inside the model."
                )
            if name in self._given:
                # An engine built for one length shows it as fixed, though its model does not.
                _check_fit(
                    *self._given[name], name, self.dims[name], declared.dims if job.prebuilt_engine else None
                )
        sizes = [(len(array), self.dims[name][0]) for name, (array, _) in self._given.items() if array.ndim]
        first = next((dims[0] for dims in self.dims.values() if dims), 1) or 1
        # Of the input that holds the most batches.
        self.count, self.batch_size = max(
            (size for size in sizes if all(size)), key=lambda size: size[0] / size[1], default=(first, first)
        )

    @cached_property
    def name(self) -> str:
        """Equal names, equal values."""
        files = [self._given[name][1] for name in sorted(self._given)]
        made_up = {
            name: (
                declared.dtype.startswith(("float", "bfloat")) or declared.dtype,
                declared.table_rows,
                declared.value_range,
            )
            for name, declared in self.inputs.items()
            if name not in self._given
        }
        values = {name: self._shapes[name] for name in self.inputs if self._is_shape(name)}
        given = hash_files(dict.fromkeys(files)), sorted(self._given)
        key = digest((made_up_inputs.VERSION, self.dims, values, made_up, given))
        return f"{MADE_UP} {key}" if self.are_made_up else key

    @property
    def are_made_up(self) -> bool:
        return bool(self.inputs) and not self._given

    @property
    def is_as_given(self) -> bool:
        """The user's arrays give every input, and no length had to be cut or repeated."""
        return all(
            self._is_shape(name) or (name in self._given and self._given[name][0].shape[1:] == dims[1:])
            for name, dims in self.dims.items()
        )

    def batches(self, most: int = MOST_BATCHES, is_padded: bool = True) -> Iterator[dict[str, NDArray[Any]]]:
        """In their own types. The samples start again to fill the last one."""
        count = MANY_SAMPLES if self.are_made_up else self.count
        for number in range(min(math.ceil(count / self.batch_size), most)):
            yield {name: self._values(name, number, is_padded) for name in self.dims}

    def _values(self, name: str, batch: int, is_padded: bool) -> NDArray[Any]:
        dims = self.dims[name]
        if self._is_shape(name):
            return np.array(self._shapes[name]).reshape(dims)
        if name in self._given:
            return _resized(self._given[name][0], dims, batch)
        return made_up_inputs.made_up(name, self.inputs[name], dims, is_padded, batch)

    def paddings(self, batches: int) -> list[NDArray[Any]]:
        """Where the user's attention mask hides tokens, for each batch. Empty without just one such mask."""
        masks = [
            name
            for name, (array, _) in self._given.items()
            if made_up_inputs.padding_in(name, array) is not None
        ]
        if len(masks) != 1:
            return []
        found = (
            made_up_inputs.padding_in(masks[0], self._values(masks[0], at, True)) for at in range(batches)
        )
        return [padding for padding in found if padding is not None]

    def timed(self) -> dict[str, NDArray[Any]]:
        """The first batch. A made-up mask hides nothing here, since some kernels would skip that work."""
        return next(self.batches(is_padded=False))

    def batches_for(
        self, inputs: Mapping[str, DeclaredInput], most: int, measured: Mapping[str, Dims] = {}
    ) -> Iterator[dict[str, NDArray[Any]]]:
        """For another model. An input that only it has is made up, at the shape that it was `measured` at."""
        names = self.own_names(inputs)
        lost = [name for name, own in names.items() if own not in self.dims and name in measured]
        names = {name: own for name, own in names.items() if name not in lost}
        for name, own in names.items():
            if own not in self.dims or not _can_have(inputs[name].dims, self.dims[own]):
                raise InputError(
                    f"it does not take the engine's inputs: {name!r} differs. "
                    "Give them the same names and shapes."
                )
        for number, batch in enumerate(self.batches(most)):
            yield {
                name: as_taken_by(inputs[name], batch[own], self.inputs[own]) for name, own in names.items()
            } | {
                name: made_up_inputs.made_up(name, inputs[name], measured[name], batch=number)
                for name in lost
            }

    def own_names(self, inputs: Mapping[str, DeclaredInput]) -> dict[str, str]:
        """For each input of another model. Those that it names otherwise are matched in order, masks last."""
        theirs, ours = (
            sorted((name for name in side if name not in other), key=made_up_inputs.is_mask)
            for side, other in ((inputs, self.dims), (self.dims, inputs))
        )
        renamed = dict(zip(theirs, ours, strict=False))
        return {name: renamed.get(name, name) for name in inputs}

    def _is_shape(self, name: str) -> bool:
        return name in self._shapes and self.inputs[name].holds_shape(self._shapes[name])


def as_taken_by(other: DeclaredInput, array: NDArray[Any], own: DeclaredInput) -> NDArray[Any]:
    """A model that takes floats, and does not scale them as pixels, wants 8-bit pictures from 0 to 1."""
    is_scaled_outside = own.dtype == "uint8" and other.dtype.startswith("float") and not other.value_range
    return array / np.float32(255) if is_scaled_outside and array.ndim > 2 else array


def _can_have(declared: Dims | None, dims: Dims) -> bool:
    if declared is None:
        return True
    return len(declared) == len(dims) and all(
        own in (-1, size) for own, size in zip(declared, dims, strict=True)
    )


def make_inputs(job: Job, inputs: Mapping[str, DeclaredInput], shapes: Shapes) -> dict[str, NDArray[Any]]:
    return in_types(Samples(job, inputs, shapes).timed(), inputs)


def in_types(
    feed: Mapping[str, NDArray[Any]], inputs: Mapping[str, DeclaredInput]
) -> dict[str, NDArray[Any]]:
    return {name: _converted(array, inputs[name].dtype, name) for name, array in feed.items()}


def with_valid_values(job: Job, inputs: Mapping[str, DeclaredInput]) -> dict[str, DeclaredInput]:
    """An engine does not tell what values its inputs may have, but the model beside it may."""
    in_model = {}
    with suppress(InputError):
        if job.model.onnx:
            in_model = declared_inputs(load_without_weights(job.path(job.model.onnx)).graph)
    return {
        name: declared._replace(table_rows=in_model[name].table_rows, value_range=in_model[name].value_range)
        if name in in_model
        else declared
        for name, declared in inputs.items()
    }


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


def _converted(array: NDArray[Any], dtype: str, name: str) -> NDArray[Any]:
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


def _resized(array: NDArray[Any], dims: Dims, batch: int) -> NDArray[Any]:
    """Cut or repeat each axis. Tokens and their mask stay in step."""
    for axis, size in enumerate(dims):
        if array.shape[axis] != size:
            array = array.take(np.arange(size) + (0 if axis else batch * size), axis, mode="wrap")
    return array


def _nearest(sets: Sequence[_Given], dims: Shapes) -> int:
    """Which set's lengths are nearest to those measured, and then its batch."""

    def distance(given: _Given) -> tuple[int, int]:
        gaps = [
            [abs(own - size) for own, size in zip(array.shape, dims[name], strict=False)]
            for name, (array, _) in given.items()
        ]
        return sum(sum(gap[1:]) for gap in gaps), sum(sum(gap[:1]) for gap in gaps)

    return min(range(len(sets)), key=lambda entry: distance(sets[entry]))


def _file_sets(job: Job) -> list[dict[str | None, Path]]:
    """Each set's files by input name; under None, one file for all inputs."""
    written: Any = job.model.input_data
    return [
        {
            owner: check_file(job.path(file))
            for owner, file in ({None: entry} if isinstance(entry, str) else entry).items()
        }
        for entry in (written if isinstance(written, list) else [written])
    ]


def _read_sets(job: Job, names: list[str]) -> list[_Given]:
    written = job.model.reference
    references = [
        job.path(file)
        for file in (written if isinstance(written, list) else [written])
        if isinstance(file, str)
    ]
    sets = [_read_set(files, names, references) for files in _file_sets(job)] or [{}]
    if any(given.keys() != sets[0].keys() for given in sets):
        raise InputError("an input has data in only some entries of `input_data`. Give it in each.")
    if len({tuple(given[name][0].shape for name in sets[0]) for given in sets}) < len(sets):
        raise InputError(
            "two entries of `input_data` hold the same shapes, so only one would ever be used. "
            "Save each in the shape that it is for."
        )
    return sets


def _read_set(files: Mapping[str | None, Path], names: list[str], references: Sequence[Path]) -> _Given:
    given = {}
    for owner, path in files.items():
        loaded = load_arrays(path)
        if isinstance(loaded, dict) and list(loaded) == ["arr_0"]:  # it was saved without a name
            loaded = loaded["arr_0"]
        if isinstance(loaded, dict) and path in references and not loaded.keys().isdisjoint(names):
            loaded = {name: loaded[name] for name in names if name in loaded}  # the rest are outputs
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


def load_arrays(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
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
        if not arrays:
            raise InputError(f"{path}: it holds no arrays. Write it with numpy.savez(FILE, name=array).")
        return arrays
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: not an .npy or .npz file of numbers: it is cut off or damaged. Write it again."
        ) from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not an .npy or .npz file of numbers. Write it with numpy.save.") from error
