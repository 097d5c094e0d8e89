"""A program's times against a bare loop's, and at a rate against MLPerf's LoadGen."""

import queue
import re
import subprocess
import sys
import threading
import time
from statistics import median

import mlperf_loadgen as loadgen
import pytest

import perfwatch
from perfwatch.engine.measurement import Timing
from perfwatch.program.timed import TimedFunction
from tests.runners.test_command import loaded


@pytest.mark.parametrize("ms", [0.1, 1, 10])
def test_a_function_with_three_stages_against_a_bare_loop(show, ms):
    """In one process and alternately, since the machine's speed wanders by more than is looked for."""
    began = time.perf_counter()
    sum(range(10**6))
    count = int(10**6 * ms / 3000 / (time.perf_counter() - began))

    def frame():
        for name in ("preprocess", "infer", "postprocess"):
            with perfwatch.stage(name):
                sum(range(count))

    timed, calls, ours_ms, bare_ms = TimedFunction(frame), max(int(2 / ms), 1), [], []
    for _ in range(300):
        samples_ms, _ = timed.time(0, calls)
        ours_ms.append(sum(samples_ms) / calls)
        began = time.perf_counter()
        for _ in range(calls):
            frame()
        bare_ms.append(1000 * (time.perf_counter() - began) / calls)
    ratio = median(ours / bare for ours, bare in zip(ours_ms, bare_ms, strict=True))
    show(f"a function of {ms} ms, against a bare loop", ratio * median(bare_ms), median(bare_ms), 0.02, "ms")


def test_the_cost_of_a_stage_and_of_the_import(show):
    def frame():
        for _ in range(1000):
            with perfwatch.stage("empty"):
                pass

    timed = TimedFunction(frame)
    show("a stage, while it is recorded", sum(map(median, timed.profile(1).times_ms.values())), None, 5, "µs")
    script = "import time; t = time.time(); from perfwatch import benchmark, stage; print(time.time() - t)"
    seconds = median(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(9))
    show("importing `benchmark` and `stage`", 1000 * seconds, None, 50, "ms")


def p99_by_loadgen(folder, work_s, rate_hz, count):
    waiting = queue.SimpleQueue()

    def serve():
        while sample := waiting.get():
            time.sleep(work_s)
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample.id, 0, 0)])

    settings, log = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps, settings.min_duration_ms = rate_hz, 0
    settings.min_query_count = settings.max_query_count = count
    log.log_output.outdir, log.enable_trace = str(folder), False
    system = loadgen.ConstructSUT(lambda samples: [waiting.put(sample) for sample in samples], lambda: None)
    library = loadgen.ConstructQSL(1, 1, lambda samples: None, lambda samples: None)
    server = threading.Thread(target=serve)
    server.start()
    loadgen.StartTestWithLogSettings(system, library, settings, log)
    waiting.put(None)
    server.join()
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    summary = (folder / "mlperf_log_summary.txt").read_text()
    return int(re.search(r"99\.00 percentile latency \(ns\)\s*: (\d+)", summary)[1]) / 1e6


@pytest.mark.parametrize(
    ("load", "arrivals", "count"), [(0.5, "poisson", 10_000), (1.5, "poisson", 3000), (1.5, "even", 3000)]
)
def test_the_p99_at_a_rate_against_loadgen(show, tmp_path, load, arrivals, count):
    """The work is a wait, as for a GPU, so that it takes the same time under both."""
    work_s = 0.005
    rate_hz = load / work_s
    program = f"import time, perfwatch\nperfwatch.benchmark(lambda: time.sleep({work_s}))"
    with loaded(tmp_path, program, rate_hz=rate_hz, arrivals=arrivals) as session:
        samples_ms = [ms for _ in range(5) for ms in session.time(0, count // 5).samples_ms]
    ours_ms = Timing.from_samples(samples_ms).p99_ms
    theirs_ms = p99_by_loadgen(tmp_path, work_s, rate_hz, count)
    show(f"p99 at {load:.0%} load, {arrivals} arrivals, against LoadGen", ours_ms, theirs_ms, 0.1, "ms")
