"""`benchmark` and `stage`, on a clock that the tests move."""

import asyncio
import ctypes
import enum
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import perfwatch
from perfwatch.program import gpu, schedule, stages
from perfwatch.program.process import current_core, move_to_core
from perfwatch.program.returned import save_outputs
from perfwatch.program.schedule import Schedule
from perfwatch.program.stages import NO_STAGE
from perfwatch.program.timed import TimedFunction
from tests.program.fake_driver import compile_driver
from tests.support import ROOT


class Clock:
    def __init__(self):
        self.now = 0.0

    def perf_counter(self):
        self.now += 1e-7
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def work(self, ms):
        self.now += ms / 1000


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(schedule, "time", clock)
    monkeypatch.setattr(schedule, "_AWAKE_S", 0)
    monkeypatch.setattr(stages, "perf_counter", clock.perf_counter)
    return clock


def first_call_ms(function):
    times_ms = TimedFunction(function).profile(0).times_ms
    return {name: round(column[0], 2) for name, column in times_ms.items()}


def test_stages_nest_repeat_and_add_up_to_the_call(clock):
    @perfwatch.stage("suppress")
    def suppress():
        clock.work(7)

    def frame():
        clock.work(1)
        with perfwatch.stage("decode", model="gpt"):
            clock.work(2)
            for _ in range(3):
                with perfwatch.stage("token"):
                    clock.work(10)
        suppress()

    assert first_call_ms(frame) == {"decode": 2, "decode/token": 30, "suppress": 7, NO_STAGE: 1}
    assert TimedFunction(frame).profile(0).models == {"decode": "gpt"}


def test_another_threads_stages_count_for_nothing(clock):
    def beside():
        with perfwatch.stage("logging"):
            clock.work(4)

    def frame():
        with perfwatch.stage("wait"):
            thread = threading.Thread(target=beside)
            thread.start()
            thread.join()

    assert first_call_ms(frame) == {"wait": 4, NO_STAGE: 0}


def test_work_that_outlives_the_call_is_timed_to_its_end(clock):
    async def coroutine():
        await asyncio.sleep(0)
        clock.work(5)
        return 1

    def generator():
        clock.work(5)
        yield 1

    with ThreadPoolExecutor(1) as pool:
        for function, result in (
            (coroutine, 1),
            (generator, [1]),
            (lambda: pool.submit(clock.work, 5), None),
        ):
            assert first_call_ms(function) == {NO_STAGE: 5}
            assert TimedFunction(function).first_result == result


def test_a_function_that_was_called_by_mistake_and_too_many_stages():
    with pytest.raises(perfwatch.InputError, match="without calling it"):
        perfwatch.benchmark(np.zeros(3))

    def frame():
        for step in range(1001):
            with perfwatch.stage(f"step {step}"):
                pass

    with pytest.raises(perfwatch.InputError, match="1,001 stages"):
        TimedFunction(frame).profile(0)


def test_below_saturation_latency_is_the_work_and_the_rate_is_kept(clock):
    samples_ms, wall_s = Schedule(50).time(lambda: clock.work(8), 1, 1)
    assert samples_ms == pytest.approx([8] * 50, abs=0.01)
    assert wall_s == 1
    assert Schedule(50).time(lambda: clock.work(25), 1, 1)[1] == pytest.approx(1.25, abs=0.001)


def test_above_saturation_the_queue_grows_from_round_to_round(clock):
    at_50_hz, samples_ms = Schedule(50), []
    for _ in range(2):
        samples_ms += at_50_hz.time(lambda: clock.work(25), 0, 3)[0]
        clock.sleep(10)  # the other side's turn
    assert samples_ms == pytest.approx([25, 30, 35, 40, 45, 50], abs=0.01)


def test_random_arrivals_wait_as_long_as_queueing_theory_says(clock):
    """By the Pollaczek-Khinchine formula, the mean wait at half load is half the work."""
    samples_ms, _ = Schedule(50, "poisson").time(lambda: clock.work(10), 0, 40_000)
    assert np.mean(samples_ms) == pytest.approx(15, rel=0.03)


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "DRIVER", str(compile_driver(tmp_path)))
    return ctypes.CDLL(gpu.DRIVER)


