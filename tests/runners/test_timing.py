"""Rounds, turns and launches, on sides whose times are made up."""

import itertools
import math
import random
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from perfwatch.engine.measurement import Device, Measurement
from perfwatch.runners.child.pairing import PairOrder, time_pair, typical_layer_times
from perfwatch.runners.child.side import Side
from perfwatch.runners.child.timing import time_in_rounds
from perfwatch.runners.protocol import IN_PROCESS_PACE, Platform, Round
from perfwatch.runners.trtexec.runner import TrtexecSession
from perfwatch.runs.pair import Launch, estimate
from perfwatch.settings.machine import MachineSettings
from tests.runners.models import Steps, job_for

MACHINE = MachineSettings()


class Engine:
    pace = IN_PROCESS_PACE

    def __init__(self, ms, machine_speeds):
        self.ms, self.speeds, self.is_warm = ms, machine_speeds, False

    def warm_up(self, seconds):
        self.is_warm = True

    def time(self, seconds, min_count):
        assert self.is_warm
        ms = self.ms * next(self.speeds)
        return Round([ms] * min_count, ms * min_count / 1000)


def test_rounds_that_disagree_are_doubled():
    steady = time_in_rounds(Engine(2, itertools.repeat(1)), MACHINE)
    upset = time_in_rounds(Engine(2, iter([3, 3, 3, *[1] * 7])), MACHINE)
    assert (steady.median_ms, steady.throughput_qps) == (2, pytest.approx(500))
    assert (upset.median_ms, upset.count) == (2, 2 * steady.count)


def test_one_long_round_is_repeated_if_it_changes_speed():
    def timed(samples_ms):
        session = SimpleNamespace(
            pace=TrtexecSession.pace, warm_up=id, time=lambda *given: Round(samples_ms, 1)
        )
        return time_in_rounds(session, MACHINE).count

    assert (timed([1.0] * 50), timed([1.0] * 30 + [1.1] * 20)) == (50, 100)


@pytest.fixture
def paired(tmp_path):
    """`luck` gives each process a factor of its own, as its place in memory does."""
    job = job_for(tmp_path, machine={"duration_s": 60})

    def pair(
        head_ms, speeds=None, threshold=None, pace=IN_PROCESS_PACE, luck=lambda: 1, mode=None, time=None
    ):
        speeds = speeds or itertools.repeat(1)

        class MadeUpChild(ExitStack):
            def __init__(self, *given):
                super().__init__()

            def host(self, make, side):
                engine = Engine(side.engine * luck(), speeds)
                take_turn = (lambda *given: time(side.engine)) if time else engine.time
                self.answers = {
                    "open": lambda: Platform(Device(), {}, (), is_gpu=False),
                    "load": lambda: pace,
                    "warm_up": engine.warm_up,
                    "first_answer": lambda: None,
                    "time": lambda seconds, count, core: (take_turn(seconds, count), core),
                    "mode": dict,
                }

            def dismiss(self):
                del self.answers

            def ask(self, method, *arguments):
                return self.answers[method](*arguments)

        base, head = (Side(job, ms, {}, Measurement(mode=mode or {})) for ms in (1, head_ms))
        [outcome] = time_pair(PairOrder(base, head, MadeUpChild, threshold), Steps())
        return outcome.pair

    return pair


def test_a_machine_that_slows_down_favours_neither(paired):
    assert paired(1, (1.02**turn for turn in itertools.count())).ratio.value == pytest.approx(1, abs=0.001)


def test_noise_buys_more_launches(paired):
    noise, steady = random.Random(0), paired(1.02)
    assert (steady.ratio.value, len(steady.launches)) == (pytest.approx(1.02), IN_PROCESS_PACE.min_launches)
    noisy = paired(1.02, (noise.lognormvariate(0, 0.2) for _ in itertools.count()))
    assert (noisy.ratio.differs_from(1.02), len(noisy.launches)) == (False, IN_PROCESS_PACE.max_launches)


@pytest.mark.parametrize(("head_ms", "launches"), [(1.2, 2), (0.8, 2), (1.0, 2), (1.06, 3), (1.05, 24)])
def test_launches_stop_when_the_answer_is_clear_and_go_on_near_the_threshold(paired, head_ms, launches):
    assert len(paired(head_ms, threshold=0.05, pace=TrtexecSession.pace).launches) == launches


def test_processes_that_scatter_by_a_tenth_raise_no_alarm_and_hide_no_slowdown(paired):
    luck, pace = random.Random(0), IN_PROCESS_PACE._replace(turns=2)

    def is_over(head_ms):
        ratio = paired(head_ms, threshold=0.05, pace=pace, luck=lambda: luck.lognormvariate(0, 0.05)).ratio
        return ratio.value > max(1.05, ratio.noise_factor)

    assert (sum(is_over(1) for _ in range(100)), sum(is_over(1.25) for _ in range(100))) == (0, 100)


@pytest.mark.parametrize("count", [3, 5, 12])
def test_the_error_covers_the_scatter_between_processes(count):
    """Turns that agree perfectly say nothing of the next process."""
    luck = random.Random(count)
    ratios = [
        estimate(
            [Launch(base_ms=(1.0,) * 4, head_ms=(luck.lognormvariate(0, 0.01),) * 4) for _ in range(count)]
        )
        for _ in range(1000)
    ]
    assert sum(ratio.differs_from(1) for ratio in ratios) <= 40
    assert sum(ratio.error for ratio in ratios) / 1000 < 2 * 0.01 / math.sqrt(count)


def test_profiles_do_without_those_that_the_machine_changed_between():
    steady, slowed, quickened = ((1, 2), (1, 3)), ((1, 2), (2, 6)), ((2, 4), (1, 3))
    assert typical_layer_times([steady, slowed, steady, quickened]) == steady


def test_streams_are_paired_by_their_throughput(paired):
    pair = paired(1.5, mode={"inference_streams": "4"}, time=lambda ms: Round([5.0] * 10, ms / 50))
    assert (pair.base_ms, pair.ratio.value) == (2.0, pytest.approx(1.5))
