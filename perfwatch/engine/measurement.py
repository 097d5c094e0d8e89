"""What a runner or a reader observed. Nothing here is derived, so stored values never go stale."""

import math
from collections.abc import Sequence
from statistics import median

from msgspec import Struct

from perfwatch.backends import EXPORTS_BACKEND
from perfwatch.engine.model_graph import ModelGraph
from perfwatch.engine.outputs import Outputs, Score

MAX_KEPT_SAMPLES = 100
# A mode leaves these out, so that it equals the mode of a run from before they were read.
MODE_DEFAULTS = {"inference_streams": "1", "idle_time_ms": "0", "implicit_batch": "1"}
_TAIL_SAMPLES = 100  # of fewer, the 99th percentile is the one slowest
_OVERLAP = 1.2  # inferences under way at a time, above which there were several


class Observed(Struct, frozen=True, omit_defaults=True):
    """Base of stored types. Defaults are left out, so a new optional field changes no run's id."""


class Timing(Observed, frozen=True, kw_only=True):
    """GPU compute time of inferences made without the layer profiler."""

    median_ms: float
    mean_ms: float | None = None
    min_ms: float | None = None
    max_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    count: int | None = None
    throughput_qps: float | None = None
    samples_ms: tuple[float, ...] = ()  # evenly thinned, in time order
    host_median_ms: float | None = None  # with the copies to and from the GPU, where those were made
    enqueue_bound_ms: float | None = None  # the host's time to enqueue one, where that was the limit

    def __post_init__(self) -> None:
        if not 0 < self.median_ms < math.inf:  # also rejects NaN, which would pass any gate
            raise ValueError(f"the median time must be positive and finite, not {self.median_ms}")

    @property
    def tail_ratio(self) -> float | None:
        is_known = self.p99_ms and (self.count or _TAIL_SAMPLES) >= _TAIL_SAMPLES
        return (self.p99_ms or 0) / self.median_ms if is_known else None

    @property
    def mean_ratio(self) -> float | None:
        return self.mean_ms / self.median_ms if self.mean_ms else None

    @classmethod
    def from_samples(
        cls, samples_ms: Sequence[float], throughput_qps: float | None = None, host_ms: Sequence[float] = ()
    ) -> "Timing":
        """Summarise one time for each inference. Raises ValueError if they cannot be times."""
        if not samples_ms or not all(0 <= ms < math.inf for ms in (*samples_ms, *host_ms)):
            raise ValueError("inference times must be present, finite and not negative")
        ordered = sorted(samples_ms)
        count = len(ordered)
        return cls(
            median_ms=median(ordered),
            mean_ms=math.fsum(ordered) / count,
            min_ms=ordered[0],
            max_ms=ordered[-1],
            p90_ms=ordered[math.ceil(0.90 * count) - 1],
            p99_ms=ordered[math.ceil(0.99 * count) - 1],
            count=count,
            throughput_qps=throughput_qps,
            samples_ms=tuple(samples_ms[:: math.ceil(count / MAX_KEPT_SAMPLES)]),
            host_median_ms=median(host_ms) if host_ms else None,
        )


def may_have_overlapped(latency_ms: float | None, throughput_qps: float | None) -> bool:
    """For a run that names no stream count or batch, as none did before they were read."""
    return not (latency_ms and throughput_qps) or latency_ms * throughput_qps / 1000 > _OVERLAP


class Profile(Observed, frozen=True, kw_only=True):
    """The layer profiler's rows, as columns. Names may repeat."""

    names: tuple[str, ...]
    mean_ms: tuple[float, ...]
    median_ms: tuple[float, ...] | None = None
    iterations: int | None = None
    omits_idle_layers: bool = False  # a log's table leaves out the layers that took 0 ms

    def __post_init__(self) -> None:
        for times in (self.mean_ms,) if self.median_ms is None else (self.mean_ms, self.median_ms):
            if len(times) != len(self.names):
                raise ValueError("a profile needs one time for each layer name")
            if not math.isfinite(sum(times)) or min(times, default=0) < 0:
                raise ValueError("layer times must be finite and not negative")


