"""What every backend offers. Caching, rounds, pairing and health are the same for all, and live above it."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.backends import BACKENDS, Backend
from perfwatch.engine.measurement import Device, Process, Profile
from perfwatch.engine.model_graph import Dims
from perfwatch.errors import UnavailableError
from perfwatch.program.schedule import Schedule
from perfwatch.readers.wrappers.deployed import Span
from perfwatch.settings.machine import MachineSettings
from perfwatch.settings.model import ModelSettings

if TYPE_CHECKING:
    from perfwatch.engine.tensors.inferred import Array, Tensors
    from perfwatch.runners.build.shapes import DeclaredInput

Shapes = Mapping[str, Dims]
Say = Callable[[str], None]  # tells the user of progress


class RefusedEngineError(UnavailableError):
    """The backend will not load an engine's file."""


class OldTree(NamedTuple):
    """Where an earlier commit is checked out, and where the user's own checkout is."""

    root: Path
    checkout: Path


class Job(Struct, frozen=True, kw_only=True):
    """One model to build and measure."""

    name: str
    model: ModelSettings
    machine: MachineSettings
    folder: Path  # absolute; the model's paths are relative to it
    cache_dir: Path
    old_tree: OldTree | None = None
    variables: Mapping[str, str] = {}  # of the environment, where its commands need others than ours
    was_left_in_place: bool = False  # `prepare` ran, and did not write the model
    sources_hash: str = ""  # of a program, before its `prepare` ran
    prepare_variables: tuple[str, ...] = ()  # the names of those that its `prepare` may read
    read_by_prepare: tuple[Path, ...] = ()  # as far as its Pythons tell
    min_inferences: int = 0  # that a budget needs to have timed
    # What a program's survey adds.
    used_files: tuple[Path, ...] = ()  # that it was seen to load or read
    tracked_used_files: tuple[Path, ...] = ()
    named_files: tuple[Path, ...] = ()  # that git tracks and its code names; native code may read them
    shared_files: tuple[Path, ...] = ()  # which count as its tools where they lie outside the checkout
    prepared_files: tuple[Path, ...] = ()  # those that its `prepare` wrote, or it did itself
    source_data_hash: str = ""  # of what it may have made them from
    untracked_files: Mapping[str, str] = {}  # as `Build` has them
    variables_hash: str = ""
    calls_server: bool = False  # one that an earlier step of the job started
    test_id: str = ""  # by which this commit's pytest knows the `part`
    cycle: int | None = None  # calls until its answers repeat, once an earlier launch has shown that
    # What a wrapper round the engine adds: see `runners.build.unwrap`.
    part: str | None = None  # which one, where `engine` holds several or `command` has several tests
    plan_span: Span | None = None  # where in `engine` the plan lies, unless it is the whole file
    optimization_profile: int = 0
    leading_dims: Dims = ()  # of the first input, where the wrapper knows its size but not its name
    # What an experiment adds.
    fresh_build: str | None = None  # a name for a build that uses no cached engine and no cached timings
    wall_clock: bool = False  # even for one thread on a CPU, since it is compared with several

    @property
    def preparing(self) -> "Job":
        """With `prepare` as its program."""
        return replace(
            self, model=replace(self.model, command=self.model.prepare), used_files=self.read_by_prepare
        )

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.model.backend]

    def environment(self) -> dict[str, str]:
        """That of its commands."""
        return {**os.environ, **self.variables}

    def holds(self, path: Path) -> bool:
        """Whether a file is the project's own, and not of an environment that lies inside it."""
        folders = (self.folder, *(self.old_tree or ()))
        is_inside = any(path.resolve().is_relative_to(folder.resolve()) for folder in folders)
        return is_inside and "site-packages" not in path.parts

    def path(self, written: str) -> Path:
        return self.folder / Path(written).expanduser()

    @property
    def prebuilt_engine(self) -> Path | None:
        written = self.model.prebuilt_engine
        return self.path(written) if written else None

    @property
    def plugin_paths(self) -> list[Path]:
        return [self.path(plugin) for plugin in self.model.plugins]


class ShapeRange(NamedTuple):
    """One input's part of an optimisation profile."""

    min: Dims
    opt: Dims
    max: Dims


