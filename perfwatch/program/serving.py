"""`perfwatch.benchmark`. `runners.command.driven` is the other end of its pipes."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path

from perfwatch.program.answers import save_answers
from perfwatch.program.process import (
    current_core,
    loaded_code,
    move_to_core,
    peak_memory_bytes,
    session_models,
)
from perfwatch.program.schedule import Schedule
from perfwatch.program.timed import TimedFunction

FOLDER_VARIABLE = "PERFWATCH_PIPES"
REQUESTS, REPLIES = "requests", "replies"
_BY_HAND_WARM_UP_S, _BY_HAND_S = 0.2, 1.0


def benchmark(function: Callable[[], object]) -> None:
    """Hand a function to `perfwatch run`, which calls it in short rounds. Run by hand, print its times."""
    timed = TimedFunction(function)
    if folder := os.environ.get(FOLDER_VARIABLE):
        _serve(timed, Path(folder))
    else:
        _print_times(timed)


def _serve(timed: TimedFunction, folder: Path) -> None:
    """A line of JSON answers each line, until the request to stop."""
    with (folder / REQUESTS).open() as requests, (folder / REPLIES).open("w") as replies:

        def reply(**fields: object) -> None:
            print(json.dumps(fields), file=replies, flush=True)

        reply(is_greeting=True)
        schedule = None
        for request in map(json.loads, requests):
            kind = request.pop("kind")
            if kind == "stop":
                return
            if kind == "outputs":
                reply(**save_answers(timed, folder, set(request["written_keys"]), request["cycle"]))
            elif kind == "schedule":
                schedule = Schedule(**request)
                reply()
            elif kind == "time":
                move_to_core(request.pop("core"))
                samples_ms, wall_s = timed.time(schedule=schedule, **request)
                reply(samples_ms=samples_ms, wall_s=wall_s, core=current_core())
            elif kind == "catch_up":
                reply(calls=timed.catch_up(**request))
            elif kind == "profile":
                stages = timed.profile(schedule=schedule, **request)
                reply(stages=stages.times_ms, models=stages.models)
            elif kind == "memory":
                reply(peak_memory_bytes=peak_memory_bytes())
            elif kind == "code":
                reply(code=loaded_code())
            elif kind == "files":
                save_answers(timed, folder)  # these are judged, and may be of other files
                reply(files=loaded_code() + session_models())


def _print_times(timed: TimedFunction) -> None:
    from statistics import median

    timed.time(_BY_HAND_WARM_UP_S, 1)
    samples_ms = sorted(timed.time(_BY_HAND_S, 5)[0])
    p99_ms = samples_ms[math.ceil(0.99 * len(samples_ms)) - 1]
    print(f"{median(samples_ms):10.4f} ms  median of {len(samples_ms):,} calls; p99 {p99_ms:.4f} ms")
    stages = timed.profile(_BY_HAND_S).times_ms
    if len(stages) > 1:
        for name, times_ms in stages.items():
            print(f"{median(times_ms):10.4f} ms  {name}")