@pytest.mark.parametrize(("device", "current"), [(0, 0), (1, 0), (1, -1)])
def test_queued_work_is_waited_for_on_any_device(driver, device, current):
    def frame():
        with perfwatch.stage("infer"):
            driver.enqueue(device, 3000, current)
        waiting.append(driver.queued_us())
        driver.enqueue(device, 2000, current)

    waiting = []
    timed = TimedFunction(frame)
    assert min(timed.time(0, 2)[0]) >= 5
    times_ms = timed.profile(0).times_ms
    assert (min(times_ms["infer"]) >= 3, min(times_ms[NO_STAGE]) >= 2) == (True, True)
    # Only the profiled pass waits inside the function, so the latency keeps any overlap.
    assert (waiting, driver.queued_us(), driver.references()) == ([3000] * 3 + [0] * 3, 0, 0)


def test_cuda_is_never_started_for_a_program_on_the_cpu(driver):
    TimedFunction(lambda: time.time()).profile(0)
    assert not driver.is_started()


def test_a_fault_on_the_gpu_is_no_quick_time(driver):
    with pytest.raises(perfwatch.UnavailableError, match="error 700"):
        TimedFunction(lambda: driver.enqueue(0, -1, 0))


WRITTEN = {"found", "ragged", "tags", "handle", "table", "word", "at"}


def test_what_is_returned_is_named_by_its_place(tmp_path):
    found = namedtuple("Found", "boxes labels")(np.ones((2, 4), "f4"), [[1, 2], [3, 4]])
    returned = {"found": found, "text": "a cat", "ragged": [[0.5], [1, 2]], "score": np.float32(0.5)}
    files = save_outputs(returned, tmp_path, WRITTEN)
    assert list(files) == ["found.boxes", "found.labels", "text", "ragged.0", "ragged.1", "score"]
    assert np.load(tmp_path / files["found.boxes"]).dtype == "f4"
    assert json.loads((tmp_path / files["found.labels"]).read_text()) == [[1, 2], [3, 4]]
    assert (
        list(save_outputs(np.ones(2), tmp_path, WRITTEN)),
        save_outputs(None, tmp_path, WRITTEN),
    ) == (
        ["output"],
        {},
    )


def test_objects_are_their_public_fields(tmp_path):
    class Box:
        __slots__ = ("_cache", "kind", "score")

        def __init__(self, score):
            self.kind, self.score, self._cache = enum.Enum("Kind", "CAT").CAT, score, 1

    result = SimpleNamespace(boxes=[Box(0.5), Box(0.25)], tags={"b", "a"}, mask=None, handle=object())
    result.itself, result.table = result, pd.DataFrame({"word": ["a"], "at": [1.5]})
    files = save_outputs(result, tmp_path, WRITTEN)
    assert (files.pop("handle"), np.load(tmp_path / files.pop("table.at"))) == (None, [1.5])
    assert {name: json.loads((tmp_path / file).read_text()) for name, file in files.items()} == {
        "mask": [],
        "boxes.kind": ["CAT", "CAT"],
        "boxes.score": [0.5, 0.25],
        "tags": ["a", "b"],
        "table.word": ["a"],
    }


def test_by_hand_it_prints_its_times_with_the_standard_library_alone(tmp_path):
    shutil.copytree(ROOT / "perfwatch", tmp_path / "perfwatch", ignore=shutil.ignore_patterns("__pycache__"))
    program = (
        "import perfwatch\n"
        "def frame():\n"
        "    with perfwatch.stage('count'): return sum(range(1000))\n"
        "perfwatch.benchmark(frame)"
    )
    printed = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=tmp_path, text=True)
    assert [line.split(" ms  ")[1][:9] for line in printed.splitlines()] == [
        "median of",
        "count",
        NO_STAGE[:9],
    ]


def test_a_process_knows_its_core_and_keeps_all_cores_when_it_moves():
    allowed = os.sched_getaffinity(0)
    for core in allowed:
        os.sched_setaffinity(0, {core})
        try:
            assert current_core() == core
        finally:
            os.sched_setaffinity(0, allowed)
        move_to_core(core)
        assert os.sched_getaffinity(0) == allowed


def test_work_that_is_left_inside_the_result_is_finished_too():
    assert TimedFunction(lambda: {"sizes": map(len, ["ab"])}).call_again() == {"sizes": [2]}
    with ThreadPoolExecutor(1) as pool:
        assert TimedFunction(lambda: [pool.submit(len, "ab"), pool.submit(len, "c")]).call_again() == (2, 1)
    assert TimedFunction(lambda: {"frames": (at for at in range(2))}).call_again() == {"frames": [0, 1]}
    assert TimedFunction(lambda: ((at for at in range(2)), "en")).call_again() == ([0, 1], "en")