class Platform(NamedTuple):
    """The device and the tools, as far as the backend can tell without running anything on it."""

    device: Device
    tools: dict[str, str]
    signature: tuple[str, ...]  # all that makes an engine or a timing cache unfit for another machine
    is_gpu: bool = True
    uuid: str | None = None  # GPU-xxxxxxxx-...
    pci_bus_id: str | None = None
    product: str | None = None  # the driver's name for it, without a power mode or DLA core


class Pace(NamedTuple):
    """How finely timing is split, which depends on what starting a round costs."""

    rounds: int  # of a measurement
    turn_s: float | None  # of a pair. None where a turn is as good as a round: the fewest fill `duration_s`
    turns: int  # that each side takes in one process
    min_launches: int
    max_launches: int
    profiled_launches: int
    profiles: int = 1  # that each side takes in one process
    min_per_turn: int = 3
    # A function may take another sample in each call, so both sides of a pair make the same calls.
    keeps_step: bool = False
    cycle: int = 1  # calls until it takes the same sample again, where that is known


IN_PROCESS_PACE = Pace(rounds=5, turn_s=0.02, turns=20, min_launches=4, max_launches=8, profiled_launches=8)


class Round(NamedTuple):
    samples_ms: list[float]  # one for each inference
    wall_s: float
    host_ms: Sequence[float] = ()  # the same with the copies to and from the GPU, where those are made
    enqueue_bound_ms: float | None = None  # the host's time to enqueue one, where that was the limit


def schedule_of(model: ModelSettings) -> Schedule | None:
    return Schedule(model.rate_hz, model.arrivals) if model.rate_hz else None


def rate_mode(model: ModelSettings) -> dict[str, str]:
    """The part of a session's `mode` that makes each rate a series of its own."""
    return {"rate_hz": f"{model.rate_hz:g}", "arrivals": model.arrivals} if model.rate_hz else {}


class Inspection(NamedTuple):
    layer_info: str | None
    profile: Profile | None
    device_memory_bytes: int | None = None


class Session(Protocol):
    """A loaded engine, with its inputs in place."""

    @property
    def pace(self) -> Pace: ...

    @property
    def mode(self) -> dict[str, str]:
        """How inferences were really made. Final once `time` has been called."""

    @property
    def inputs(self) -> dict[str, Dims]:
        """Likewise final only then."""

    @property
    def optimization_profile(self) -> int: ...

    def warm_up(self, seconds: float) -> None: ...

    def time(self, seconds: float, min_count: int) -> Round:
        """Infer without the profiler until both minimums are reached."""

    def inspect(self) -> Inspection:
        """Make a separate, profiled pass. Nothing is timed after the first."""

    @property
    def fed(self) -> Mapping[str, "DeclaredInput"]:
        """The inputs that `infer` takes. Any others get values from the backend or the program itself."""

    def infer(self, feed: "Tensors") -> Mapping[str, "Array | None"]:
        """One inference's whole outputs; None for one that cannot be read. `feed` may have other types."""


@runtime_checkable
class ProgramSession(Session, Protocol):
    """It has a process of its own, and tools that are only known once that has started."""

    @property
    def tools(self) -> dict[str, str]: ...

    def process(self) -> Process: ...


def tools_of(session: Session) -> dict[str, str]:
    return session.tools if isinstance(session, ProgramSession) else {}


class Runner(Protocol):
    """Making one raises UnavailableError where its tools or its device are missing."""

    platform: Platform

    def build(self, job: Job, ranges: Mapping[str, ShapeRange], engine: Path, timing_cache: Path) -> None:
        """Write `engine`, and any files that it needs beside it. `timing_cache` may not exist yet."""

    def load(self, job: Job, engine: Path, shapes: Shapes) -> AbstractContextManager[Session]: ...


class Reporter(Protocol):
    """Where a job tells of its progress."""

    def say(self, message: str) -> None: ...

    def keep(self, result: object) -> None:
        """What stands in for the next result, should the process die or hang before that."""

    def waiting(self, message: str) -> AbstractContextManager[None]:
        """Stops the time limit's clock: the wait is for another job, which has a limit of its own."""
