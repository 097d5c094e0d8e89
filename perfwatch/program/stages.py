"""`perfwatch.stage`, and the recorder that shares a call's time among stages."""

from collections.abc import Callable
from contextlib import ContextDecorator
from threading import get_ident
from time import perf_counter

from perfwatch.errors import InputError

NO_STAGE = "(in no stage)"
MAX_STAGES = 1000


class stage(ContextDecorator):
    """Names a part of the function that `benchmark` times. Anywhere else it does nothing.

    `model` is the model, in the same settings, whose engine this stage runs.
    """

    __slots__ = ("model", "name")

    def __init__(self, name: str, model: str | None = None) -> None:
        self.name, self.model = name, model

    def __enter__(self) -> None:
        if _recorder and _recorder.thread == get_ident():
            _recorder.enter(self)

    def __exit__(self, *exception: object) -> None:
        if _recorder and _recorder.thread == get_ident():
            _recorder.leave(self)


class Recorder:
    """Each moment of a call counts for the innermost open stage, so the stages add up to the call."""

    def __init__(self, wait_for_gpu: Callable[[], None] | None) -> None:
        self.thread = get_ident()
        self.models: dict[str, str] = {}
        self._wait_for_gpu = wait_for_gpu
        self._calls: list[dict[str, float]] = []
        self._seconds: dict[str, float] = {}
        self._open: list[tuple[stage | None, str]] = []
        self._since = 0.0

    def record(self, call: Callable[[], object], cycle: int = 1) -> None:
        """The calls of a cycle of samples count as one, by their mean."""
        global _recorder
        self._seconds, self._open = {}, [(None, NO_STAGE)]
        _recorder, self._since = self, perf_counter()
        try:
            for _ in range(cycle):
                call()
            self._charge()
        finally:
            _recorder = None
        self._calls.append({name: seconds / cycle for name, seconds in self._seconds.items()})

    def enter(self, entered: stage) -> None:
        if not (isinstance(entered.name, str) and entered.name and isinstance(entered.model, str | None)):
            raise InputError(
                f'a stage and its model are named by text, as in stage("infer"): {entered.name!r}'
            )
        self._charge()
        outer, outer_name = self._open[-1]
        name = f"{outer_name}/{entered.name}" if outer else entered.name
        self._open.append((entered, name))
        if entered.model:
            self.models[name] = entered.model

    def leave(self, left: stage) -> None:
        if self._wait_for_gpu:
            self._wait_for_gpu()
        self._charge()
        # Coroutines may leave their stages in any order.
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth][0] is left:
                del self._open[depth]
                break

    def _charge(self) -> None:
        now, name = perf_counter(), self._open[-1][1]
        self._seconds[name] = self._seconds.get(name, 0.0) + now - self._since
        self._since = now

    def times_ms(self) -> dict[str, list[float]]:
        """Each stage's time in each call, in the order of their first use. The time in none is last."""
        names = dict.fromkeys(name for call in self._calls for name in call if name != NO_STAGE)
        if len(names) > MAX_STAGES:
            raise InputError(
                f"the program has {len(names):,} stages, over the limit of {MAX_STAGES:,}. "
                "Give the passes of a loop one name: their times add up."
            )
        return {name: [1000 * call.get(name, 0.0) for call in self._calls] for name in (*names, NO_STAGE)}


_recorder: Recorder | None = None
