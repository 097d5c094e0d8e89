"""Small changes on the onnxruntime backend, really paired on this machine while its cores are busy."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median

import numpy as np
import pytest

from benchmarks.test_measuring import DIMS, SETTINGS, measure, repo  # noqa: F401
from tests.runners.models import convolutions, node, serialized
from tests.runs import check

TRIES = int(os.environ.get("BENCH_TRIES", "30"))
# Arithmetic and copying by turns, so that both the cores and the memory are fought over.
OTHER_WORK = """
import numpy
block = numpy.ones(2**22)
while True:
    sum(range(10**6)), [block.copy() for _ in range(5)]
"""


@pytest.fixture(autouse=True)
def _busy():
    with ExitStack() as held:
        for _ in range(max(0, round(os.cpu_count() - os.getloadavg()[0] // 2))):
            held.callback(held.enter_context(subprocess.Popen([sys.executable, "-c", OTHER_WORK])).kill)
        yield


def decoder(nudge):
    """One token through 64 MB of weights, so that its time is that of reading them."""
    random = np.random.default_rng(0)
    weights = {f"w{at}": random.uniform(-0.05, 0.05, (1024, 1024)).astype(np.float32) for at in range(16)}
    weights["w0"][0, 0] += nudge / 1e4
    names = ["x", *(f"t{at}" for at in range(15)), "y"]
    nodes = [node("MatMul", [names[at], f"w{at}"], [names[at + 1]], f"matmul{at}") for at in range(16)]
    return serialized(nodes, {"x": [1, 1024]}, weights)


def results_of(repo, threshold, base, changes):  # noqa: F811
    """The result of each change on a branch of its own, and the seconds that its `run` took."""
    settings = f'{SETTINGS}rules.latency.threshold = "{threshold}"\n'
    settings += 'rules.accuracy.level = "off"\n'  # a hundred random convolutions overflow
    repo.commit("the base", {"model.onnx": base, "perfwatch.toml": settings})
    measure(repo)
    for number, change in enumerate(changes):
        repo.git("switch", "-qc", f"change-{number}", "main")
        repo.commit("a change", {"model.onnx": change})
        began = time.monotonic()
        measure(repo)
        seconds = time.monotonic() - began
        result = repo.perfwatch("compare", "--format", "json").json["results"][0]
        print(f"{growth(result):+.2%} in {seconds:.0f} s", result["verdict"], *warnings(result), flush=True)
        yield result, seconds


def growth(result):
    return check(result, "latency")["head"] / check(result, "latency")["base"] - 1


def warnings(result):
    """New weights give other outputs, which is no alarm."""
    return [
        found["rule"]
        for found in result["checks"]
        if found["status"] == "warn" and found["rule"] != "outputs"
    ]


def show_alarms(show, what, results, most_warnings=TRIES):
    show(f"{what} fails", sum(result["verdict"] != "pass" for result in results), None, 0, f"of {TRIES}")
    show("  warns", sum(bool(warnings(result)) for result in results), None, most_warnings, f"of {TRIES}")


@pytest.mark.parametrize("kind", ["convolutional", "memory-bound"])
def test_an_equally_quick_rebuild(show, repo, kind):  # noqa: F811
    make = decoder if kind == "memory-bound" else lambda seed: convolutions(33, DIMS, seed=seed)
    results = [result for result, _ in results_of(repo, "5%", make(0), map(make, range(1, TRIES + 1)))]
    show_alarms(show, f"a {kind} model, rebuilt,", results, most_warnings=1)


@pytest.mark.parametrize(("threshold", "layers"), [("1.5%", 33), ("0.5%", 100)])
def test_one_layer_more(show, repo, threshold, layers):  # noqa: F811
    changes = (
        convolutions(layers + more, DIMS, seed=seed) for seed in range(1, TRIES + 1) for more in (0, 1)
    )
    results, seconds = zip(*results_of(repo, threshold, convolutions(layers, DIMS), changes), strict=True)
    rebuilt, slowed = results[::2], results[1::2]
    show_alarms(show, f"at {threshold}, a rebuilt model", rebuilt)
    work = f"  one with a layer more ({median(map(growth, slowed)):+.1%} time) passes"
    show(work, sum(check(result, "latency")["status"] != "fail" for result in slowed), None, 1, f"of {TRIES}")
    show("  the median `run` takes", median(seconds), None, 15)
