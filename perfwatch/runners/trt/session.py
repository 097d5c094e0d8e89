"""A TensorRT engine, loaded and ready to time."""

import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from perfwatch.engine.layer_info import parse_layer_info
from perfwatch.engine.measurement import Profile
from perfwatch.engine.tensors.inferred import Tensors
from perfwatch.readers.trtexec import layer_info_text
from perfwatch.runners.protocol import (
    IN_PROCESS_PACE,
    Inspection,
    Job,
    RefusedEngineError,
    Round,
    Shapes,
    rate_mode,
    schedule_of,
)
from perfwatch.runners.trt.buffers import Buffers
from perfwatch.runners.trt.cuda import Enqueue, Stream, time_streams
from perfwatch.runners.trt.library import Library

_PROFILE_WARM_UP = 3
_PROFILE_ITERATIONS = (10, 500)
Rows = list[tuple[str, float]]


class _Context:
    """An execution context, with its stream and its buffers."""

    def __init__(self, lib: Library, job: Job, engine: Any, stream: Stream, shapes: Shapes) -> None:
        self._lib, self.stream = lib, stream
        self.trt = context = engine.create_execution_context()
        if context is None:
            raise lib.failure("TensorRT cannot make an execution context", "Check the GPU's free memory.")
        # As trtexec: detailed markers slow each enqueue, and the profiler may need the layers' names.
        context.nvtx_verbosity = lib.trt.ProfilingVerbosity.LAYER_NAMES_ONLY
        if (index := job.optimization_profile) and not (
            index < engine.num_optimization_profiles
            and context.set_optimization_profile_async(index, stream.handle)
        ):
            raise lib.failure(f"the engine has no optimisation profile {index}", "Correct its config.")
        self.buffers = Buffers(lib, job, engine, context, stream, shapes)
        self.enqueue()  # the first one initialises things that must stay out of a graph
        stream.synchronize()
        # A graph can hold neither a DLA's work nor the wait for an output's size.
        capturable = job.model.dla_core is None and not self.buffers.has_growing_outputs
        self.graph = self.capture() if job.model.cuda_graph and capturable else None
        if job.model.data_transfers:
            self.buffers.add_copies()

    def enqueue(self) -> None:
        if not self.trt.execute_async_v3(self.stream.handle):
            raise self._lib.failure("an inference failed", "Check `shapes` and `input_data`.")

    def capture(self) -> Enqueue | None:
        graph = self.stream.capture(lambda: bool(self.trt.execute_async_v3(self.stream.handle)))
        self._lib.forget_errors()
        return graph


class TensorRTSession:
    pace = IN_PROCESS_PACE

    def __init__(self, lib: Library, job: Job, engine: Path, streams: list[Stream], shapes: Shapes) -> None:
        self._lib, self._job = lib, job
        lib.load_plugins(job.plugin_paths)
        self._runtime = lib.runtime()
        self._runtime.engine_host_code_allowed = True  # version-compatible engines carry their runtime
        if job.model.dla_core is not None:
            self._runtime.DLA_core = job.model.dla_core
        self._engine = self._runtime.deserialize_cuda_engine(engine.read_bytes())
        if self._engine is None:
            raise lib.failure(
                f"TensorRT {lib.version} cannot load the engine",
                "An engine needs the TensorRT version, the kind of GPU and the `plugins` that built it.",
                RefusedEngineError,
            )
        self._contexts = [_Context(lib, job, self._engine, stream, shapes) for stream in streams]
        self.inputs, self.optimization_profile = self._contexts[0].buffers.inputs, job.optimization_profile
        self.fed = self._contexts[0].buffers.declared
        self.mode = {
            "cuda_graph": "on" if self._contexts[0].graph else "off",
            "spin_wait": "on",
            "data_transfers": "on" if job.model.data_transfers else "off",
        } | ({"inference_streams": str(len(streams))} if len(streams) > 1 else {})
        self.mode |= rate_mode(job.model)
        self._schedule = schedule_of(job.model)

    def close(self) -> None:
        """Gives the GPU's memory back now, and in the order that TensorRT asks for."""
        del self._contexts, self._engine

    def warm_up(self, seconds: float) -> None:
        self.time(seconds, 2)
        self._schedule = schedule_of(self._job.model)  # without the warm-up's backlog

    def time(self, seconds: float, min_count: int) -> Round:
        launches = [(context.stream, context.graph or context.enqueue) for context in self._contexts]
        if self._schedule:
            [(stream, launch)] = launches
            return Round(*self._schedule.time(lambda: stream.answer(launch), seconds, min_count))
        return time_streams(launches, seconds, min_count)

    def inspect(self) -> Inspection:
        engine = self._engine
        inspector = engine.create_engine_inspector()
        inspector.execution_context = self._contexts[0].trt
        exported = inspector.get_engine_information(self._lib.trt.LayerInformationFormat.JSON)
        try:
            layer_info = layer_info_text.from_json(exported.strip())
        except ValueError as error:
            remedy = "Build the engine with detailed profiling verbosity."
            raise self._lib.failure(f"the engine's layer info cannot be read: {error}", remedy) from error
        names = Counter(entry.name for entry in parse_layer_info(layer_info).entries)
        newer = hasattr(engine, "device_memory_size_v2")
        memory = engine.device_memory_size_v2 if newer else engine.device_memory_size
        return Inspection(layer_info, _summarise(self._profile(), names), memory)

    def infer(self, feed: Tensors) -> Tensors:
        context = self._contexts[0]
        context.buffers.feed(feed)
        context.enqueue()
        context.stream.synchronize()
        return dict(context.buffers.outputs())

    def _profile(self) -> list[Rows]:
        """In a graph if it was timed in one: without, small layers' times include waiting for the CPU."""
        rows: Rows = []
        context = self._contexts[0]

        class Profiler(self._lib.trt.IProfiler):  # type: ignore[misc, name-defined]
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                rows.append((layer_name, ms))

        context.trt.profiler = self._profiler = Profiler()
        context.trt.enqueue_emits_profile = False

        def once(launch: Enqueue) -> Rows:
            rows.clear()
            launch()
            context.stream.synchronize()
            return list(rows) if context.trt.report_to_profiler() else []

        once(context.enqueue)  # the profiler's own set-up must stay out of the graph too
        graph = context.capture() if context.graph else None
        launch = graph if graph and once(graph) else context.enqueue
        fewest, most = (count + _PROFILE_WARM_UP for count in _PROFILE_ITERATIONS)
        give_up = time.monotonic() + self._job.machine.duration_s / 2
        inferences: list[Rows] = []
        while len(inferences) < fewest or (len(inferences) < most and time.monotonic() < give_up):
            inferences.append(once(launch))
        if not all(inferences[_PROFILE_WARM_UP:]):
            raise self._lib.failure("TensorRT's profiler reported no layers", "Try `cuda_graph = false`.")
        return inferences[_PROFILE_WARM_UP:]


def _summarise(inferences: list[Rows], layers: Counter[str]) -> Profile:
    """Layers that share a name stay apart, and the passes of a layer in a loop add up."""
    times: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0] * len(inferences))
    for at, rows in enumerate(inferences):
        seen: Counter[str] = Counter()
        for name, ms in rows:
            times[name, seen[name] % max(layers[name], 1)][at] += max(ms, 0.0)
            seen[name] += 1
    return Profile(
        names=tuple(name for name, _ in times),
        mean_ms=tuple(sum(column) / len(column) for column in times.values()),
        median_ms=tuple(map(median, times.values())),
        iterations=len(inferences),
    )
