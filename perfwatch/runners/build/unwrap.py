"""From a job that names a wrapper to jobs that name a plain plan or a model. The settings outrank it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from perfwatch.engine.model_graph import Dims
from perfwatch.errors import InputError
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.shapes import format_dims
from perfwatch.readers.wrappers.deployed import Deployed
from perfwatch.readers.wrappers.ort import context_nodes
from perfwatch.readers.wrappers.unwrap import parts_of, read_wrapper
from perfwatch.runners.build.source import declared_inputs
from perfwatch.runners.protocol import Job
from perfwatch.runners.trtexec.flags import flag_name, named_values
from perfwatch.settings.model import ModelSettings


def split(job: Job) -> list[Job]:
    """A job for each workload of each engine, named `MODEL/WORKLOAD/PART`. Call it after `prepare`."""
    workloads = [
        replace(job, name=f"{job.name}/{name}", model=job.model.for_workload(name))
        for name in job.model.workloads
    ]
    return [part for workload in workloads or [job] for part in _parts(workload)]


def _parts(job: Job) -> list[Job]:
    model = job.model
    if model.onnx and not job.backend.runs_plans:
        return [replace(job, model=replace(model, engine=None))]
    if model.onnx and not model.engine and context_nodes(job.path(model.onnx))[0]:
        job = replace(job, model=replace(model, engine=model.onnx, onnx=None))
    parts = parts_of(job.path(job.model.engine)) if job.model.engine else []
    return [replace(job, name=f"{job.name}/{part}", part=part) for part in parts] or [job]


def unwrap(job: Job, say: Callable[[str], None], capability: Callable[[], str]) -> Job:
    """One of `split`'s jobs, ready to be measured. `capability` asks for the GPU's compute capability."""
    model, defaults = job.model, ModelSettings()
    if not model.engine:
        return job
    source = job.path(model.engine)
    found = read_wrapper(source, job.part, capability)
    if found.note:
        say(found.note)
    model = replace(
        model,
        engine=found.plan and str(found.plan),
        onnx=model.onnx or (found.onnx and str(found.onnx)),
        **{
            key: value
            for key, value in found.settings.items()
            if getattr(model, key) == getattr(defaults, key)
        },
    )
    if job.backend.runs_plans:
        model = _built_as_deployed(model, found, source, job)
    if not model.shapes:
        shapes = _shapes(found, job.path(model.onnx) if model.onnx else None)
        is_open = any(-1 in dims for dims in shapes.values())
        if is_open and found.plan and not job.backend.is_in_process:  # trtexec would take each open size as 1
            pattern = ",".join(
                f"{name}:{format_dims(dims).replace('-1', 'N')}" for name, dims in shapes.items()
            )
            raise InputError(
                f"{source} leaves sizes open. "
                f"Pass --shapes {pattern} with a size for each N, or set `shapes`."
            )
        if not is_open:
            model = replace(model, shapes={name: format_dims(dims) for name, dims in shapes.items()})
            if found.min_batch and not model.min_shapes and job.backend.runs_plans:
                smallest = found._replace(leading_dims=(found.min_batch, *found.leading_dims[1:]))
                shapes = _shapes(smallest, job.path(model.onnx or ""))
                model = replace(model, min_shapes={name: format_dims(dims) for name, dims in shapes.items()})
    return replace(
        job,
        model=model,
        plan_span=found.span,
        optimization_profile=found.optimization_profile,
        leading_dims=found.leading_dims if found.plan and not model.shapes and not found.onnx else (),
    )


def _built_as_deployed(model: ModelSettings, found: Deployed, source: Path, job: Job) -> ModelSettings:
    """Each key of a config that changes the engine is followed, or refused by its name."""
    instead = "let DeepStream build the engine, and name it in `model-engine-file`"
    for key, setting in found.unfollowed.items():
        if not (setting and getattr(model, setting)):
            remedy = (
                f"Set `{setting}` to match it"
                if setting
                else "Set `onnx` in place of `engine` to build without it"
            )
            raise InputError(
                f"{source}: `{key}` changes the engine, and is not followed. {remedy}; or {instead}."
            )
    arguments_by_key = {}
    if found.calibration:
        # Relative, since the arguments are stored, and must be the same in another checkout.
        arguments_by_key["int8-calib-file"] = [f"--calib={os.path.relpath(found.calibration, job.folder)}"]
    if layers := found.pinned_layers:
        precisions = {name: layer.precision for name, layer in layers.items()}
        devices = {name: layer.device.upper() for name, layer in layers.items() if model.dla_core is not None}
        arguments_by_key["layer-device-precision"] = [
            "--precisionConstraints=prefer",
            *named_values("layerPrecisions", precisions),
            *named_values("layerDeviceTypes", devices),
        ]
    if arguments_by_key and "trtexec_args" not in job.backend.honours:
        raise InputError(
            f"{source}: `{next(iter(arguments_by_key))}` changes the engine, and only trtexec follows it. "
            f'Set backend = "trtexec"; or {instead}.'
        )
    own = set(map(flag_name, model.trtexec_args))
    added = [flag for flags in arguments_by_key.values() for flag in flags if flag_name(flag) not in own]
    return replace(model, trtexec_args=model.trtexec_args + added)


def _shapes(found: Deployed, onnx: Path | None) -> dict[str, Dims]:
    """A config's batch and input size fill what its model leaves open."""
    if found.leading_dims and onnx:
        with suppress(InputError):  # it is heard of where the model is needed
            shapes = {}
            for at, (name, declared) in enumerate(declared_inputs(load_without_weights(onnx).graph).items()):
                given = dict(enumerate(found.leading_dims[: 1 if at else None]))
                if declared.dims and declared.is_dynamic:
                    shapes[name] = tuple(
                        given.get(axis, -1) if size == -1 else size for axis, size in enumerate(declared.dims)
                    )
            return shapes
    return found.shapes
