"""Build and time a model with ONNX Runtime's CPU provider."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from perfwatch.engine.tensors.inferred import Array, Tensors
from perfwatch.errors import PerfwatchError, UnavailableError
from perfwatch.program.schedule import time_flat_out
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.runners.advice import install_advice
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.build.source import declared_inputs, read_source
from perfwatch.runners.input_data import Samples, in_types, make_inputs
from perfwatch.runners.machine.platforms import cpu_platform, has_fine_thread_clock
from perfwatch.runners.ort.optimization import LEVELS, quantized
from perfwatch.runners.ort.optimized import settle
from perfwatch.runners.ort.provenance import BLOCKED_DOMAIN
from perfwatch.runners.ort.trace import read_trace
from perfwatch.runners.protocol import (
    IN_PROCESS_PACE,
    Inspection,
    Job,
    Reporter,
    Round,
    ShapeRange,
    Shapes,
    rate_mode,
    schedule_of,
)

_PROVIDERS = ["CPUExecutionProvider"]
_ONE_FILE_BYTES = 2**30  # protobuf stops at twice this, and blocked weights are padded
PROFILE_WARM_UP = 2
_PROFILE_ITERATIONS = 60
_PROFILE_EVENTS = 50_000


def import_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise UnavailableError(
            f"ONNX Runtime cannot be imported. {install_advice('cpu')}", str(error)
        ) from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def channel_block() -> int | None:
    """The channels in a block of ONNX Runtime's blocked layout; None where it has none for this CPU."""
    ort = import_onnxruntime()
    plain, blocked = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    node = helper.make_node("ReorderInput", ["x"], ["y"], domain=BLOCKED_DOMAIN)
    model = helper.make_model(
        helper.make_graph([node], "probe", [plain], [blocked]),
        opset_imports=[helper.make_opsetid("", 13), helper.make_opsetid(BLOCKED_DOMAIN, 1)],
        ir_version=8,
    )
    with suppress(UnavailableError), failing("", ""):
        session = ort.InferenceSession(
            model.SerializeToString(), session_options(ort, 1), providers=_PROVIDERS
        )
        return int(session.run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})[0].shape[1])
    return None


class OnnxRuntimeRunner:
    """Its engine is the graph as ONNX Runtime optimised it for this CPU."""

    def __init__(self, job: Job, reporter: Reporter) -> None:
        self._ort = import_onnxruntime()
        self.platform = cpu_platform("onnxruntime", {"onnxruntime": self._ort.__version__})

    def build(self, job: Job, ranges: Mapping[str, ShapeRange], engine: Path, timing_cache: Path) -> None:
        source = job.path(job.model.onnx or "")
        options = session_options(self._ort, threads=1)
        options.optimized_model_filepath = str(engine)
        options.add_session_config_entry("session.load_model_format", "ONNX")
        level = LEVELS[job.model.graph_optimization_level]
        options.graph_optimization_level = getattr(self._ort.GraphOptimizationLevel, level)
        with model_to_build(job) as (read, is_large):
            if is_large:  # left alone, the optimised graph would point at the model's own external data
                options.add_session_config_entry(
                    "session.optimized_model_external_initializers_file_name", "weights"
                )
            with failing(f"ONNX Runtime cannot build {source}", "Check its operators and its opset."):
                self._ort.InferenceSession(str(read), options, providers=_PROVIDERS)
            settle(engine, read)

    @contextmanager
    def load(self, job: Job, engine: Path, shapes: Shapes) -> Iterator["OnnxRuntimeSession"]:
        with failing("ONNX Runtime cannot run the model", "Check `shapes` and `input_data`."):
            yield OnnxRuntimeSession(self._ort, job, engine, shapes)


@contextmanager
def model_to_build(job: Job) -> Iterator[tuple[Path, bool]]:
    """The model, quantised if the settings say so, and whether its weights need a file of their own."""
    source = job.path(job.model.onnx or "")
    is_large = len(read_source(source).files) > 1 or source.stat().st_size > _ONE_FILE_BYTES
    with quantized(job, source, is_large) if job.model.dynamic_quantization else nullcontext(source) as read:
        yield read, is_large


