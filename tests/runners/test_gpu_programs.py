"""Programs on a real GPU: `pytest -m gpu`. These need PyTorch and the `gpu` extra, and no TensorRT."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from perfwatch.runners.trt.cuda import describe_device
from tests.runners.test_gpu import in_child
from tests.runs import check
from tests.support import require

pytestmark = pytest.mark.gpu

SETTINGS = f"""
[models.products]
command = "{sys.executable} bench.py"
rules.latency.threshold = "1.5%"
"""
# Each product takes far longer than its launch, so the function returns long before the GPU has finished.
BENCH = """
import statistics, sys, torch, perfwatch

torch.manual_seed(0)
matrix = torch.randn(2048, 2048, device="cuda")

def frame():
    with perfwatch.stage("products"):
        for _ in range({products}):
            product = matrix @ matrix
    with perfwatch.stage("sum"):
        return product.sum(0)

def by_events():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    frame()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)

if "--events" in sys.argv:
    print(statistics.median([by_events() for _ in range(60)][20:]))
else:
    perfwatch.benchmark(frame)
"""


def measure(repo, products, comment=""):
    require(find_spec("torch"), "needs PyTorch")
    repo.commit(files={"perfwatch.toml": SETTINGS, "bench.py": BENCH.format(products=products) + comment})
    done = repo.perfwatch("run", "--format", "json")
    assert done.code == 0, done.err
    return done.json["runs"][0]


def judge(repo):
    [result] = repo.perfwatch("compare", "HEAD~1", "--format", "json").json["results"]
    latency = check(result, "latency")
    assert latency["measure"] == "paired_ms"
    return result, latency["head"] / latency["base"]


def test_a_function_that_only_enqueues_takes_as_long_as_by_cuda_events(repo):
    run = measure(repo, 100)
    events_ms = float(subprocess.check_output([sys.executable, "bench.py", "--events"], cwd=repo.path))
    assert run["totals"]["latency_ms"] == pytest.approx(events_ms, rel=0.05)
    query = "SELECT latency_ms FROM layers WHERE name = 'products'"
    [stage] = repo.perfwatch("sql", query, "--format", "json").json
    assert stage["latency_ms"] == pytest.approx(events_ms, rel=0.1)
    assert (in_child(describe_device, 0).name in run["gpu"], run["disturbances"]) == (True, [])


def test_a_pair_of_equal_programs_passes(repo):
    measure(repo, 100)
    measure(repo, 100, "# a comment, so that the sources differ")
    result, ratio = judge(repo)
    assert (result["verdict"], ratio) == ("pass", pytest.approx(1, abs=0.01))


def test_three_percent_more_work_fails_at_its_stage(repo):
    measure(repo, 100)
    measure(repo, 103)
    result, ratio = judge(repo)
    assert (result["verdict"], ratio) == ("fail", pytest.approx(1.03, abs=0.01))
    assert result["changes"][0]["head"] == ["products"]
