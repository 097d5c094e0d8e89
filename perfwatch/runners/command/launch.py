"""One start of a user's command: its process, its folder, and the pipes to `perfwatch.benchmark`."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from perfwatch.errors import UnavailableError
from perfwatch.program.serving import FOLDER_VARIABLE, REPLIES, REQUESTS
from perfwatch.runners.child.processes import describe_exit, last_lines, process_group
from perfwatch.runners.command.usage import STARTUP, command_listing_into, linker_log_in, listing_into
from perfwatch.runners.protocol import Job

_SHELL_SIGNAL_BASE = 128
_NOT_FOUND = 127

Reply = dict[str, Any]


class RunningProgram:
    def __init__(
        self,
        supervisor: "subprocess.Popen[bytes]",
        folder: Path,
        pipes: Mapping[str, IO[bytes]],
        log: IO[bytes],
        began: float,
        is_old_copy: bool,
    ) -> None:
        self.folder = folder
        self.peak_memory_bytes: int | None = None  # known once it has ended
        self.has_ended = False
        self._supervisor, self._pipes, self._log = supervisor, pipes, log
        self._is_old_copy = is_old_copy
        self.began_at = folder.stat().st_mtime  # by the clock that dates files
        self._began = began

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._began

    @property
    def process_group(self) -> int:
        return self._supervisor.pid

    @property
    def result_file(self) -> Path:
        return self.folder / "result.json"

    def send(self, kind: str, **fields: object) -> None:
        self._pipes[REQUESTS].write(json.dumps({"kind": kind, **fields}).encode() + b"\n")

    def receive(self, limit_s: float | None = None) -> Reply | None:
        """None once the command has ended well, or after `limit_s`. Raises where it has failed."""
        replies, ending = self._pipes[REPLIES], self._supervisor.stdout
        assert ending is not None
        line = bytearray()
        while not line.endswith(b"\n"):
            ready, _, _ = select.select([replies, ending], [], [], limit_s)
            if replies not in ready:
                if ready:
                    self._take_ending(ending.readline())
                return None
            line += replies.read(2**16)
        if line.count(b"\n") > 1:
            raise self.second_benchmark()
        reply: Reply = json.loads(line)
        return reply

    def _take_ending(self, line: bytes) -> None:
        self.has_ended = True
        code, peak_kib = map(int, line.split()) if line else (self._supervisor.wait(), 0)
        self.peak_memory_bytes = peak_kib * 1024 if peak_kib and sys.platform == "linux" else None
        if code == _NOT_FOUND:
            raise self.failure("`command` names a program that is not found. Check it, `prepare` and PATH.")
        if code - _SHELL_SIGNAL_BASE in signal.valid_signals():
            code = _SHELL_SIGNAL_BASE - code
        if code:
            raise self.failure(f"the program {describe_exit(code)}. Run its `command` by hand to see why.")

    def failure(self, message: str) -> UnavailableError:
        if self._is_old_copy:
            message = f"in the old commit's fresh checkout, {message}"
        return UnavailableError(message, last_lines(self._log))

    def second_benchmark(self) -> UnavailableError:
        return UnavailableError(
            "the program calls `perfwatch.benchmark` more than once. "
            "Give each function a model or a workload of its own, with a `command` that picks it."
        )

    def pause(self) -> None:
        """Threads that spin or poll would otherwise slow the other side of a pair as much as their own."""
        with suppress(ProcessLookupError):
            os.killpg(self.process_group, signal.SIGSTOP)
            os.kill(self._supervisor.pid, signal.SIGCONT)

    def resume(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process_group, signal.SIGCONT)


@contextmanager
def launched(job: Job, variables: Mapping[str, str], is_survey: bool = False) -> Iterator[RunningProgram]:
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="perfwatch-")))
        pipes = {}
        for name in (REQUESTS, REPLIES):
            os.mkfifo(folder / name)
            # Open at both ends, so that opening waits for nobody.
            pipes[name] = held.enter_context(open(folder / name, "r+b", buffering=0))
        log = held.enter_context(tempfile.TemporaryFile())
        command = command_listing_into(folder, job)
        began = time.monotonic()  # on a busy machine, a quick program may end before this goes on
        supervisor = held.enter_context(
            process_group(
                [sys.executable, "-I", "-S", str(STARTUP / "supervisor.py"), command],
                cwd=job.folder,
                env={**_environment(job, folder, is_survey), **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        )
        launch = RunningProgram(supervisor, folder, pipes, log, began, is_old_copy=job.old_tree is not None)
        held.callback(launch.resume)
        yield launch


def _environment(job: Job, folder: Path, is_survey: bool) -> dict[str, str]:
    inherited = job.environment()
    if job.machine.device:  # the program's first GPU must be the one that is named, held and watched
        visible = inherited.get("CUDA_VISIBLE_DEVICES", "").split(",")
        is_listed = job.machine.device < len(visible)
        inherited["CUDA_VISIBLE_DEVICES"] = (
            visible[job.machine.device] if is_listed else str(job.machine.device)
        )
    return inherited | {
        **listing_into(folder, job, is_survey),
        **(linker_log_in(folder) if is_survey else {}),
        "PERFWATCH_RESULT": str(folder / "result.json"),
        FOLDER_VARIABLE: str(folder),
    }
