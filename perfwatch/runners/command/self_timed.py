"""A program that times itself and writes the result file. Each launch is a round."""

import math
import re
import shlex
from statistics import median
from typing import Any

from perfwatch.engine.measurement import Process
from perfwatch.engine.model_graph import Dims
from perfwatch.engine.stages import stages_as_layers
from perfwatch.errors import InputError, UnavailableError
from perfwatch.readers.results import Results, Times, parse_results
from perfwatch.runners.command.launch import RunningProgram, launched
from perfwatch.runners.command.outside import tools_of_program
from perfwatch.runners.command.own_code import require_own_code
from perfwatch.runners.command.packages import packages_of
from perfwatch.runners.command.stage_names import StageNames
from perfwatch.runners.command.usage import listed_code
from perfwatch.runners.protocol import Inspection, Job, Pace, Round, rate_mode
from perfwatch.textfile import read_text

_LAUNCH_PACE = Pace(rounds=5, turn_s=0.1, turns=1, min_launches=8, max_launches=30, profiled_launches=4)
_MOST_BYTES = 64 * 2**20
_SPARE = 1.2  # so that a round which is asked for a count seldom falls short of it
_RATE_TOLERANCE = 1.5


def launch_variables(job: Job, seconds: float) -> dict[str, str]:
    variables = {"PERFWATCH_SECONDS": f"{seconds:.6f}"}
    if job.model.rate_hz:
        variables["PERFWATCH_RATE_HZ"] = f"{job.model.rate_hz:g}"
    if job.part:
        # pytest reads these before its command line, whose own flags therefore win.
        options = [job.environment().get("PYTEST_ADDOPTS", ""), f"--benchmark-max-time={seconds:.6f}"]
        if keyword := re.match(r"[\w\[\].+-]+", job.test_id):
            options.append(f"-k {shlex.quote(keyword[0])}")
        variables["PYTEST_ADDOPTS"] = " ".join(options)
    return variables


def results_of(launch: RunningProgram) -> Results:
    """Of a launch that has ended."""
    if not launch.result_file.exists():
        raise launch.failure(
            "the program reported nothing. "
            "It must call `perfwatch.benchmark`, or write its times to the file $PERFWATCH_RESULT."
        )
    try:
        return parse_results(read_text(launch.result_file, _MOST_BYTES))
    except ValueError as error:
        raise launch.failure(f"the program's result file cannot be used: {error}.") from error
    except InputError as error:
        cause = error.message.removeprefix(f"{launch.result_file}: ")
        raise launch.failure(f"the program's result file {cause}") from error


class SelfTimedProgram:
    pace = _LAUNCH_PACE
    optimization_profile = 0

    def __init__(self, job: Job, first: RunningProgram) -> None:
        self._job = job
        self.inputs: dict[str, Dims] = {}
        self.fed: dict[str, Any] = {}
        self.mode = rate_mode(job.model)
        self._names = StageNames(job)
        self._peaks_bytes: list[int] = []
        self._unprofiled: list[Times] = []
        loaded = listed_code(first.folder)
        packages = list(packages_of(loaded))
        require_own_code(job, loaded, packages)
        self.tools = tools_of_program(job, loaded, packages, first.began_at)
        self._last = self._times_of(first)

    def _times_of(self, launch: RunningProgram) -> Times:
        age_s, job = launch.age_s, self._job
        times = results_of(launch).by_test.get(job.part)
        if times is None:
            raise launch.failure(
                "the program no longer reports this test. Check that pytest runs it, and does not skip it."
                if job.part
                else "the program reports pytest's tests in some launches, and its own times in others."
            )
        if max(times.samples_ms) > 1000 * age_s:
            raise UnavailableError(
                f"the program reports a time of {max(times.samples_ms):g} ms, but ran for only "
                f"{1000 * age_s:.0f} ms. Write the times in milliseconds."
            )
        rate_hz = job.model.rate_hz
        if rate_hz and (job.part or len(times.samples_ms) > _RATE_TOLERANCE * rate_hz * age_s + 1):
            raise UnavailableError(
                f"the program does not keep to {rate_hz:g} Hz. One that times itself must follow "
                "$PERFWATCH_RATE_HZ. Else call `perfwatch.benchmark`, or remove `rate_hz`."
            )
        if launch.peak_memory_bytes:
            self._peaks_bytes.append(launch.peak_memory_bytes)
        return times

    def warm_up(self, seconds: float) -> None:
        """The first launch was that. Each later one must warm itself up."""

    def time(self, seconds: float, min_count: int) -> Round:
        """The count is asked for by way of the time, and a program may give fewer."""
        rate_hz = self._job.model.rate_hz
        each_s = 1 / rate_hz if rate_hz else median(self._last.samples_ms) / 1000
        variables = launch_variables(self._job, max(seconds, _SPARE * min_count * each_s))
        with launched(self._job, variables) as launch:
            if launch.receive():
                raise UnavailableError("the program calls `perfwatch.benchmark` in only some launches.")
            self._last = self._times_of(launch)
        self._unprofiled.append(self._last)
        samples_ms = self._last.samples_ms
        # At a rate the times include the wait in the queue, and say nothing of the throughput.
        return Round(samples_ms, 0 if rate_hz else math.fsum(samples_ms) / 1000)

    def process(self) -> Process:
        return Process(peak_memory_bytes=int(median(self._peaks_bytes)) if self._peaks_bytes else None)

    def inspect(self) -> Inspection:
        """From the rounds since the last call, which have reported their stages already."""
        if not self._last.stages_ms:
            return Inspection(None, None)
        if not self._unprofiled:
            self.time(self._job.machine.duration_s, 1)
        rounds, self._unprofiled = self._unprofiled, []
        stages_ms = {
            name: [ms for times in rounds for ms in times.stages_ms.get(name, [0.0])]
            for name in self._last.stages_ms
        }
        return Inspection(*stages_as_layers(self._names.published(stages_ms)))

    def infer(self, feed: object) -> dict[str, Any]:
        return {}