class PairedProfiles(Observed, frozen=True, kw_only=True):
    """Two engines profiled alternately: a mean time for each row of either run's own profile."""

    base_run_id: str
    base_ms: tuple[float, ...]
    head_ms: tuple[float, ...]

    def __post_init__(self) -> None:
        if not all(0 < sum(times) < math.inf and min(times) >= 0 for times in (self.base_ms, self.head_ms)):
            raise ValueError("paired layer times must be present, finite and not negative")


class Device(Observed, frozen=True, kw_only=True):
    """Where it ran. `name` keys the series, so it includes a MIG profile, power mode or DLA core."""

    name: str | None = None
    properties: dict[str, str | int | float] = {}


class Build(Observed, frozen=True, kw_only=True):
    """What the engine was made from, and what came out."""

    model_hash: str | None = None  # the ONNX file and its external data
    graph_hash: str | None = None  # the same without metadata
    options_hash: str | None = None
    engine_hash: str | None = None  # of the built engine's bytes
    cache_key: str | None = None  # finds the engine again in a runner's cache
    options: dict[str, str] = {}
    engine_bytes: int | None = None
    device_memory_bytes: int | None = None
    build_s: float | None = None
    had_timing_cache: bool | None = None
    was_left_in_place: bool = False  # `prepare` ran, and did not write the model, which git does not track
    # Of a program: a hash of each file of the checkout that it uses and git lacks, by a hash of its name.
    untracked_files: dict[str, str] = {}


class Health(Observed, frozen=True, kw_only=True):
    """The state of the machine during the measurement."""

    disturbances: tuple[str, ...] = ()  # a phrase each; any makes the timings untrustworthy
    readings: dict[str, str | int | float] = {}


class Process(Observed, frozen=True, kw_only=True):
    """What it took the process that ran the engine or the program."""

    peak_memory_bytes: int | None = None  # resident on the host
    first_answer_s: float | None = None  # from loading the engine, or starting the program


class Measurement(Observed, frozen=True, kw_only=True):
    """One engine, measured once. Any part may be missing."""

    backend: str = EXPORTS_BACKEND.name
    layer_info: str | None = None  # valid JSON in TensorRT's schema, as exported
    profile: Profile | None = None
    paired_profiles: PairedProfiles | None = None
    timing: Timing | None = None
    model_graph: ModelGraph | None = None
    optimization_profile: int = 0
    inputs: dict[str, tuple[int, ...]] = {}  # the measured shapes, by input name
    device: Device = Device()
    build: Build = Build()
    health: Health = Health()
    tools: dict[str, str] = {}  # versions: TensorRT, driver, CUDA, plugins (a hash), ...
    mode: dict[str, str] = {}  # how it was timed: cuda_graph, spin_wait, data_transfers, ...
    profile_failure: str | None = None  # why a runner stored it without layers
    outputs: Outputs | None = None
    score: Score | None = None
    process: Process | None = None

    @property
    def streams(self) -> int:
        written = self.mode.get("inference_streams", "")
        return int(written) if written.isdecimal() else 1

    @property
    def interval_ms(self) -> float | None:
        """The time from one result to the next, where streams overlap and their own times say little."""
        throughput = self.timing and self.timing.throughput_qps
        return 1000 / throughput if throughput and self.streams > 1 else None

    @property
    def workload(self) -> str:
        """The backend, with all but the shapes that makes a series of its own: `trtexec, 4 streams`."""
        batch = None if self.inputs else self.mode.get("implicit_batch")
        parts = (
            self.backend,
            self.streams > 1 and f"{self.streams} streams",
            batch and f"batch {batch}",
            "rate_hz" in self.mode and f"{self.mode['rate_hz']} Hz",
            self.mode.get("arrivals") == "poisson" and "Poisson arrivals",
            self.mode.get("layer_times") == "summed" and "summed trace",
        )
        return ", ".join(part for part in parts if part)

    @property
    def shapes(self) -> str | None:
        """The inputs' dimensions without their names, in a fixed order: `1x128,32x3x224x224`."""
        return ",".join("x".join(map(str, dims)) or "scalar" for dims in sorted(self.inputs.values())) or None