class OnnxRuntimeSession:
    optimization_profile = 0
    pace = IN_PROCESS_PACE

    def __init__(self, ort: Any, job: Job, engine: Path, shapes: Shapes) -> None:
        self._ort, self._job, self._engine = ort, job, engine
        self.fed = declared_inputs(load_without_weights(engine).graph)
        self._feed = make_inputs(job, self.fed, shapes)
        self.inputs = {name: tuple(array.shape) for name, array in self._feed.items()}
        self._session = self._open()
        # Like a GPU's compute time, the thread's own time leaves out the turns that other processes took.
        is_one_thread = job.model.threads == 1 and not (job.wall_clock or job.model.providers)
        own_time = is_one_thread and not job.model.rate_hz and has_fine_thread_clock()
        self._clock = time.thread_time if own_time else time.perf_counter
        self.mode = {"threads": str(job.model.threads), "clock": "thread" if own_time else "wall"}
        self.mode |= rate_mode(job.model)
        self._schedule = schedule_of(job.model)

    def _open(self, trace: Path | None = None) -> Any:
        options = session_options(self._ort, self._job.model.threads)
        if trace:
            options.enable_profiling = True
            options.profile_file_prefix = str(trace)
        return self.open_session(options)

    def open_session(self, options: Any) -> Any:
        options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        return self._ort.InferenceSession(str(self._engine), options, providers=_PROVIDERS)

    def warm_up(self, seconds: float) -> None:
        self.time(seconds, 2)
        self._schedule = schedule_of(self._job.model)  # without the warm-up's backlog

    def time(self, seconds: float, min_count: int) -> Round:
        # `run` copies neither inputs nor outputs, and unlike a binding it allows outputs that change size.
        outputs = [output.name for output in self._session.get_outputs()]
        infer = partial(self._session.run, outputs, self._feed)
        if self._schedule:
            return Round(*self._schedule.time(infer, seconds, min_count))
        return Round(*time_flat_out(infer, seconds, min_count, self._clock))

    def inspect(self) -> Inspection:
        graph = load_without_weights(self._engine).graph
        most = min(_PROFILE_ITERATIONS, max(2, _PROFILE_EVENTS // (len(graph.node) + 1)))
        with EngineCache(self._job.cache_dir).scratch() as scratch:
            session = self._open(trace=scratch / "trace")
            give_up = time.monotonic() + self._job.machine.duration_s
            for done in range(-PROFILE_WARM_UP, most):
                if done >= 4 and time.monotonic() > give_up:
                    break
                session.run(None, self._feed)
            events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        return self.read_profile(graph, session, events)

    def read_profile(self, graph: Any, session: Any, events: list[dict[str, Any]]) -> Inspection:
        return Inspection(*read_trace(graph, self.inputs, events, PROFILE_WARM_UP, channel_block()))

    def infer(self, feed: Tensors) -> Tensors:
        with failing("ONNX Runtime cannot run the model", "Check every sample of `input_data`."):
            return _infer(self._session, in_types(feed, self.fed))


def reference_outputs(path: Path, samples: Samples, batches: int) -> list[Tensors]:
    """Of the model as it is written, with no optimisation."""
    declared = read_source(path).inputs
    with failing(
        f"ONNX Runtime cannot run {path}", "Name a model without plugins, which takes these shapes."
    ):
        session = _as_written(path)
        return [_infer(session, in_types(feed, declared)) for feed in samples.batches_for(declared, batches)]


def inner_tensors(
    path: Path, names: Sequence[str], samples: Samples, batches: Sequence[int]
) -> Iterator[Tensors]:
    """What the model as it is written works out on the way, for the batches of these numbers."""
    import onnx

    declared, model = read_source(path).inputs, onnx.load(path, format="protobuf", load_external_data=False)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    with failing(f"ONNX Runtime cannot run {path}", ""):
        session = _as_written(path, model.SerializeToString())
        for number, feed in enumerate(samples.batches_for(declared, max(batches) + 1)):
            if number in batches:
                yield _infer(session, in_types(feed, declared))


def why_no_reference(path: Path) -> str | None:
    """Why a model could not be its own `reference`, if so."""
    if not find_spec("onnxruntime"):
        return "ONNX Runtime is not installed here"
    try:
        if sum(file.stat().st_size for file in read_source(path).files) > _ONE_FILE_BYTES:
            return "it is too large to run on a CPU with each change"
        with failing("", ""):
            _as_written(path)
    except PerfwatchError:
        return "ONNX Runtime cannot load it, so the onnxruntime backend cannot run it either"
    return None


def _as_written(path: Path, edited: bytes | None = None) -> Any:
    ort = import_onnxruntime()
    options = session_options(ort, threads=0)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if edited:
        folder = str(path.parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return ort.InferenceSession(edited or str(path), options, providers=_PROVIDERS)


def _infer(session: Any, feed: Tensors) -> dict[str, Array]:
    """A ZipMap's probabilities become a table, and a sequence one long tensor. Strings are left out."""
    tensors = {}
    for output, value in zip(session.get_outputs(), session.run(None, feed), strict=True):
        if isinstance(value, np.ndarray):
            tensors[output.name] = value
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            tensors[output.name] = np.array([[row[key] for key in sorted(row)] for row in value])
        elif isinstance(value, list) and value:
            tensors[output.name] = np.concatenate([np.ravel(part) for part in value])
    return {name: tensor for name, tensor in tensors.items() if tensor.dtype.kind in "biuf"}


def session_options(ort: Any, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors arrive as exceptions
    # In a pair, the resting engine's threads would otherwise take cores from the other.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


@contextmanager
def failing(what: str, remedy: str) -> Iterator[None]:
    """ONNX Runtime's exceptions share no base class."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        raise UnavailableError(f"{what}. {remedy}", str(error)) from error
