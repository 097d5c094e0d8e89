"""Build settings that both TensorRT backends read, and that not every version has."""

from typing import NamedTuple

from perfwatch.errors import InputError, UnavailableError
from perfwatch.settings.model import ModelSettings

# trtexec's spellings, and the names in the API's `DataType` and `TensorFormat`.
TYPES = {
    "fp32": "FLOAT",
    "fp16": "HALF",
    **{name: name.upper() for name in ("bf16", "fp8", "int8", "int4", "int32", "int64", "uint8", "bool")},
}
_VECTORIZED = ("chw2", "chw4", "chw16", "chw32", "cdhw32", "hwc8", "hwc16", "dhwc8")
LAYOUTS = {
    "chw": "LINEAR",
    **{name: name.upper() for name in (*_VECTORIZED, "hwc", "dhwc", "dla_linear", "dla_hwc4")},
}
_OWN_TIMINGS = ("--timingCacheFile", "--noBuilderCache")


class IOFormat(NamedTuple):
    dtype: str | None
    layouts: list[str]


def parse_format(written: str) -> IOFormat:
    dtype, _, layouts = written.rpartition(":")
    parsed = IOFormat(dtype or None, layouts.split("+"))
    if (dtype and dtype not in TYPES) or not LAYOUTS.keys() >= set(parsed.layouts):
        raise InputError(
            f"{written!r} is not an I/O format. Write TYPE:LAYOUT, such as fp16:hwc8, or only the layout. "
            f"Types: {', '.join(TYPES)}. Layouts: {', '.join(LAYOUTS)}."
        )
    return parsed


def check_build_settings(model: ModelSettings) -> None:
    """What is wrong on any version."""
    for written in model.input_formats + model.output_formats:
        parse_format(written)
    if model.timing_cache and any(argument.startswith(_OWN_TIMINGS) for argument in model.trtexec_args):
        raise InputError(f"`timing_cache` would be ignored. Remove {' and '.join(_OWN_TIMINGS)}.")
    if model.strongly_typed and model.reduced_precisions:
        raise InputError("a strongly typed model takes its precision from the ONNX file. Remove `precision`.")


def no_such_precision(name: str, version: str) -> InputError:
    return InputError(
        f"TensorRT {version} has no {name} flag. Remove it from `precision`, and export the model "
        "in that precision or with Q/DQ nodes; from TensorRT 11 the ONNX file alone decides."
    )


def no_tiling(version: str) -> InputError:
    return InputError(
        f"TensorRT {version} has no tiling. Remove `tiling_optimization_level`, or upgrade to 10.8."
    )


def refused_timings(model: ModelSettings, version: str) -> UnavailableError:
    return UnavailableError(
        f"TensorRT {version} refuses the timing cache {model.timing_cache}: it is damaged, or of another "
        "version or GPU. Remove `timing_cache`, or save it again with `perfwatch try --builds`."
    )


def no_strong_typing(version: str) -> InputError:
    return InputError(f"TensorRT {version} has no strong typing. Remove `strongly_typed`, or upgrade.")
