"""Find a repository's models and engines, each once."""

import os
from pathlib import Path
from typing import NamedTuple

from perfwatch.errors import InputError
from perfwatch.readers.wrappers import deepstream, ort, triton, ultralytics
from perfwatch.readers.wrappers.deployed import ENGINE_SUFFIXES

# Installed packages are passed over: onnx alone comes with a thousand models.
_NOT_OURS = frozenset({"node_modules", "site-packages", "dist-packages"})


class ModelFiles(NamedTuple):
    """As the settings of these names."""

    engine: Path | None = None
    onnx: Path | None = None

    @property
    def path(self) -> Path:
        path = self.engine or self.onnx
        assert path
        return path


def find_models(root: Path) -> list[ModelFiles]:
    wrappers, files = _walk(root)
    wrapped: set[Path] = set()
    for file in files:
        if (named := _files_named_by(file)) is not None:
            wrappers.append(file)
            wrapped.update(part.resolve() for part in (file, *named))
    files = [file for file in files if file.resolve() not in wrapped]
    wrappers += {file.parent for file in files if ort.is_cached_engine(file)}
    models = {file.with_suffix(""): ModelFiles(onnx=file) for file in files if file.suffix.lower() == ".onnx"}
    engines = []
    for file in files:
        if file.suffix in ENGINE_SUFFIXES and not ort.is_cached_engine(file):
            # CI can build an engine from the model beside it, but not as Ultralytics does.
            source = models.get(file.with_suffix("")) or models.get(file.with_suffix("").with_suffix(""))
            if source is None or ultralytics.has_header(file):
                engines.append(ModelFiles(file, source and source.onnx))
    exported = {engine.onnx for engine in engines}
    found = [
        ModelFiles(onnx=file) for file in files if file.suffix.lower() == ".onnx" and file not in exported
    ]
    return sorted([*found, *engines, *map(ModelFiles, wrappers)], key=lambda model: model.path)


def _walk(root: Path) -> tuple[list[Path], list[Path]]:
    """Triton's TensorRT models, and the files outside them that may be of interest."""
    served, found = [], []
    suffixes = (".onnx", *ENGINE_SUFFIXES, *deepstream.SUFFIXES)
    for folder, folders, files in os.walk(root):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and name not in _NOT_OURS and name.isprintable()
        ]
        may_be_served = triton.CONFIG in files or any(map(str.isdigit, folders))
        if may_be_served and triton.is_model(Path(folder)) and triton.is_for_tensorrt(Path(folder)):
            served.append(Path(folder))
            folders.clear()
            continue
        names = (name for name in files if name.lower().endswith(suffixes) and name.isprintable())
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return served, [path for path in found if path.is_file() or path.suffix.lower() == ".onnx"]


def _files_named_by(file: Path) -> list[Path] | None:
    """None unless it is a DeepStream config or an EPContext model."""
    if file.suffix.lower() in deepstream.SUFFIXES:
        return deepstream.named_files(file) or None
    try:
        nodes = ort.context_nodes(file)[0] if file.suffix.lower() == ".onnx" else []
        return [ort.read_context(file, node, 0).plan or file for node in nodes] or None
    except InputError:  # it is then listed as a model, and `run` names its fault
        return None
