"""The outputs that a model should give: those of another ONNX file, or arrays that the team saved."""

from pathlib import Path

import numpy as np

from perfwatch.engine.outputs import counterparts, listed, shape_text
from perfwatch.engine.tensors.inferred import Array, Inferred
from perfwatch.errors import InputError
from perfwatch.runners.build.source import check_file, hash_files, read_source
from perfwatch.runners.input_data import Samples, load_arrays
from perfwatch.runners.output_store import OutputStore, Packed
from perfwatch.runners.protocol import Job, Reporter
from perfwatch.runs.run import digest

_SAVED = (".npz", ".npy")


def reference_files(job: Job) -> list[Path]:
    """One, or an `.npz` for each entry of `input_data`. Raises InputError where they cannot serve."""
    model = job.model
    written = model.onnx if model.reference is True else model.reference
    if model.reference is True and not written:
        raise InputError(
            "`reference = true` needs the model's `onnx`. Set that, or name the reference's file."
        )
    paths = [
        check_file(job.path(file)) for file in ([written] if isinstance(written, str) else written or [])
    ]
    entries = len(model.input_data) if isinstance(model.input_data, list) else int(bool(model.input_data))
    is_saved = bool(paths) and all(map(_is_saved, paths))
    if (is_saved and len(paths) != entries) or (len(paths) > 1 and not is_saved):
        raise InputError(
            "saved outputs are those of `input_data`. Name one ONNX file in `reference`, "
            "or an .npz for each entry of `input_data`."
        )
    return paths


def check_reference(job: Job) -> None:
    for path in reference_files(job):
        if _is_saved(path):
            load_arrays(path)
        else:
            read_source(path)


def _is_saved(path: Path) -> bool:
    return path.suffix.lower() in _SAVED


def _is_all_nan(inferred: Inferred, name: str) -> bool:
    return all(tensor.size and np.isnan(tensor).all() for tensor in inferred.of_output(name))


class Reference:
    def __init__(self, job: Job, samples: Samples) -> None:
        paths = reference_files(job)
        self._job, self._samples = job, samples
        self._path = paths[samples.entry if _is_saved(paths[0]) else 0]
        if _is_saved(self._path):
            self.key = digest((hash_files([self._path]), samples.name))
        else:
            from perfwatch.runners.ort.runner import import_onnxruntime

            files = read_source(self._path).files
            self.key = digest((hash_files(files), import_onnxruntime().__version__, samples.name))

    def outputs(self, found: Inferred, reporter: Reporter) -> Inferred:
        """For each batch that `found` has."""
        expected = self._saved(found) if _is_saved(self._path) else self._run(found, reporter)
        if not (found.unread or counterparts(expected.shapes, found.shapes)):
            raise InputError(
                f"{self._path} has none of the engine's outputs. Give them the same names in both."
            )
        for old, new in counterparts(expected.shapes, found.shapes).items():
            if _is_all_nan(expected, old) and not _is_all_nan(found, new):
                raise InputError(
                    f"{self._path} gives only NaN for {old!r}. Mend it, or give it real `input_data`."
                )
        return expected

    def _run(self, found: Inferred, reporter: Reporter) -> Inferred:
        from perfwatch.runners.ort.runner import reference_outputs

        store, key = OutputStore(self._job.cache_dir), digest((self.key, len(found.batches)))
        if packed := store.find(key, Packed):
            return packed.unpacked()
        reporter.say(f"running the reference, {self._path.name}")
        batches = reference_outputs(self._path, self._samples, len(found.batches))
        store.keep(key, Packed.of(expected := Inferred(batches, found.batch_size)))
        return expected

    def _saved(self, found: Inferred) -> Inferred:
        samples, loaded = self._samples, load_arrays(self._path)
        if not samples.is_as_given:
            raise InputError(
                f"{self._path} holds the outputs of `input_data`, which must then give every input, "
                "at the measured lengths. Save it so, or name an ONNX file."
            )
        if isinstance(loaded, dict):  # one file may hold the inputs too
            arrays = {name: array for name, array in loaded.items() if name not in samples.dims}
        else:
            arrays = {self._path.stem: loaded}
        if len(arrays) == len(found.shapes) == 1:
            arrays = dict(zip(found.shapes, arrays.values(), strict=True))
        if arrays.keys().isdisjoint((*found.shapes, *found.unread)):
            raise InputError(
                f"{self._path} holds {listed(list(arrays))}, and the engine's outputs are "
                f"{listed(list(found.shapes))}. Save the arrays under those names."
            )
        batches = [
            {name: self._rows(name, array, number, batch.get(name)) for name, array in arrays.items()}
            for number, batch in enumerate(found.batches)
        ]
        return Inferred(batches, found.batch_size)

    def _rows(self, name: str, array: Array, number: int, found: Array | None) -> Array:
        """What one inference should give. Samples repeat to fill a batch, as the inputs do."""
        samples = self._samples
        if array.dtype.kind not in "biuf":
            raise InputError(f"{self._path}: {name!r} is {array.dtype}. Save numbers.")
        if found is None or samples.count == samples.batch_size:
            return array
        if array.shape[:1] != (samples.count,):
            raise InputError(
                f"{self._path}: {name!r} is {shape_text(array.shape)}, but `input_data` has "
                f"{samples.count:,} samples. Save a row for each."
            )
        rows = np.arange(samples.batch_size) + number * samples.batch_size
        return array.take(rows, axis=0, mode="wrap")
