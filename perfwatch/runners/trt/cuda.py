"""The few CUDA calls that timing needs. They return their errors, which are raised here."""

import math
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import median
from time import perf_counter_ns
from typing import Any, NamedTuple

from perfwatch.errors import UnavailableError
from perfwatch.readers.trtexec.log_results import enqueue_bound
from perfwatch.runners.advice import NoBackendError, drivers_cuda, install_advice
from perfwatch.runners.protocol import Round

Enqueue = Callable[[], None]

# Enough work is queued to cover this long a pause in Python.
_QUEUE_MS = 4.0
_QUEUE_DEPTHS = (2, 16)
_OUT_OF_MEMORY = "The GPU is out of memory: try smaller shapes or a lower `workspace_mib`, or free it."


class CudaDevice(NamedTuple):
    name: str
    compute_capability: str
    sms: int
    memory_mib: int
    memory_clock_ghz: float | None
    uuid: str
    pci_bus_id: str | None
    cuda_version: str  # the newest that the driver supports


class _EventTimes(NamedTuple):
    """One of each for each inference."""

    compute_ms: list[float]
    host_ms: list[float]  # with the copies; empty where none are made
    enqueue_ms: list[float]


def _runtime() -> Any:
    try:
        from cuda.bindings import runtime
    except ImportError as error:
        raise NoBackendError(
            f"cuda-bindings cannot be imported. {install_advice('tensorrt')}", str(error)
        ) from error
    return runtime


def _checked(answer: tuple[Any, ...]) -> Any:
    if error := answer[0]:
        remedy = _OUT_OF_MEMORY if error.name == "cudaErrorMemoryAllocation" else "Run `perfwatch doctor`."
        raise UnavailableError(f"CUDA failed with {error.name}. {remedy}")
    return answer[-1]


def describe_device(index: int) -> CudaDevice:
    """Makes no context, so it disturbs nobody who is on the GPU."""
    cuda = _runtime()
    try:
        error, count = cuda.cudaGetDeviceCount()
    except (RuntimeError, OSError) as missing:  # some releases raise where the driver's library is missing
        raise NoBackendError("no NVIDIA driver was found.", str(missing)) from missing
    if error or not count:
        raise NoBackendError(_why_no_gpu(error.name))
    if index >= count:
        raise UnavailableError(
            f"there is no GPU {index}: CUDA sees {count}. Correct `device` under [runner]."
        )
    properties = _checked(cuda.cudaGetDeviceProperties(index))
    error, bus_id = cuda.cudaDeviceGetPCIBusId(32, index)
    no_clock, clock_khz = cuda.cudaDeviceGetAttribute(cuda.cudaDeviceAttr.cudaDevAttrMemoryClockRate, index)
    version = _checked(cuda.cudaDriverGetVersion())
    return CudaDevice(
        name=_text(properties.name),
        compute_capability=f"{properties.major}.{properties.minor}",
        sms=properties.multiProcessorCount,
        memory_mib=properties.totalGlobalMem >> 20,
        memory_clock_ghz=None if no_clock else clock_khz / 1e6,
        uuid=f"GPU-{uuid.UUID(bytes=bytes(properties.uuid.bytes))}",
        pci_bus_id=None if error else _text(bus_id),
        cuda_version=f"{version // 1000}.{version % 1000 // 10}",
    )


def _why_no_gpu(error_name: str) -> str:
    newest = drivers_cuda()
    if newest and error_name == "cudaErrorInsufficientDriver":
        return (
            f"the driver runs CUDA {newest} at most, which is too old for this cuda-bindings. "
            f"{install_advice('tensorrt')} Where TensorRT is installed already, take `gpu-cu12` instead."
        )
    return (
        f"no GPU was found ({error_name}). Check the driver with nvidia-smi, CUDA_VISIBLE_DEVICES, "
        "and that a container was started with --gpus all."
    )


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace").strip()


def use_device(index: int) -> None:
    _checked(_runtime().cudaSetDevice(index))


