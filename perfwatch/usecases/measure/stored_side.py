"""A stored run as one side of a pair.

A record may come from a remote, so nothing that is run or loaded comes from it: commands and arguments are
those of its commit's settings. It gives only the engine's key, the shapes and the timing mode.
"""

import shlex
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement
from perfwatch.errors import PerfwatchError
from perfwatch.readers.shapes import parse_shapes
from perfwatch.runners.build.cache import CachedEngine, EngineCache, kept_model, kept_plugins
from perfwatch.runners.build.plugins import find_plugins, own_parts, with_kept_plugins
from perfwatch.runners.child.side import Side
from perfwatch.runners.command.outside import SERVER
from perfwatch.runners.protocol import Job, Shapes
from perfwatch.runs.run import Run
from perfwatch.runs.setup import BUILD_OPTIONS, PLUGINS, differing_parts, environment_of
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.measure.old_commit import OldCommit
from perfwatch.usecases.workspace import Workspace


def cached_side(
    workspace: Workspace, cache: EngineCache, run: Run, request: Request, head: Side | None
) -> Side | None:
    """From what the cache keeps beside its engine, with no checkout. None where that is not enough."""
    stored = run.measurement
    if not (engine := cache.find(stored.build.cache_key or "")):
        return None
    with suppress(PerfwatchError):
        old = OldCommit.unopened(workspace, run.commit.sha)
        job = old.job(old.table_of(run.model), request._replace(backend=stored.backend))
        workload = run.model.removeprefix(f"{job.name}/")
        model = job.model.for_workload(workload) if workload in job.model.workloads else job.model
        if model.is_program:
            return None  # it runs from its commit's files
        onnx = str(kept) if (kept := kept_model(engine.path)).is_file() else None
        if not onnx and head and head.job.model.onnx and stored.inputs == head.measurement.inputs:
            onnx = str(head.job.path(head.job.model.onnx))
        is_prebuilt = stored.build.build_s is None
        model = replace(model, onnx=onnx, engine=str(engine.path) if is_prebuilt else None)
        job = replace(job, name=run.model, model=model)
        return _side(with_kept_plugins(job, kept_plugins(engine.path)), engine, stored, head, job)
    return None


def rebuilt_side(job: Job, engine: CachedEngine, run: Run, head: Side) -> Side:
    return _side(job, engine, run.measurement, head, job)


def with_todays_plugins(job: Job, today: Job) -> Job:
    """For those that an earlier step of the job makes, and not its commit. Their hashes tell the rest."""

    def found(written: str) -> str:
        is_todays = not job.path(written).exists() and today.path(written).is_file()
        return str(today.path(written)) if is_todays else written

    model = replace(job.model, plugins=list(map(found, job.model.plugins)))
    return replace(job, model=model)


def _side(job: Job, engine: CachedEngine, stored: Measurement, head: Side | None, as_written: Job) -> Side:
    was = environment_of(stored.tools, {}, stored.build.engine_hash)
    borrowed = differing_parts(was, {PLUGINS: None, **own_parts(job, find_plugins(job))})
    if _arguments(as_written) != _without_calibration(stored.build.options.get("trtexec_args", "")):
        borrowed.append(BUILD_OPTIONS)
    if job.calls_server:
        borrowed.append(SERVER)
    model = replace(
        job.model,
        cuda_graph=stored.mode.get("cuda_graph") != "off",
        data_transfers=stored.mode.get("data_transfers") == "on",
        threads=int(stored.mode.get("threads", job.model.threads)),
        inference_streams=stored.streams,
        rate_hz=float(stored.mode.get("rate_hz", 0)) or None,
        arrivals="poisson" if stored.mode.get("arrivals") == "poisson" else "even",
    )
    shapes = _shapes_of(stored)
    if head:
        has_same_inputs = stored.inputs == head.measurement.inputs
        model = replace(
            model, input_data=_absolute(head.job, head.job.model.input_data) if has_same_inputs else {}
        )
        shapes = {**shapes, **head.shapes} if has_same_inputs else shapes
    job = replace(job, model=model, optimization_profile=stored.optimization_profile)
    return Side(job, engine, shapes, stored, tuple(borrowed))


def _arguments(job: Job) -> list[str]:
    return _without_calibration(shlex.join(job.model.trtexec_args)) if job.backend.runs_plans else []


def _without_calibration(arguments: str) -> list[str]:
    """That only builds, and a wrapper may have added it."""
    return [word for word in shlex.split(arguments) if not word.startswith("--calib=")]


def _shapes_of(stored: Measurement) -> Shapes:
    """trtexec refuses a shape for an input that has no range."""
    ranged = stored.build.options.get("opt_shapes")
    return {name: dims for name, dims in stored.inputs.items() if not ranged or name in parse_shapes(ranged)}


def _absolute(job: Job, input_data: Any) -> Any:
    if isinstance(input_data, str):
        return str(job.path(input_data))
    if isinstance(input_data, dict):
        return {name: _absolute(job, written) for name, written in input_data.items()}
    return [_absolute(job, entry) for entry in input_data]
