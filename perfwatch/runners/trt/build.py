"""Build an engine from ONNX, with the defaults of trtexec so that both choose the same kernels."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from perfwatch.errors import InputError, UnavailableError
from perfwatch.runners.build.autocast import with_precision_in_file
from perfwatch.runners.build.options import (
    LAYOUTS,
    TYPES,
    no_strong_typing,
    no_such_precision,
    no_tiling,
    parse_format,
    refused_timings,
)
from perfwatch.runners.protocol import Job, Reporter, ShapeRange
from perfwatch.runners.trt.library import Library
from perfwatch.settings.model import ModelSettings

_TIMINGS_A_TACTIC = 8  # trtexec's; the API's is 1
_PARSER_ERRORS_SHOWN = 5


def build_engine(
    lib: Library,
    job: Job,
    ranges: Mapping[str, ShapeRange],
    engine: Path,
    timing_cache: Path,
    reporter: Reporter,
) -> None:
    has_flags = hasattr(lib.trt.BuilderFlag, "FP16")
    with nullcontext(job) if has_flags else with_precision_in_file(job, lib.version, reporter) as typed:
        _build(lib, typed, ranges, engine, timing_cache, reporter)


def _build(
    lib: Library,
    job: Job,
    ranges: Mapping[str, ShapeRange],
    engine: Path,
    timing_cache: Path,
    reporter: Reporter,
) -> None:
    trt, model, source = lib.trt, job.model, job.path(job.model.onnx or "")
    lib.load_plugins(job.plugin_paths)
    builder = lib.builder()
    network = builder.create_network(_network_flags(lib, model))
    parser = trt.OnnxParser(network, lib.logger)  # it owns the weights, so it must outlive the build
    if not parser.parse_from_file(str(source)):
        errors = (parser.get_error(at) for at in range(min(parser.num_errors, _PARSER_ERRORS_SHOWN)))
        raise UnavailableError(
            f"TensorRT {lib.version} cannot parse {source}. Replace what it does not support, "
            "or list a library that does under `plugins`.",
            "\n".join(map(str, errors)),
        )
    inputs = [network.get_input(at) for at in range(network.num_inputs)]
    outputs = [network.get_output(at) for at in range(network.num_outputs)]
    _set_formats(lib, inputs, model.input_formats, "input_formats", model.strongly_typed)
    _set_formats(lib, outputs, model.output_formats, "output_formats", model.strongly_typed)

    config = builder.create_builder_config()
    _configure(lib, config, model)
    if "int8" in model.reduced_precisions:
        _stand_in_for_calibration(trt, network)
    if model.dla_core is not None:
        _use_dla(trt, builder, config, model)
    if any(map(_is_open, inputs + outputs)):  # as trtexec, also where only an output's size is open
        _add_profile(builder, config, inputs, ranges, reporter)
    timings = _attach_timings(config, timing_cache.read_bytes() if timing_cache.exists() else b"")
    if timings is None:
        if model.timing_cache:
            raise refused_timings(model, lib.version)
        timings = _attach_timings(config, b"")  # perfwatch's own is started afresh

    lib.forget_errors()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise lib.failure(f"TensorRT {lib.version} cannot build {source}", "Check its shapes and settings.")
    engine.write_bytes(memoryview(plan))
    if timings is not None:
        timing_cache.write_bytes(memoryview(config.get_timing_cache().serialize()))


def _network_flags(lib: Library, model: ModelSettings) -> int:
    """By name, since the bits differ between versions."""
    flags = lib.trt.NetworkDefinitionCreationFlag
    if hasattr(flags, "STRONGLY_TYPED"):
        return 1 << int(flags.STRONGLY_TYPED) if model.strongly_typed else 0
    if model.strongly_typed:
        raise no_strong_typing(lib.version)
    return 1 << int(flags.EXPLICIT_BATCH)


def _configure(lib: Library, config: Any, model: ModelSettings) -> None:
    trt = lib.trt
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.avg_timing_iterations = _TIMINGS_A_TACTIC
    if not model.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    for precision in model.reduced_precisions:
        if not hasattr(trt.BuilderFlag, precision.upper()):
            raise no_such_precision(precision, lib.version)
        config.set_flag(getattr(trt.BuilderFlag, precision.upper()))
    if model.workspace_mib is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, model.workspace_mib << 20)
    if model.optimization_level is not None:
        config.builder_optimization_level = model.optimization_level
    if model.tiling_optimization_level is not None:
        if not hasattr(trt, "TilingOptimizationLevel"):
            raise no_tiling(lib.version)
        config.tiling_optimization_level = trt.TilingOptimizationLevel(model.tiling_optimization_level)
    if model.max_aux_streams is not None:
        config.max_aux_streams = model.max_aux_streams
    if model.sparsity:
        config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)


def _set_formats(lib: Library, tensors: list[Any], written: list[str], setting: str, typed: bool) -> None:
    trt = lib.trt
    if len(written) not in (0, 1, len(tensors)):
        raise InputError(f"`{setting}` has {len(written)} entries. Give one for all, or {len(tensors)}.")
    for tensor, text in zip(tensors, written * len(tensors), strict=False):
        dtype, layouts = parse_format(text)
        wanted = getattr(trt.DataType, TYPES[dtype], None) if dtype else tensor.dtype
        if wanted is None or wanted != tensor.dtype:
            if wanted is None or typed or not hasattr(trt.BuilderFlag, "FP16"):
                raise InputError(
                    f"`{setting}`: TensorRT {lib.version} cannot make {tensor.name!r} {dtype} here. "
                    "Give only the layout, and set the type in the ONNX file."
                )
            tensor.dtype = wanted
        tensor.allowed_formats = sum(
            {1 << int(getattr(trt.TensorFormat, LAYOUTS[layout])) for layout in layouts}
        )


def _stand_in_for_calibration(trt: Any, network: Any) -> None:
    """Without Q/DQ nodes INT8 needs scales. These are trtexec's: right for timing, wrong for results."""
    layers = [network.get_layer(at) for at in range(network.num_layers)]
    kinds = trt.LayerType
    if any(layer.type in (kinds.QUANTIZE, kinds.DEQUANTIZE) for layer in layers):
        return
    scaled = set()
    for layer in layers:
        # A concatenation or a pooling with one scale on both sides needs no requantising.
        read = 4.0 if layer.type == kinds.CONCATENATION else 2.0
        written = 2.0 if layer.type == kinds.POOLING else 4.0
        tensors = [(layer.get_input(at), read) for at in range(layer.num_inputs)]
        tensors += [(layer.get_output(at), written) for at in range(layer.num_outputs)]
        for tensor, limit in tensors:
            if tensor is not None and tensor.name not in scaled:
                scaled.add(tensor.name)
                tensor.set_dynamic_range(-limit, limit)


