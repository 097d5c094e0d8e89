"""Raw input files for trtexec. Its own random integers, from -128 to 127, are no valid token ids."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from perfwatch.engine.model_graph import Dims
from perfwatch.engine.network import unmarked
from perfwatch.engine.tensors.inferred import Tensors
from perfwatch.errors import InputError
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.runners.build.options import parse_format
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.build.source import declared_inputs
from perfwatch.runners.input_data import given_names, in_types
from perfwatch.runners.output_store import OutputStore
from perfwatch.runners.protocol import Job, Shapes
from perfwatch.runners.trtexec import flags
from perfwatch.runners.trtexec.program import Trtexec
from perfwatch.runs.run import digest

_ONNX_NAMES = {"fp32": "float", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8e4m3fn"}
_INT64_SINCE = (9, 0)
_TYPES_IN_LOG_SINCE = (10, 16)
_BOUND = re.compile(r"[Ii]nput binding for (.+) with dimensions (\S*)(?: and type (\w+))?")
_DUMPED = re.compile(r"Writing file for input binding (.+) \(with datatype (\w+) and")

Bindings = dict[str, tuple[Dims, str | None]]  # each input's dimensions, and its type where trtexec tells it


def needs_bindings(job: Job) -> bool:
    """Whether the engine's inputs may be other than its ONNX file says."""
    return bool(job.prebuilt_engine) or "inputIOFormats" in map(flags.flag_name, job.model.trtexec_args)


def read_bindings(program: Trtexec, job: Job, engine: Path, shapes: Shapes, scratch: Path) -> Bindings:
    """By one launch, which the cache then spares. Its inference, on trtexec's own inputs, may well fail."""
    arguments = flags.timing_flags(program, job, engine) + flags.shape_flag("shapes", shapes)
    arguments = flags.with_extras(job, [*arguments, "--warmUp=0", "--duration=0", "--iterations=1"])
    stamp = engine.stat()
    store, key = OutputStore(job.cache_dir), digest((arguments, stamp.st_size, stamp.st_mtime_ns))
    if known := store.find(key, Bindings):
        return known
    if program.release >= _TYPES_IN_LOG_SINCE:
        output = program.output_of(arguments)
    else:  # only this flag tells the types, and it writes its files wherever trtexec runs
        output = program.output_of([*arguments, "--dumpRawBindingsToFile"], folder=scratch)
    dumped = dict(_DUMPED.findall(output))
    bindings = {
        unmarked(name): (tuple(map(int, re.findall(r"\d+", dims))), dtype or dumped.get(name))
        for name, dims, dtype in _BOUND.findall(output)
    }
    if all(dtype for _, dtype in bindings.values()):
        store.keep(key, bindings)
    return bindings


def writable_inputs(job: Job, release: tuple[int, ...], bindings: Bindings) -> dict[str, DeclaredInput]:
    """Those whose type and layout are known, in the engine's types. trtexec fills the rest."""
    model = job.model
    if "loadInputs" in map(flags.flag_name, model.trtexec_args):
        return {}
    inputs = _of_model(job, release)
    if bindings:
        inputs = {
            name: known._replace(dtype=_ONNX_NAMES.get(dtype, dtype)) if dtype else known
            for name, (dims, dtype) in bindings.items()
            if dtype or name in inputs
            for known in [inputs.get(name, DeclaredInput(dims, ""))]
        }
    if model.input_data and not inputs:
        raise InputError(
            "trtexec did not tell the inputs' types for `input_data`. Set `onnx` beside `engine`."
        )
    formats = zip(inputs, map(parse_format, _formats(job) * len(inputs)), strict=False)
    laid_out = [name for name, written in formats if written.layouts != ["chw"]]
    for name in given_names(job, list(inputs)).intersection(laid_out):
        raise InputError(f"trtexec cannot lay out `input_data` for {name!r}. Use the tensorrt backend.")
    return {name: declared for name, declared in inputs.items() if name not in laid_out}


def _formats(job: Job) -> list[str]:
    own = [word for word in job.model.trtexec_args if flags.flag_name(word) == "inputIOFormats"]
    return own[0].partition("=")[2].split(",") if own else job.model.input_formats


def _of_model(job: Job, release: tuple[int, ...]) -> dict[str, DeclaredInput]:
    """In the types that an engine built from the ONNX file has."""
    inputs = {}
    with suppress(InputError):  # beside an engine, a model that cannot be read costs no measurement
        inputs = (
            declared_inputs(load_without_weights(job.path(job.model.onnx)).graph) if job.model.onnx else {}
        )
    formats = dict(zip(inputs, map(parse_format, _formats(job) * len(inputs)), strict=False))
    narrowed = {"double": "float", "int64": "int32" if release < _INT64_SINCE else "int64"}
    for name, declared in inputs.items():
        dtype = (name in formats and formats[name].dtype) or declared.dtype
        inputs[name] = declared._replace(dtype=narrowed.get(dtype, _ONNX_NAMES.get(dtype, dtype)))
    return inputs


def write_inputs(
    feed: Tensors, inputs: Mapping[str, DeclaredInput], shapes: Shapes, folder: Path
) -> dict[str, Path]:
    """An input that holds a shape gets its value from --shapes."""
    files = {}
    for number, (name, array) in enumerate(in_types(feed, inputs).items()):
        if not (name in shapes and inputs[name].holds_shape(shapes[name])):
            files[name] = folder / f"input{number}.bin"
            files[name].write_bytes(array.tobytes())
    return files
