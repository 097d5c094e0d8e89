"""trtexec's arguments, in the spelling of its version."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from perfwatch.errors import InputError
from perfwatch.readers.shapes import format_dims
from perfwatch.runners.build.options import no_strong_typing, no_such_precision, no_tiling, parse_format
from perfwatch.runners.protocol import Job, ShapeRange, Shapes
from perfwatch.runners.trtexec.program import Trtexec
from perfwatch.settings.conflicts import PRECISIONS_SINCE, TILING_SINCE, Release, has_precision_flags
from perfwatch.settings.model import ModelSettings

_FORMATS_SINCE = {
    **dict.fromkeys(("bf16", "int64", "uint8", "bool"), (9, 0)),
    "int4": (10, 1),
    "hwc16": (10, 10),
}
_STRONGLY_TYPED_SINCE = (10, 0)
_USE_PROFILE_SINCE = (9, 0)
_NEW_DEFAULTS_SINCE = (11, 0)  # a graph, a spin wait and no copies unless told otherwise
FILE_FLAGS = (
    "onnx",
    "saveEngine",
    "loadEngine",
    "exportTimes",
    "exportProfile",
    "exportLayerInfo",
    "skipInference",
)
SHAPE_FLAGS = ("shapes", "minShapes", "optShapes", "maxShapes")


def flag_name(argument: str) -> str:
    return argument.lstrip("-").partition("=")[0]


def reject(arguments: Iterable[str], names: Sequence[str], remedy: str) -> None:
    for argument in arguments:
        if flag_name(argument) in names:
            raise InputError(f"perfwatch passes --{flag_name(argument)} to trtexec itself. {remedy}")


def with_extras(job: Job, ours: Sequence[str]) -> list[str]:
    """The user's arguments replace ours, since trtexec rejects a flag that comes twice."""
    model = job.model
    shared = [f"--device={job.machine.device}", *(f"--staticPlugins={path}" for path in job.plugin_paths)]
    shared += [] if model.dla_core is None else [f"--useDLACore={model.dla_core}"]
    theirs = set(map(flag_name, model.trtexec_args)) - {"staticPlugins"}
    return [*(flag for flag in (*ours, *shared) if flag_name(flag) not in theirs), *model.trtexec_args]


def build_flags(
    program: Trtexec, job: Job, ranges: Mapping[str, ShapeRange], engine: Path, timing_cache: Path
) -> list[str]:
    _check_options(program, job.model)
    flags = [
        f"--onnx={job.path(job.model.onnx or '')}",
        f"--saveEngine={engine}",
        f"--timingCacheFile={timing_cache}",
        "--profilingVerbosity=detailed",
        "--skipInference",
    ]
    for at, bound in enumerate(("min", "opt", "max")):
        flags += shape_flag(f"{bound}Shapes", {name: dims[at] for name, dims in ranges.items()})
    return flags + option_flags(program.release, job.model)


def option_flags(release: Release, model: ModelSettings) -> list[str]:
    """The build settings that name no file and no shape."""
    flags = [f"--{precision}" for precision in model.reduced_precisions if has_precision_flags(release)]
    for side, formats in (("input", model.input_formats), ("output", model.output_formats)):
        flags += [f"--{side}IOFormats={','.join(formats)}"] if formats else []
    tiling = model.tiling_optimization_level
    optional = {
        "--stronglyTyped": model.strongly_typed and release < _NEW_DEFAULTS_SINCE,
        "--noTF32": not model.tf32,
        # A bare number is MiB in every version, and no unit is.
        f"--memPoolSize=workspace:{model.workspace_mib}": model.workspace_mib is not None,
        f"--builderOptimizationLevel={model.optimization_level}": model.optimization_level is not None,
        f"--tilingOptimizationLevel={tiling}": tiling is not None,
        f"--maxAuxStreams={model.max_aux_streams}": model.max_aux_streams is not None,
        "--sparsity=enable": model.sparsity,
        "--allowGPUFallback": model.dla_core is not None,
    }
    return flags + [flag for flag, wanted in optional.items() if wanted]


def _check_options(program: Trtexec, model: ModelSettings) -> None:
    release = program.release
    for precision in model.reduced_precisions:
        if not (PRECISIONS_SINCE[precision] <= release and has_precision_flags(release)):
            raise no_such_precision(precision, program.version)
    if model.strongly_typed and release < _STRONGLY_TYPED_SINCE:
        raise no_strong_typing(program.version)
    if model.tiling_optimization_level is not None and release < TILING_SINCE:
        raise no_tiling(program.version)
    _check_formats(program, model.input_formats, "input_formats")
    _check_formats(program, model.output_formats, "output_formats")


def _check_formats(program: Trtexec, formats: list[str], setting: str) -> None:
    takes_type = has_precision_flags(program.release)
    if any(bool(parse_format(written).dtype) != takes_type for written in formats):
        form = "TYPE:LAYOUT, such as fp16:chw" if takes_type else "the layout alone, such as chw"
        raise InputError(f"`{setting}`: trtexec {program.version} takes {form}. Write each entry so.")
    for dtype, layouts in map(parse_format, formats):
        for name in (dtype or "", *layouts):
            if program.release < _FORMATS_SINCE.get(name, (0, 0)):
                raise InputError(
                    f"`{setting}`: trtexec {program.version} has no {name}. Choose another, or upgrade."
                )


def timing_flags(program: Trtexec, job: Job, engine: Path) -> list[str]:
    if job.optimization_profile and program.release < _USE_PROFILE_SINCE:
        raise InputError(
            f"trtexec {program.version} runs only an engine's first optimisation profile. "
            "Use the tensorrt backend."
        )
    profile = [f"--useProfile={job.optimization_profile}"] if job.optimization_profile else []
    return [f"--loadEngine={engine}", *mode_flags(program.release, job.model), *profile]


def mode_flags(release: Release, model: ModelSettings) -> list[str]:
    """A spin wait, and the settings' graph, copies and streams, whatever the version's defaults."""
    graph = model.cuda_graph and model.dla_core is None
    if release >= _NEW_DEFAULTS_SINCE:
        wanted = {"--noCudaGraph": not graph, "--includeDataTransfers": model.data_transfers}
    else:
        # Without a separate run, --dumpProfile among the user's arguments would leave no times.
        wanted = dict.fromkeys(("--useSpinWait", "--separateProfileRun"), True)
        wanted |= {"--noDataTransfers": not model.data_transfers, "--useCudaGraph": graph}
    wanted[f"--infStreams={model.inference_streams}"] = model.inference_streams > 1
    return [flag for flag, is_wanted in wanted.items() if is_wanted]


def shape_flag(name: str, shapes: Shapes) -> list[str]:
    return named_values(name, {tensor: format_dims(dims) for tensor, dims in shapes.items() if dims})


def named_values(name: str, values: Mapping[str, object]) -> list[str]:
    items = (
        f"'{key}':{value}" if ":" in f"{key}{value}" else f"{key}:{value}" for key, value in values.items()
    )
    return [f"--{name}={','.join(items)}"] if values else []
