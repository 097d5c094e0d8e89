"""One side of a pair: a setup, in a process of its own. The methods of `SideProcess` are the protocol."""

from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, cast

from perfwatch.engine.measurement import Measurement, Profile
from perfwatch.errors import UnavailableError
from perfwatch.program.process import current_core, move_to_core
from perfwatch.runners.backends import open_runner
from perfwatch.runners.build.cache import CachedEngine
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.protocol import Job, Pace, Platform, Reporter, Round, Runner, Session, Shapes, tools_of

if TYPE_CHECKING:
    from perfwatch.runners.command.driven import DrivenProgram


class Side(NamedTuple):
    """A setup that is ready to run."""

    job: Job
    engine: CachedEngine
    shapes: Shapes  # as they must be given to load the engine
    measurement: Measurement  # what it stands for
    borrowed: tuple[str, ...] = ()  # parts of that setup which are known to be today's instead


class SideProcess(ExitStack):
    """Lives in the side's process. Its methods are called in this order, and `time` and `profile` often."""

    _runner: Runner
    _session: Session

    def __init__(self, side: Side, reporter: Reporter) -> None:
        super().__init__()
        self._side, self._reporter = side, reporter
        import_module(side.job.backend.runner.partition(":")[0])  # while the other side does the same

    def open(self) -> Platform:
        """Before the device is held, since a runner's first look at it waits its turn."""
        self._runner = open_runner(self._side.job, self._reporter)
        return self._runner.platform

    def load(self) -> Pace:
        job, engine, shapes, *_ = self._side
        self._session = self.enter_context(self._runner.load(job, engine.path, shapes))
        return self._session.pace

    def first_answer(self) -> None:
        self._session.time(0, 1)

    def warm_up(self, seconds: float) -> None:
        self._session.warm_up(seconds)

    def time(self, seconds: float, min_count: int, core: int | None = None) -> tuple[Round, int | None]:
        """A turn that begins on that core of the CPU, and the core on which it ended."""
        session = self._session
        if hasattr(session, "core"):  # a program's function runs in yet another process
            session.core = core
            return session.time(seconds, min_count), session.core
        move_to_core(core)
        return session.time(seconds, min_count), current_core()

    def mode(self) -> dict[str, str]:
        """With the tools that only the session knows."""
        return self._session.mode | tools_of(self._session)

    def profile(self) -> Profile:
        profile, stored = self._session.inspect().profile, self._side.measurement.profile
        if not (profile and stored and profile.names == stored.names and any(profile.mean_ms)):
            raise UnavailableError("an engine has other layers than its stored run.")
        return profile

    def infer_alike(self, head: Side) -> str | None:
        """Infer the head's samples, and say where the cache has the whole outputs."""
        from perfwatch.runners.child.baseline_outputs import infer_alike

        assert head.measurement.outputs is not None
        return infer_alike(
            self._session, self._side.job, head.job, head.measurement.outputs, self._side.measurement
        )

    def fed(self) -> Mapping[str, DeclaredInput]:
        return dict(self._session.fed)

    def infer_as_baseline_did(self, inputs: Mapping[str, DeclaredInput], key: str | None) -> str | None:
        from perfwatch.runners.child.baseline_outputs import infer_as_baseline_did

        job, outputs = self._side.job, self._side.measurement.outputs
        assert outputs is not None
        return infer_as_baseline_did(self._session, job, outputs, inputs, key)

    def returned(self) -> object:
        """The outputs that a program's function gave in this launch."""
        return cast("DrivenProgram", self._session).inferred()

    def next_job(self) -> Job:
        """With what this launch of a program spares the later ones."""
        return cast("DrivenProgram", self._session).next_job

    def catch_up(self, calls: int) -> int:
        """Have a program's function called that often in all, and say how often it was."""
        return cast("DrivenProgram", self._session).catch_up(calls)
