"""A program that has handed its function to `perfwatch.benchmark`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from perfwatch.engine.measurement import Process
from perfwatch.engine.model_graph import Dims
from perfwatch.engine.stages import stages_as_layers
from perfwatch.engine.tensors.cycles import from_calls
from perfwatch.engine.tensors.inferred import Inferred, as_labels
from perfwatch.errors import UnavailableError
from perfwatch.runners.command.data_files import own_code, root_of, written_keys
from perfwatch.runners.command.launch import Reply, RunningProgram
from perfwatch.runners.command.outside import tools_of_program
from perfwatch.runners.command.own_code import require_own_code
from perfwatch.runners.command.packages import packages_of
from perfwatch.runners.command.stage_names import StageNames
from perfwatch.runners.protocol import IN_PROCESS_PACE, Inspection, Job, Round, rate_mode

TIDYING_S = 10.0  # GPU libraries are known to hang as the interpreter shuts down


class DrivenProgram:
    """It runs only while it is asked for something."""

    # The wall clock sees all that other work does to the machine, so the turns are shorter.
    pace = IN_PROCESS_PACE._replace(turn_s=0.004, turns=64, profiles=8, min_per_turn=1, keeps_step=True)
    optimization_profile = 0

    def __init__(self, job: Job, launch: RunningProgram) -> None:
        self._first_answer_s = launch.age_s
        self._job, self._launch = job, launch
        self.core: int | None = None  # where its last round ended, and the next begins
        self.inputs: dict[str, Dims] = {}
        self.fed: dict[str, Any] = {}
        self.mode = rate_mode(job.model)
        self._names = StageNames(job)
        # Those of the first calls, since a later one depends on how many were timed before it.
        answers = self._ask("outputs", written_keys=written_keys(own_code(job)), cycle=job.cycle)
        self._calls, self.has_more_answers = answers["calls"], not answers["have_repeated"]
        self.next_job = job if self.has_more_answers else replace(job, cycle=answers["cycle"])
        # At a rate it is each answer's own wait that counts.
        self.pace = self.pace._replace(cycle=1 if job.model.rate_hz else answers["cycle"])
        loaded = self._ask("code")["code"]
        packages = list(packages_of(loaded))
        require_own_code(job, loaded, packages)
        self.tools = tools_of_program(job, loaded, packages, launch.began_at)
        self._start_schedule()

    def _ask(self, kind: str, **fields: object) -> Reply:
        self._launch.resume()
        self._launch.send(kind, **fields)
        reply = self._launch.receive()
        if reply is None:
            raise self._launch.failure(
                "the program ended while its function was timed. The function must return each time."
            )
        if reply.get("is_greeting"):
            raise self._launch.second_benchmark()
        self._launch.pause()
        return reply

    def _start_schedule(self) -> None:
        if rate_hz := self._job.model.rate_hz:
            self._ask("schedule", rate_hz=rate_hz, arrivals=self._job.model.arrivals)

    def warm_up(self, seconds: float) -> None:
        self._time(seconds, 2)
        self._start_schedule()

    def time(self, seconds: float, min_count: int) -> Round:
        """Given seconds, it goes on to the end of a cycle. Or the median would depend on where it stopped."""
        timed = self._time(seconds, min_count)
        if seconds and (left := -len(timed.samples_ms) % self.pace.cycle):
            rest = self._time(0, left)
            return Round(timed.samples_ms + rest.samples_ms, timed.wall_s + rest.wall_s)
        return timed

    def _time(self, seconds: float, min_count: int) -> Round:
        reply = self._ask("time", seconds=seconds, min_count=min_count, core=self.core)
        self.core = reply["core"]
        return Round(reply["samples_ms"], reply["wall_s"])

    def catch_up(self, calls: int) -> int:
        return int(self._ask("catch_up", calls=calls)["calls"])

    def process(self) -> Process:
        peak_memory_bytes = self._ask("memory")["peak_memory_bytes"]
        return Process(peak_memory_bytes=peak_memory_bytes, first_answer_s=self._first_answer_s)

    def inspect(self) -> Inspection:
        reply = self._ask("profile", seconds=self._job.machine.duration_s / 2, cycle=self.pace.cycle)
        if len(reply["stages"]) == 1:
            return Inspection(None, None)
        return Inspection(*stages_as_layers(*map(self._names.published, (reply["stages"], reply["models"]))))

    def infer(self, feed: object) -> dict[str, NDArray[Any] | None]:
        return self._outputs_of(self._calls[0])

    def inferred(self) -> Inferred:
        return from_calls([self._outputs_of(call) for call in self._calls])

    def _outputs_of(self, call: Reply) -> dict[str, NDArray[Any] | None]:
        if failure := call.get("failure"):
            raise UnavailableError(f"{failure}. Return NumPy arrays, or a dict of them.")
        folder = self._launch.folder / call["folder"]
        return {name: self._load(folder / file) if file else None for name, file in call["outputs"].items()}

    def _load(self, path: Path) -> NDArray[Any] | None:
        array = np.load(path) if path.suffix == ".npy" else np.asarray(json.loads(path.read_bytes()))
        if array.dtype.kind == "U":
            return as_labels(array, str(root_of(self._job)))  # the baseline runs in another folder
        return array if array.dtype.kind in "biuf" else None

    def finish(self) -> None:
        """Let the rest of the program run, since it may fail, or have another function to time."""
        if self._launch.has_ended:
            return
        self._launch.resume()
        self._launch.send("stop")
        if self._launch.receive(TIDYING_S):
            raise self._launch.second_benchmark()
