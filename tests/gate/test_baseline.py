import csv
import math
import random

import numpy
import pytest
from msgspec.structs import replace

from perfwatch.gate.policy import Policy
from perfwatch.gate.rules.latency import check_latency
from perfwatch.gate.series.baseline import noise_factor
from perfwatch.gate.series.points import Point
from perfwatch.gate.series.replay import Measured, Replay
from perfwatch.metrics import Totals
from perfwatch.runs.run import Commit, Series
from perfwatch.runs.stored import RunSummary
from tests.runs import pair_with


def run(at, ms, engine=None, ratio=None):
    """With `ratio`, it was timed in turns with the run before."""
    pair = ratio and pair_with(str(at - 1), [1.0], [ratio])
    return RunSummary(
        run_id=str(at),
        series=Series("net", "A100", "trtexec", None),
        commit=Commit(sha=str(at)),
        totals=Totals(latency_ms=ms),
        engine_hash=engine,
        fingerprint=engine,
        pairs=(pair,) if pair else (),
    )


def replay(history):
    """Each item is a time, or a time with its engine and its pair's ratio."""
    items = (item if isinstance(item, tuple) else (item,) for item in history)
    return Replay([Measured([run(at, *item)]) for at, item in enumerate(items)], Policy())


def failed(history):
    return [at for at, judged in enumerate(replay(history).judged) if judged.fails]


def states(history):
    return [(step.position, step.state_at(len(history))) for step in replay(history).steps]


def test_noise_is_the_80th_percentile_of_the_last_hundred_jumps():
    rng = random.Random(1)
    values = [rng.lognormvariate(0, 0.3 if at < 200 else 0.03) for at in range(400)]
    sigma = numpy.percentile(abs(numpy.diff(numpy.log(values[-101:]))), 80) / 1.81
    assert noise_factor(values) == pytest.approx(math.exp(3 * sigma))
    assert replay([*values, 1]).judged[-1].band.factor == pytest.approx(math.exp(3 * sigma))
    assert sigma == pytest.approx(0.03, rel=0.25)


def test_noise_is_not_learnt_from_fewer_than_ten_runs():
    assert noise_factor([1, 2] * 4 + [1]) == 1
    assert noise_factor([1, 2] * 5) > 2


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        pytest.param([1, 1, 1.05], [], id="at the limit"),
        pytest.param([1, 1, 1.051], [2], id="over it"),
        pytest.param([1, 1, 1, 1.2, 1.2, 1.21], [3], id="a step fails once"),
        pytest.param([1, 1, 1, 0.8, 0.8, 1], [5], id="a gain that two runs showed is lost"),
        pytest.param([(1, "a"), (0.8, "b"), (1, "c")], [2], id="a new engine's gain is lost"),
        pytest.param([1, 1, 1, 0.1, 1], [], id="one lucky run"),
        pytest.param([1, 1, 1, 0.5, 0.8, 0.8], [], id="a lucky run before a gain"),
        pytest.param([4, 2.5, 1.6, 1, 1.9], [4], id="a gain at each commit"),
        pytest.param([1, 1, 1, 1.3, 1, 1.1], [3, 5], id="after a spike"),
        pytest.param([1, 2, 2, 2, 1, 2], [1], id="a lucky run as quick as before a step"),
        pytest.param([4, 4, 2.5, 2.5, 1.6, 1.6, 1, 1, 1, 1, 1.9], [10], id="steps are not noise"),
    ],
)
def test_the_baseline_follows_steps(history, expected):
    assert failed(history) == expected


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        pytest.param([(1.2, "a"), (1.5, "a"), (0.8, "a"), (1, "a")], [], id="never fails"),
        pytest.param([(1.2, "a"), (1.21, "a"), (1.2, "b")], [], id="two runs move the baseline"),
        pytest.param([(1.2, "a"), (1.1, "b")], [4], id="one spike hides nothing"),
        pytest.param([(1.2, "b", 1.0), (1.15, "c")], [4], id="nor does one that a pair cleared"),
        pytest.param([(0.8, "a"), (1.0, "b")], [], id="one lucky run"),
        pytest.param([(0.8, "a"), (0.8, "a"), (1.0, "b")], [5], id="a quicker machine"),
    ],
)
def test_an_unchanged_engine_shows_only_the_machine(after, expected):
    assert failed([*[(1, "a")] * 3, *after]) == expected


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([(1, "a"), (0.9, "b", 1.2), (0.8, "b"), (0.8, "b")], [(1, "open")]),
        ([(1, "a"), (1.2, "b", 1.2), (1.3, "c", 0.84)], [(1, "mended"), (2, "down")]),
        ([(1, "a"), (1.2, "b"), (1.2, "a")], [(1, "mended")]),
        ([1, 2, 2, 2, 1], [(1, "mended")]),
        ([1, 2, 2, 2, 1, 2], [(1, "open")]),
        ([1, 1, 0.5, 0.5], [(2, "down")]),
    ],
)
def test_a_regression_is_mended_by_the_model_and_not_by_the_machine(history, expected):
    assert states(history) == expected


def test_a_rise_that_only_noise_excuses_warns():
    history = [1, 1.06, 0.97, 1.05, 0.96] * 4
    checks = [replay([*history, ms]).judged[-1].latency for ms in (1.04, 1.1, 1.4)]
    assert [check.status for check in checks] == ["pass", "warn", "fail"]
    assert "too noisy to see 5%" in checks[1].note


@pytest.mark.parametrize("sigma", [0.002, 0.01, 0.03, 0.1])
def test_false_alarms_stay_rare_at_any_noise(sigma):
    rng = random.Random(7)
    values = [rng.lognormvariate(0, sigma) for _ in range(3000)]
    assert len([at for at in failed(values) if at >= 30]) <= 0.01 * len(values)


def test_a_real_history_gives_one_false_alarm_at_most_and_catches_slowdowns(shared):
    with (shared / "series/tripy.csv").open() as file:
        rows = list(csv.DictReader(file))
    outcomes = []
    for name in ("linear_block-float32", "linear_block-float16"):
        times = {int(row["index"]): float(row["latency_ms"]) for row in rows if row["series"] == name}
        for at, (index, judged) in enumerate(zip(times, replay(times.values()).judged, strict=True)):
            if 30 <= index <= 288 and index not in (157, 160):  # quiet, but for two spikes (model-labelled)
                case, slower = judged.cases[0], (Point.of([run(at, times[index] * by)]) for by in (1.08, 1.1))
                checks = (check_latency(case.latency_rule, replace(case, head=head)) for head in slower)
                outcomes.append([judged.fails, *(check.status == "fail" for check in checks)])
    false_alarms, caught_at_8, caught_at_10 = map(sum, zip(*outcomes, strict=True))
    assert len(outcomes) == 514
    assert false_alarms <= 1
    assert caught_at_8 >= 0.93 * 514
    assert caught_at_10 >= 0.98 * 514