class Stream:
    """A stream, with the memory, graphs and events that are used on it. `close` frees them all."""

    def __init__(self) -> None:
        self._cuda = cuda = _runtime()
        self._owned = ExitStack()
        self._stream = self._own(cuda.cudaStreamCreate(), cuda.cudaStreamDestroy)
        self._events = [
            [self._own(cuda.cudaEventCreate(), cuda.cudaEventDestroy) for _ in range(4)]
            for _ in range(max(_QUEUE_DEPTHS))
        ]
        self._depth = min(_QUEUE_DEPTHS)
        self._uploads: list[Enqueue] = []
        self._downloads: list[Enqueue] = []
        self._sent = 0
        self._times = _EventTimes([], [], [])
        self.handle = int(self._stream)

    def _own(self, answer: tuple[Any, ...], release: Callable[[Any], object]) -> Any:
        resource = _checked(answer)
        self._owned.callback(release, resource)
        return resource

    def close(self) -> None:
        self._cuda.cudaStreamSynchronize(self._stream)
        self._owned.close()

    def synchronize(self) -> None:
        _checked(self._cuda.cudaStreamSynchronize(self._stream))

    def allocate(self, size: int) -> int:
        """An empty tensor needs an address too."""
        return int(self._own(self._cuda.cudaMalloc(max(size, 1)), self._cuda.cudaFree))

    def upload(self, array: Any) -> int:
        address = self.allocate(array.nbytes)
        self.overwrite(address, array)
        return address

    def overwrite(self, address: int, array: Any) -> None:
        to_device = self._cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        _checked(self._cuda.cudaMemcpy(address, array.ctypes.data, array.nbytes, to_device))

    def download(self, address: int, array: Any) -> None:
        to_host = self._cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        _checked(self._cuda.cudaMemcpy(array.ctypes.data, address, array.nbytes, to_host))

    def copy_with_each_launch(self, address: int, size: int, is_input: bool) -> None:
        """From or to pinned memory, which starts with what the device holds."""
        cuda, kinds = self._cuda, self._cuda.cudaMemcpyKind
        host = int(self._own(cuda.cudaMallocHost(max(size, 1)), cuda.cudaFreeHost))
        down = (host, address, size, kinds.cudaMemcpyDeviceToHost, self._stream)
        up = (address, host, size, kinds.cudaMemcpyHostToDevice, self._stream)
        _checked(cuda.cudaMemcpyAsync(*down))
        copies, arguments = (self._uploads, up) if is_input else (self._downloads, down)
        copies.append(lambda: _checked(cuda.cudaMemcpyAsync(*arguments)))

    def capture(self, enqueue: Callable[[], bool]) -> Enqueue | None:
        """What `enqueue` does, as a CUDA graph; None where it does something that a graph cannot hold."""
        cuda, stream = self._cuda, self._stream
        _checked(
            cuda.cudaStreamBeginCapture(stream, cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal)
        )
        try:
            enqueued = enqueue()
        finally:
            error, graph = cuda.cudaStreamEndCapture(stream)
        if not error:
            self._owned.callback(cuda.cudaGraphDestroy, graph)
        if enqueued and not error:
            error, executable = cuda.cudaGraphInstantiate(graph, 0)
            if not error:
                self._owned.callback(cuda.cudaGraphExecDestroy, executable)
                return lambda: _checked(cuda.cudaGraphLaunch(executable, stream))
        cuda.cudaGetLastError()
        return None

    def time(self, launch: Enqueue, seconds: float, min_count: int) -> Round:
        return time_streams([(self, launch)], seconds, min_count)

    def answer(self, launch: Enqueue) -> None:
        """One inference with its copies, to its end."""
        for step in (*self._uploads, launch, *self._downloads):
            step()
        self.synchronize()

    def send(self, launch: Enqueue) -> None:
        """An event on each side of the launch, with several launches in flight.

        The GPU reaches a start event only when the launch behind it is already queued, so Python's
        time falls outside the span.
        """
        record, stream = self._cuda.cudaEventRecord, self._stream
        if self._sent >= self._depth:
            self._collect_oldest()
        before, start, end, after = self._events[self._sent % self._depth]
        if self._uploads or self._downloads:
            _checked(record(before, stream))
        for copy in self._uploads:
            copy()
        _checked(record(start, stream))
        began_ns = perf_counter_ns()
        launch()
        self._times.enqueue_ms.append((perf_counter_ns() - began_ns) / 1e6)
        _checked(record(end, stream))
        for copy in self._downloads:
            copy()
        if self._uploads or self._downloads:
            _checked(record(after, stream))
        self._sent += 1

    def _collect_oldest(self) -> None:
        cuda, has_copies = self._cuda, bool(self._uploads or self._downloads)
        before, start, end, after = self._events[len(self._times.compute_ms) % self._depth]
        _checked(cuda.cudaEventSynchronize(after if has_copies else end))
        self._times.compute_ms.append(_checked(cuda.cudaEventElapsedTime(start, end)))
        if has_copies:
            self._times.host_ms.append(_checked(cuda.cudaEventElapsedTime(before, after)))

    def collect(self) -> _EventTimes:
        """The times of all that was sent, but for the first, which met an idle GPU."""
        while len(self._times.compute_ms) < self._sent:
            self._collect_oldest()
        times = self._times
        self._sent, self._times = 0, _EventTimes([], [], [])
        wanted = math.ceil(_QUEUE_MS / max(times.compute_ms[-1], 1e-3))
        self._depth = min(max(wanted, min(_QUEUE_DEPTHS)), max(_QUEUE_DEPTHS))
        return _EventTimes(times.compute_ms[1:], times.host_ms[1:], times.enqueue_ms[1:])


def time_streams(launches: Sequence[tuple[Stream, Enqueue]], seconds: float, min_count: int) -> Round:
    sent, began = 0, time.perf_counter()
    while sent <= min_count or time.perf_counter() - began < seconds:
        for stream, launch in launches:
            stream.send(launch)
        sent += 1
    collected = [stream.collect() for stream, _ in launches]
    wall_s = (time.perf_counter() - began) * (sent - 1) / sent
    compute_ms = [ms for times in collected for ms in times.compute_ms]
    host_ms = [ms for times in collected for ms in times.host_ms]
    enqueue_ms = [ms for times in collected for ms in times.enqueue_ms]
    return Round(compute_ms, wall_s, host_ms, enqueue_bound(median(enqueue_ms), median(compute_ms)))
