"""The onnxruntime backend and the gate, really measured on this machine."""

import subprocess
import sys
from statistics import median
from timeit import repeat

import numpy
import onnxruntime
import pytest

from perfwatch.runners.ort.runner import OnnxRuntimeRunner
from tests.runners.models import convolutions, job_for
from tests.support import Repo

DIMS = (1, 16, 48, 48)
SETTINGS = '[models.net]\nonnx = "model.onnx"\nbackend = "onnxruntime"\n'
BARE_LOOP = f"""
import statistics, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])
feed = {{"x": numpy.random.default_rng(0).uniform(-1, 1, {DIMS}).astype("float32")}}
for seconds in (0.2, 0.5):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        session.run(None, feed)
        times.append(time.perf_counter() - start)
print(1000 * statistics.median(times))
"""


@pytest.fixture
def repo(scratch, request):
    made = Repo(scratch / request.node.name)
    made.git("config", "user.name", "benchmarks")
    made.git("config", "user.email", "benchmarks@perfwatch.invalid")
    made.commit("twenty convolutions", {"model.onnx": convolutions(20, DIMS), "perfwatch.toml": SETTINGS})
    return made


def measure(repo):
    done = repo.perfwatch("run")
    assert done.code == 0, done.err


def judge(repo):
    measure(repo)
    done = repo.perfwatch("compare", "HEAD~1", "--format", "json")
    assert done.code in (0, 1), done.out
    return done.code, done.json["results"][0]["checks"][0]


def test_latency_against_a_bare_loop_in_short_turns(show, repo):
    """Turns of 50 ms are shorter than a shared machine's changes of speed, so these cancel."""
    job, engine = job_for(repo.path, backend="onnxruntime"), repo.path / "engine"
    runner = OnnxRuntimeRunner(job, None)
    runner.build(job, {}, engine, repo.path / "timing-cache")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    bare = onnxruntime.InferenceSession(repo.path / "model.onnx", options, providers=["CPUExecutionProvider"])
    feed = {"x": numpy.random.default_rng(0).uniform(-1, 1, DIMS).astype("float32")}
    ours_ms, bare_ms = [], []
    with runner.load(job, engine, {"x": DIMS}) as session:
        for _ in range(200):
            samples_ms = session.time(0.05, 3).samples_ms
            ours_ms += samples_ms
            bare_ms += [
                1000 * s for s in repeat(lambda: bare.run(None, feed), number=1, repeat=len(samples_ms))
            ]
    show(
        "onnxruntime's latency against a bare loop, short turns", median(ours_ms), median(bare_ms), 0.03, "ms"
    )


def test_latency_against_a_bare_loop_as_whole_processes(show, repo):
    repo.commit("short turns", {"perfwatch.toml": SETTINGS + "[runner]\nwarmup_s = 0.2\nduration_s = 0.5\n"})
    bare_ms = []
    for _ in range(25):
        measure(repo)
        bare_ms.append(float(subprocess.check_output([sys.executable, "-c", BARE_LOOP], cwd=repo.path)))
    ours_ms = repo.perfwatch("sql", "SELECT median(latency_ms) AS ms FROM runs", "--format", "json").json[0][
        "ms"
    ]
    show("  as whole processes", ours_ms, median(bare_ms), 0.03, "ms")


def test_false_alarms_and_misses(show, repo):
    measure(repo)
    false_alarms, slowed = 0, []
    for number in range(30):
        repo.commit(f"no change {number}")
        false_alarms += judge(repo)[0]
        repo.git("switch", "-qc", f"slower-{number}")
        repo.commit("three more convolutions", {"model.onnx": convolutions(23, DIMS)})
        slowed.append(judge(repo))
        repo.git("switch", "-q", "main")
    show("an unchanged model fails", false_alarms, None, 0, "of 30")
    growth = median(latency["head"] / latency["base"] for _, latency in slowed) - 1
    missed = sum(latency["status"] != "fail" for _, latency in slowed)
    show(f"one with 15% more layers ({growth:+.1%} time) passes", missed, None, 2, "of 30")