def _use_dla(trt: Any, builder: Any, config: Any, model: ModelSettings) -> None:
    cores = builder.num_DLA_cores
    if (model.dla_core or 0) >= cores:
        raise UnavailableError(
            f"there is no DLA core {model.dla_core}: this device has {cores}. Correct `dla_core`."
        )
    config.default_device_type = trt.DeviceType.DLA
    config.DLA_core = model.dla_core
    config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    if hasattr(trt.BuilderFlag, "FP16") and not model.strongly_typed:
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
        if "int8" not in model.reduced_precisions:
            config.set_flag(trt.BuilderFlag.FP16)  # a DLA has no FP32


def _is_open(tensor: Any) -> bool:
    try:
        return bool(tensor.is_shape_tensor or -1 in tuple(tensor.shape))
    except ValueError:  # even its rank is unknown, and the builder will say why
        return True


def _add_profile(
    builder: Any, config: Any, inputs: list[Any], ranges: Mapping[str, ShapeRange], reporter: Reporter
) -> None:
    profile = builder.create_optimization_profile()
    for tensor in filter(_is_open, inputs):
        name, dims = tensor.name, tuple(tensor.shape)
        if not tensor.is_shape_tensor:
            profile.set_shape(name, *ranges[name])
        elif name in ranges:
            profile.set_shape_input(name, *map(list, ranges[name]))
        else:
            reporter.say(f"building with ones in {name!r}, which holds a shape; set its value in `shapes`")
            ones = [1] * (dims[0] if dims else 1)
            profile.set_shape_input(name, ones, ones, ones)
    config.add_optimization_profile(profile)


def _attach_timings(config: Any, content: bytes) -> Any:
    """None where TensorRT refuses them."""
    timings = config.create_timing_cache(content)
    if timings is None:
        return None
    # For some that it cannot read, it only warns, and gives an empty one.
    if content and _size(timings) == _size(config.create_timing_cache(b"")) != len(content):
        return None
    return timings if config.set_timing_cache(timings, ignore_mismatch=False) else None


def _size(timings: Any) -> int:
    return memoryview(timings.serialize()).nbytes
