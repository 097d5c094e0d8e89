"""Which models to measure, and how: the settings, with what the caller overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.backends import BackendName
from perfwatch.errors import InputError
from perfwatch.readers.shapes import format_dims
from perfwatch.readers.wrappers import triton
from perfwatch.readers.wrappers.unwrap import is_engine_path, repository_models
from perfwatch.runners.build.cache import cache_folder
from perfwatch.runners.protocol import Job
from perfwatch.settings.model import Arrivals, ModelSettings
from perfwatch.settings.project import is_within
from perfwatch.usecases.workspace import Workspace


class Request(NamedTuple):
    """With nothing set: each model in the settings, as they describe it."""

    onnx: Path | None = None  # or an engine, as any tool keeps it
    model: str | None = None
    backend: BackendName | None = None
    shapes: Mapping[str, tuple[int, ...]] | None = None
    gpu: str | None = None
    rate: tuple[float | None, Arrivals] | None = None

    def names(self, part: Job) -> bool:
        """Whether it asks for this engine, workload or test of a model."""
        return self.model is None or is_within(part.name, self.model)

    def applied_to(self, model: ModelSettings, settings_dir: Path) -> ModelSettings:
        if self.rate:
            workloads = {
                name: replace(own, rate_hz=None, arrivals=None) for name, own in model.workloads.items()
            }
            model = replace(model, rate_hz=self.rate[0], arrivals=self.rate[1], workloads=workloads)
        if model.is_program and not self.onnx:
            return model  # it picks its own backend and shapes
        if self.onnx:
            written = os.path.relpath(_located(self.onnx), settings_dir)
            if not _names(model, self.onnx, settings_dir):
                is_engine = is_engine_path(self.onnx)
                onnx, engine = (None, written) if is_engine else (written, None)
                model = replace(model, onnx=onnx, engine=engine, prepare=None)
        if self.shapes:
            model = replace(model, shapes={name: format_dims(dims) for name, dims in self.shapes.items()})
        return replace(model, backend=self.backend or model.backend)


def split_request(workspace: Workspace, request: Request) -> list[Request]:
    """A Triton repository is a model a folder, each with the name and the settings that it has alone."""
    if not request.onnx or request.model or _known_as(workspace, request.onnx):
        return [request]
    return [request._replace(onnx=folder) for folder in repository_models(request.onnx)] or [request]


def choose_jobs(workspace: Workspace, request: Request) -> list[Job]:
    settings, folder = workspace.settings, workspace.settings_dir
    return [
        Job(
            name=name,
            model=request.applied_to(settings.models.get(name, ModelSettings()), folder),
            machine=settings.runner,
            folder=folder,
            cache_dir=cache_folder(settings.runner, folder),
        )
        for name in _chosen_names(workspace, request)
    ]


def _chosen_names(workspace: Workspace, request: Request) -> list[str]:
    models, source = workspace.settings.models, workspace.settings_path
    if request.model is not None and not request.model.strip():
        raise InputError("The model's name is empty. Give it one with --model NAME.")
    if request.model:
        name = request.model if request.onnx else workspace.settings.table_of(request.model)
        if not request.onnx and name not in models:
            known = f"It has: {', '.join(models)}." if models else "It has none."
            raise InputError(
                f"{source} has no model {request.model!r}. {known} Add it, or name its ONNX file."
            )
        return [name]
    if request.onnx:
        path = _model_path(Path(os.path.abspath(request.onnx)))
        return _known_as(workspace, path) or [path.name if path.is_dir() else path.stem]
    # A table with no file and no command only holds rules, for runs that are ingested.
    if names := [name for name, model in models.items() if model.is_measured]:
        return names
    raise InputError(
        f"There is nothing to measure: {source} names no model's file and no `command`. "
        "Name one, as in `perfwatch run model.onnx`, or write settings with `perfwatch init`."
    )


def _model_path(path: Path) -> Path:
    return path.parent if path.name == triton.CONFIG else path


def _known_as(workspace: Workspace, path: Path) -> list[str]:
    models = workspace.settings.models
    return [name for name, model in models.items() if _names(model, path, workspace.settings_dir)]


def _names(model: ModelSettings, file: Path, settings_dir: Path) -> bool:
    written = filter(None, (model.onnx, model.engine))
    named = (_model_path(settings_dir / Path(item).expanduser()).resolve() for item in written)
    return _model_path(file).resolve() in named


def _located(file: Path) -> Path:
    """A link to the file is kept, since external data is looked for beside the link."""
    return file.parent.resolve() / file.name
