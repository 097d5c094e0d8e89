"""A user's function, with all that it takes to time it to its real end."""

from collections.abc import Awaitable, Callable, Generator, Iterator
from functools import partial
from math import ceil
from time import monotonic
from typing import Any, NamedTuple

from perfwatch.errors import InputError
from perfwatch.program.gpu import GpuWork
from perfwatch.program.schedule import Schedule, time_flat_out
from perfwatch.program.stages import Recorder

_FEWEST_PROFILED, _MOST_PROFILED = 3, 2000
_CATCHING_UP_S = 3  # a function that needs longer is so much slower that its samples make no difference


class Stages(NamedTuple):
    times_ms: dict[str, list[float]]
    models: dict[str, str]


class TimedFunction:
    """Like an engine's layers, stages are timed in a pass of their own, and cost the latency nothing."""

    def __init__(self, function: Callable[[], object]) -> None:
        if not callable(function):
            raise InputError(
                f"`benchmark` was given a {type(function).__name__}. "
                "Pass the function itself, as in perfwatch.benchmark(frame), without calling it."
            )
        self._gpu = GpuWork.find()
        self.first_result = function()
        self._call, self._calls_made = function, 1
        if finish := _finisher(self.first_result):
            self.first_result = finish(self.first_result)
            self._call = lambda: finish(function())
        if self._gpu:
            self._gpu.find_contexts()
            self._gpu.wait()

    def call_again(self) -> object:
        result = self._call()
        self._calls_made += 1
        if self._gpu:
            self._gpu.wait()
        return result

    def time(
        self, seconds: float, min_count: int, schedule: Schedule | None = None
    ) -> tuple[list[float], float]:
        samples_ms, wall_s = (schedule.time if schedule else time_flat_out)(
            self._to_its_end(), seconds, min_count
        )
        self._calls_made += len(samples_ms)
        return samples_ms, wall_s

    def catch_up(self, calls: int) -> int:
        """Call it until it has been called that often in all, and say how often it has."""
        give_up = monotonic() + _CATCHING_UP_S
        while self._calls_made < calls and monotonic() < give_up:
            self.call_again()
        return self._calls_made

    def profile(self, seconds: float, schedule: Schedule | None = None, cycle: int = 1) -> Stages:
        recorder, call = Recorder(self._gpu.wait if self._gpu else None), self._to_its_end()
        recorded = partial(recorder.record, call, cycle)
        if schedule:
            schedule.time(recorded, seconds, _FEWEST_PROFILED)
        else:
            time_flat_out(recorded, seconds, ceil(_FEWEST_PROFILED / cycle), max_count=_MOST_PROFILED)
        return Stages(recorder.times_ms(), recorder.models)

    def _to_its_end(self) -> Callable[[], object]:
        call, gpu = self._call, self._gpu
        if gpu is None:
            return call
        gpu.find_contexts()

        def call_and_wait() -> None:
            call()
            gpu.wait()

        return call_and_wait


def _finisher(result: object) -> Callable[[Any], object] | None:
    """A coroutine, a generator and a future come back before their work is done."""
    if isinstance(result, Awaitable):
        import asyncio

        return asyncio.new_event_loop().run_until_complete
    if isinstance(result, Iterator):
        return list
    if isinstance(result, dict) and any(map(_is_unfinished, result.values())):
        return lambda parts: {name: _whole(part) for name, part in parts.items()}
    if isinstance(result, tuple | list) and any(map(_is_unfinished, result)):
        return lambda parts: tuple(map(_whole, parts))
    if hasattr(result, "add_done_callback"):
        return lambda future: future.result()
    return None


def _is_unfinished(part: object) -> bool:
    """Of a result. Any other iterator there, such as an open file, is more likely the program's own."""
    return isinstance(part, Generator | map | filter) or hasattr(type(part), "add_done_callback")


def _whole(part: Any) -> object:
    if not _is_unfinished(part):
        return part
    return list(part) if isinstance(part, Iterator) else part.result()
