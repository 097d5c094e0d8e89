"""What it takes to adopt a variant: lines for the settings, trtexec's flags, and changes to the caller."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from perfwatch.engine.measurement import Measurement
from perfwatch.gate.experiment.findings import Adoption, Varied
from perfwatch.readers.shapes import parse_shapes
from perfwatch.runners.build.autocast import autocast_arguments, autocast_type
from perfwatch.runners.build.options import parse_format
from perfwatch.runners.ort.optimization import LEVELS, OPTIONS
from perfwatch.runners.protocol import Job
from perfwatch.runners.trtexec import flags
from perfwatch.settings.conflicts import has_precision_flags, release_of
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.toml import toml_key, toml_lines
from perfwatch.usecases.experiment.values import TRTEXEC
from perfwatch.usecases.experiment.variant_jobs import varied

_CALLERS_PART = {
    "onnx": "Deploy {value}.",
    "engine": "Deploy {value}.",
    "cuda_graph": "Launch the engine {in_or_without} a CUDA graph.",
    "plugins": "Load these plugins before the engine.",
    "threads": "Set the session's intra_op_num_threads to {value}, and keep that many cores free for it.",
    "graph_optimization_level": "Set the session's graph_optimization_level to {ort_level}.",
    TRTEXEC: "Run the engine with TensorRT {version}, which builds it.",
}


def adoption_of(
    whole: Job, written: ModelSettings, settings: Varied, job: Job, measured: Measurement
) -> Adoption:
    """`written` is the model's table today, and `whole` the same with the command's options."""
    model = varied(whole, settings).model
    lines = {
        key: getattr(model, key)
        for key in model.__struct_fields__
        if key in settings or getattr(model, key) not in (getattr(written, key), None)
    }
    tables = []
    if lines:
        tables.append([f"[{toml_key('models', whole.name)}]", *toml_lines(lines)])
    if TRTEXEC in settings:
        tables.append(["[runner]", *toml_lines({TRTEXEC: settings[TRTEXEC]})])
    return Adoption(
        toml="\n\n".join(map("\n".join, tables)),
        commands=tuple(_commands(job, settings, measured)) if job.backend.runs_plans else (),
        caller=tuple(_for_the_caller(settings, measured)),
    )


def _commands(job: Job, settings: Varied, measured: Measurement) -> Iterator[str]:
    """To be run in the settings' folder."""
    model, release = job.model, release_of(measured.tools.get("TensorRT", ""))
    if engine := job.prebuilt_engine:
        ours = [f"--loadEngine={os.path.relpath(engine, job.folder)}"]
    else:
        source = model.onnx or ""
        if (precision := autocast_type(model)) and not has_precision_flags(release):
            original, source = source, Path(source).with_suffix(f".{precision}.onnx").as_posix()
            yield shlex.join(["python", *autocast_arguments(original, source, precision)])
        ours = [f"--onnx={source}", *flags.option_flags(release, model)]
        for bound in ("min", "opt", "max"):
            if shapes := measured.build.options.get(f"{bound}_shapes"):
                ours += flags.shape_flag(f"{bound}Shapes", parse_shapes(shapes))
        if model.timing_cache:
            ours.append(f"--timingCacheFile={model.timing_cache}")
    if "cuda_graph" in settings:
        ours += [flag for flag in flags.mode_flags(release, model) if flag.endswith("CudaGraph")]
    words = [word for word in flags.with_extras(job, ours) if word != "--device=0"]
    yield shlex.join([TRTEXEC, *words])


def _for_the_caller(settings: Varied, measured: Measurement) -> Iterator[str]:
    for key, value in settings.items():
        if key in _CALLERS_PART:
            yield _CALLERS_PART[key].format(
                value=value,
                in_or_without="in" if value else "without",
                ort_level=LEVELS.get(str(value)),
                version=measured.tools.get("TensorRT"),
            )
    if settings.get("dynamic_quantization"):
        options = ", ".join(f"{name}={value}" for name, value in OPTIONS.items())
        yield f"Deploy the file that onnxruntime.quantization.quantize_dynamic writes with {options}."
    graph, taken = measured.model_graph, measured.outputs.figures if measured.outputs else {}
    for key, verb, names in (
        ("input_formats", "Feed", list(graph.inputs if graph else measured.inputs)),
        ("output_formats", "Read", list(graph.outputs if graph else taken) or ["each output"]),
    ):
        for name, written in zip(names, settings.get(key, []) * len(names), strict=False):
            dtype, layouts = parse_format(written)
            layout = " or ".join(map(_layout_in_words, layouts))
            yield f"{verb} {name} {f'as {dtype.upper()}, ' if dtype else ''}in the layout {layout}."


def _layout_in_words(layout: str) -> str:
    found = re.fullmatch(r"(chw|hwc)(\d*)", layout)
    if not found:
        return layout
    if found[1] == "hwc":
        padding = f", padded to a multiple of {found[2]}" if found[2] else ""
        return f"{layout} (channels last{padding})"
    return f"{layout} ({f'channels in interleaved groups of {found[2]}' if found[2] else 'linear'})"
