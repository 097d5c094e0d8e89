"""All that decides which engine a job gives: its files' contents, its options and its shapes."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perfwatch.errors import InputError
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.onnx.graph_hash import hash_without_metadata
from perfwatch.runners.build.autocast import autocast_type
from perfwatch.runners.build.options import check_build_settings
from perfwatch.runners.build.plugins import Plugins, files_named_by, find_plugins, own_parts
from perfwatch.runners.build.shapes import ShapePlan, format_shapes, plan_shapes, written_shapes
from perfwatch.runners.build.source import check_file, declared_inputs, hash_files, read_source
from perfwatch.runners.input_data import check_data, data_files
from perfwatch.runners.protocol import Job, Platform
from perfwatch.runs.run import digest
from perfwatch.settings.conflicts import check_conflicts, has_precision_flags, release_of

# Raise this when a release builds differently, so that engines in caches are not taken for its own.
_BUILD_VERSION = 1


class Recipe(NamedTuple):
    model_hash: str
    graph_hash: str  # the same without metadata
    plugins: Plugins
    own_parts: dict[str, str]  # the hashes of the plugins, their libraries and trtexec's command
    data_hash: str | None
    options: dict[str, str]
    shapes: ShapePlan
    may_autocast: bool = False

    @property
    def options_hash(self) -> str:
        return digest(self.options)

    def cache_key(self, platform: Platform) -> str:
        parts = _BUILD_VERSION, self.graph_hash, self.options, self.own_parts, platform.signature
        # AutoCast calibrates on the input data.
        is_cast = self.may_autocast and not has_precision_flags(
            release_of(platform.tools.get("TensorRT", ""))
        )
        return digest((*parts, self.data_hash) if is_cast else parts)


def read_recipe(job: Job) -> Recipe:
    """Raises InputError for whatever is wrong in the job's files and settings. Needs no device."""
    model = job.model
    check_conflicts(model)
    if model.is_program:
        return _of_program(job)
    if job.prebuilt_engine:
        files = [check_file(job.prebuilt_engine)]
        inputs = {}
        with suppress(InputError):  # beside an engine, a model that cannot be read costs no measurement
            inputs = declared_inputs(load_without_weights(job.path(model.onnx)).graph) if model.onnx else {}
        shapes = ShapePlan(written_shapes(model, inputs), {})
    elif model.onnx:
        files, inputs = read_source(job.path(model.onnx))
        shapes = plan_shapes(model, inputs)
        check_data(job, inputs, shapes.measured)
    else:
        raise InputError("there is no ONNX file to build from. Name one, or set the model's `onnx`.")
    if model.trtexec_args and job.backend.runs_plans and "trtexec_args" not in job.backend.honours:
        raise InputError('`trtexec_args` would be ignored. Set backend = "trtexec", or remove them.')
    if job.backend.runs_plans:
        check_build_settings(model)
    plugins, data, model_hash = find_plugins(job), data_files(job), hash_files(files, job.plan_span)
    return Recipe(
        model_hash=model_hash,
        graph_hash=model_hash if job.prebuilt_engine else graph_hash(files),
        plugins=plugins,
        own_parts=own_parts(job, plugins),
        data_hash=hash_files(data) if data else None,
        options=_options(job, shapes) if job.backend.runs_plans else _cpu_options(job),
        shapes=shapes,
        may_autocast=job.backend.runs_plans and not job.prebuilt_engine and bool(autocast_type(model)),
    )


def _of_program(job: Job) -> Recipe:
    """Its commands count as they are written, and only by their hash, since they may hold secrets."""
    commands = [job.model.command or "", job.model.prepare or ""]
    if job.old_tree:
        commands = [text.replace(str(job.old_tree.root), str(job.old_tree.checkout)) for text in commands]
    code_hash = digest((job.sources_hash, commands))
    return Recipe(code_hash, code_hash, find_plugins(job), {}, None, {}, ShapePlan([{}], {}))


def graph_hash(files: Sequence[Path]) -> str:
    """Of an ONNX file and its external data."""
    return digest((hash_without_metadata(files[0]), hash_files(files[1:])))


def _cpu_options(job: Job) -> dict[str, str]:
    """Defaults are left out here too."""
    level = job.model.graph_optimization_level
    options = {} if level == "all" else {"graph_optimization_level": str(level)}
    if providers := job.model.providers:
        options["providers"] = ",".join(providers)
    for provider, chosen in job.model.provider_options.items():
        options |= {f"{provider}.{name}": str(value) for name, value in chosen.items()}
    return options | ({"dynamic_quantization": "on"} if job.model.dynamic_quantization else {})


def pinned_timings(job: Job) -> Path | None:
    """The `timing_cache`, where the job builds with one."""
    model = job.model
    if not model.timing_cache or model.engine or "timing_cache" not in job.backend.honours:
        return None
    remedy = "Correct `timing_cache`, or make one with `perfwatch try --builds 5 --save-timing-cache FILE`."
    return check_file(job.path(model.timing_cache), remedy)


def _options(job: Job, shapes: ShapePlan) -> dict[str, str]:
    """Defaults are left out, so that a setting added by a later release changes no hash."""
    model = job.model
    options: dict[str, object] = {"trtexec_args": shlex.join(model.trtexec_args)}
    if not model.engine:
        calibration, timings = files_named_by(job, "--calib"), pinned_timings(job)
        options |= {
            "calibration": hash_files(calibration) if calibration else None,
            "NVIDIA_TF32_OVERRIDE": os.environ.get("NVIDIA_TF32_OVERRIDE"),  # the builder obeys it
            "precision": "+".join(model.reduced_precisions),
            "tf32": None if model.tf32 else "off",
            "strongly_typed": "on" if model.strongly_typed else None,
            "input_formats": ",".join(model.input_formats),
            "output_formats": ",".join(model.output_formats),
            "workspace_mib": model.workspace_mib,
            "optimization_level": model.optimization_level,
            "tiling_optimization_level": model.tiling_optimization_level,
            "max_aux_streams": model.max_aux_streams,
            "sparsity": "on" if model.sparsity else None,
            "timing_cache": timings and hash_files([timings]),
            "dla_core": model.dla_core,
        }
        for index, bound in enumerate(("min_shapes", "opt_shapes", "max_shapes")):
            options[bound] = format_shapes({name: dims[index] for name, dims in shapes.ranges.items()})
    return {name: str(value) for name, value in options.items() if value not in (None, "")}
