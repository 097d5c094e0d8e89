"""A child process, so that a crash or a hang costs one model and not the whole run.

The parent sends requests, and the child answers each with its steps, its results and how it ended.
"""

import mmap
import os
import pickle
import queue
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any, TypeVar

from perfwatch.errors import UnavailableError, explained
from perfwatch.runners.child.processes import Clock, describe_exit, last_lines, process_group
from perfwatch.runners.protocol import Reporter

A = TypeVar("A")
R = TypeVar("R")

# The child imports from where we do, and not from the user's folder as `python -m` would.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_LEAVING_S = 10
_DISMISSED = 75
_MOST_PADDING = 2**21
_PADDING: list[object] = []


class Child(ExitStack):
    """Its requests raise the child's PerfwatchError, or UnavailableError if it dies or takes too long."""

    def __init__(
        self, limit_s: float, progress: Callable[[str], None], environment: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        self._limit_s, self._clock = limit_s, Clock(limit_s, progress)
        self._log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = self.enter_context(process_group(command, stderr=self._log, env=environment, **pipes))
        self.callback(self._leave)
        self._unanswered = 0
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=_receive, args=(self._process.stdout, self._messages), daemon=True).start()

    def stream(self, task: Callable[[A, Reporter], Iterable[R]], argument: A) -> Iterator[R]:
        """The task's results, as they come."""
        self._send("stream", task, argument)
        return self._answer()

    def host(self, make: Callable[[A, Reporter], AbstractContextManager[object]], argument: A) -> None:
        """Have it make an object, and keep that in a new process. Does not wait, so several start at once."""
        self._send("host", make, argument)

    def dismiss(self) -> None:
        """End the object, and its process. The child stays, so that the next needs no imports."""
        self._send("dismiss", None, None)
        list(self._answer())

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the object that it hosts."""
        while self._unanswered:
            list(self._answer())
        self._send("ask", method, arguments)
        [result] = self._answer()
        return result

    def _send(self, *request: object) -> None:
        assert self._process.stdin is not None
        self._unanswered += 1
        with suppress(BrokenPipeError):  # the answer will tell what became of it
            self._process.stdin.write(pickle.dumps(request))
            self._process.stdin.flush()

    def _answer(self) -> Iterator[Any]:
        kept: list[Any] = []
        while True:
            kind, value = self._next_message()
            if kind == "result":
                kept = []
                yield value
            elif kind == "kept":
                kept = [value]
            elif kind == "step":
                self._clock.begin(value)
            elif kind == "paused":
                self._clock.paused = value
            elif kind == "done":
                self._unanswered -= 1
                return
            elif kind == "error":
                self._unanswered -= 1
                error, trace = value
                raise error from _ChildError(trace)
            else:
                yield from kept
                raise UnavailableError(self._cause(is_late=kind == "late"), last_lines(self._log))

    def _next_message(self) -> tuple[str, Any]:
        while True:
            try:
                return self._messages.get(timeout=self._clock.tick())
            except TimeoutError:
                return "late", None
            except queue.Empty:
                if self._process.poll() is not None and self._messages.empty():
                    return "gone", None  # something that it started still holds the pipe

    def _cause(self, is_late: bool) -> str:
        if is_late:
            return (
                f"gave up after {self._limit_s:g} s, while {self._clock.step}. "
                "If it needs longer, raise `timeout_s` under [runner]."
            )
        try:
            fate = describe_exit(self._process.wait(_LEAVING_S))
        except subprocess.TimeoutExpired:
            fate = "stopped answering"
        return f"the child process {fate} while {self._clock.step}."

    def _leave(self) -> None:
        """One that is idle may tidy up. One that is busy is ended with its group."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        if not self._unanswered:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_LEAVING_S)


def run_isolated(
    task: Callable[[A, Reporter], Iterable[R]], argument: A, limit_s: float, progress: Callable[[str], None]
) -> Iterator[R]:
    """One task, in a child of its own."""
    with Child(limit_s, progress) as child:
        yield from child.stream(task, argument)


class _ChildError(Exception):
    """Carries the child's traceback to --debug."""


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
    """The child's end."""
    reporter = _PipeReporter(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # plugins print
    send_result, hosted = partial(reporter.send, "result"), None
    with ExitStack() as held:
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            try:
                kind, called, argument = pickle.load(sys.stdin.buffer)
                if kind == "stream":
                    for result in called(argument, reporter):
                        send_result(result)
                elif kind == "host":
                    made = called(argument, reporter)
                    if _continues_in_a_fork():
                        hosted = held.enter_context(made)
                elif kind == "dismiss":
                    held.close()
                    if hasattr(os, "fork"):
                        os._exit(_DISMISSED)  # the process that it was forked from answers
                else:
                    send_result(getattr(hosted, called)(*argument))
            except Exception as error:
                reporter.send("error", (explained(error), traceback.format_exc()))
            else:
                reporter.send("done")
    # The work is done, and GPU libraries are known to crash or hang as the interpreter shuts down.
    os._exit(0)


def _continues_in_a_fork() -> bool:
    """True in the new process. This one waits, and goes on if that is dismissed or else ends as it did."""
    if not hasattr(os, "fork"):
        return True
    if not (pid := os.fork()):
        # Each must lie elsewhere in memory, as a new process does. Or all would share one stroke of luck.
        _PADDING.append(mmap.mmap(-1, 1 + secrets.randbelow(_MOST_PADDING)))
        _PADDING.append(bytearray(secrets.randbelow(_MOST_PADDING // 32)))
        return True
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code == _DISMISSED:
        return False
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
