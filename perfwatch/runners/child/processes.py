"""Start, watch and end the processes that do a job's risky work."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NoReturn

HEARTBEAT_S = 30.0
_TAIL_BYTES = 4096
_TAIL_LINES = 8
_GRACE_S = 3.0


@contextmanager
def process_group(command: str | list[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A process that, with all that it started, does not outlive the block."""
    with (
        _unwinding_on_signals(),
        subprocess.Popen(command, start_new_session=True, **options) as process,
        _watched(process),
    ):
        try:
            yield process
        finally:
            _end(process)


@contextmanager
def _watched(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """A kill leaves us no time to end the group. It closes this pipe, and a shell that waits there does."""
    if not hasattr(os, "killpg"):
        yield
        return
    script = f"read _; kill -s TERM -- -$0 && sleep {_GRACE_S:g} && kill -s KILL -- -$0"
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = ["/bin/sh", "-c", script, str(process.pid)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet) as watcher:
        try:
            yield
        finally:
            watcher.kill()


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default these end Python at once, with no scratch folder removed."""

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main and hasattr(signal, name)]
    handled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def _end(process: "subprocess.Popen[bytes]") -> None:
    if not hasattr(os, "killpg"):
        process.kill()
        return
    # A container's client passes on a request to stop, but cannot pass on a kill.
    give_up = time.monotonic() + _GRACE_S
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        try:
            # The whole group is waited for: a shell dies at once, while its command is still tidying up.
            while time.monotonic() < give_up:
                process.poll()
                os.killpg(process.pid, 0)
                time.sleep(0.01)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class Clock:
    """A time limit that can be paused, and that shows signs of life during long steps."""

    def __init__(self, limit_s: float, progress: Callable[[str], None]) -> None:
        self.step = "starting"
        self.paused = False
        self._left_s = limit_s
        self._progress = progress
        self._step_began = self._last_sign = self._last_tick = time.monotonic()

    def begin(self, step: str) -> None:
        self.step = step.partition("\n")[0]  # errors name the step, and must not quote outside text
        self._step_began = self._last_sign = time.monotonic()
        self._progress(step)

    def tick(self) -> float:
        """Seconds until the next tick is due. Raises TimeoutError once the limit is used up."""
        now = time.monotonic()
        if not self.paused:
            self._left_s -= now - self._last_tick
        self._last_tick = now
        if self._left_s <= 0:
            raise TimeoutError
        if now - self._last_sign >= HEARTBEAT_S:
            self._last_sign = now
            self._progress(f"{self.step} ({now - self._step_began:.0f} s so far)")
        return min(1.0, self._left_s)


def describe_exit(code: int) -> str:
    """Complete the sentence "The process ..."."""
    if code >= 0:
        return f"exited with code {code}"
    if -code == signal.SIGKILL:
        return "was killed (SIGKILL), most likely because the machine ran out of memory"
    try:
        return f"crashed ({signal.Signals(-code).name})"
    except ValueError:
        return f"crashed (signal {-code})"


def last_lines(log: IO[bytes]) -> str:
    """The end of a process's output, for an error's `outside`."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
    return "Its last output:\n" + "\n".join(lines[-_TAIL_LINES:]) if lines else ""
