"""Run a task in a child process, so that a crash or a hang costs one model and not the whole run."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

from perfwatch.errors import UnavailableError, explained
from perfwatch.runners.child.processes import Clock, describe_exit, last_lines, process_group
from perfwatch.runners.protocol import Reporter

A = TypeVar("A")
R = TypeVar("R")

# The child imports from where we do, and not from the user's folder as `python -m` would.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def run_isolated(
    task: Callable[[A, Reporter], Iterable[R]], argument: A, limit_s: float, progress: Callable[[str], None]
) -> Iterator[R]:
    """Yield the task's results as they come. Raises its PerfwatchError, or UnavailableError if it dies."""
    clock = Clock(limit_s, progress)
    command = [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tempfile.TemporaryFile() as log, process_group(command, stderr=log, **pipes) as child:
        assert child.stdin is not None
        with suppress(BrokenPipeError):
            pickle.dump((task, argument), child.stdin)
            child.stdin.flush()
        messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=_receive, args=(child.stdout, messages), daemon=True).start()
        kept: list[R] = []
        while True:
            try:
                kind, value = messages.get(timeout=clock.tick())
            except queue.Empty:
                if child.poll() is None or not messages.empty():
                    continue
                kind, value = "gone", None  # something that it started still holds the pipe
            except TimeoutError:
                kind, value = "late", None
            if kind == "result":
                kept = []
                yield value
            elif kind == "kept":
                kept = [value]
            elif kind == "step":
                clock.begin(value)
            elif kind == "paused":
                clock.paused = value
            elif kind == "error":
                error, trace = value
                raise error from _ChildError(trace)
            elif kind == "done":
                with suppress(subprocess.TimeoutExpired):
                    child.wait(10)
                return
            else:
                cause = (
                    f"gave up after {limit_s:g} s, while {clock.step}. "
                    "If it needs longer, raise `timeout_s` under [runner]."
                    if kind == "late"
                    else f"the child process {_fate(child)} while {clock.step}."
                )
                yield from kept
                raise UnavailableError(cause, last_lines(log))


class _ChildError(Exception):
    """Carries the child's traceback to --debug."""


def _fate(child: "subprocess.Popen[bytes]") -> str:
    try:
        return describe_exit(child.wait(10))
    except subprocess.TimeoutExpired:
        return "stopped answering"


def _receive(pipe: IO[bytes], messages: "queue.SimpleQueue[tuple[str, Any]]") -> None:
    with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
    messages.put(("gone", None))


class _PipeReporter:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe

    def send(self, kind: str, value: object = None) -> None:
        self._pipe.write(pickle.dumps((kind, value)))
        self._pipe.flush()

    def say(self, message: str) -> None:
        self.send("step", message)

    def keep(self, result: object) -> None:
        self.send("kept", result)

    @contextmanager
    def waiting(self, message: str) -> Iterator[None]:
        self.send("paused", True)
        self.say(message)
        try:
            yield
        finally:
            self.send("paused", False)


def serve() -> None:
    """The child's side."""
    reporter = _PipeReporter(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # plugins print
    try:
        task, argument = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_die_with_parent, daemon=True).start()
        for result in task(argument, reporter):
            reporter.send("result", result)
    except Exception as error:
        reporter.send("error", (explained(error), traceback.format_exc()))
    else:
        reporter.send("done")
    # The work is done, and GPU libraries are known to crash or hang as the interpreter shuts down.
    os._exit(0)


def _die_with_parent() -> None:
    """A cancelled CI job must not leave a process that holds the GPU."""
    while os.read(0, 1):
        pass
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGTERM)
    os._exit(1)
