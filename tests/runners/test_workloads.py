"""Workloads, rates and the settings that conflict with them, through `run`."""

import pytest

from tests.runners.models import convolutions
from tests.runs import failed_rules

MODEL = """
[runner]
warmup_s = 0.01
duration_s = 0.05
[models.net]
onnx = "model.onnx"
"""
ON_CPU = MODEL + 'backend = "onnxruntime"\n'
WORKLOADS = """
shapes = { batch = 1 }
workloads.single.max_latency_ms = 10_000
workloads.bulk = { shapes = { batch = 8 }, max_latency_ms = 1e-6 }
workloads.paced = { rate_hz = 500 }
"""


def run(repo, settings, *arguments, env=None):
    repo.commit(files={"perfwatch.toml": settings, "model.onnx": convolutions(dims=("batch", 16, 16, 16))})
    return repo.perfwatch("run", "--format", "json", *arguments, env=env)


def test_workloads_share_an_engine_and_each_has_its_own_budget(repo, tmp_path):
    done = run(repo, ON_CPU + WORKLOADS, env={"PERFWATCH_CACHE_DIR": str(tmp_path / "cache")})
    assert [(run["model"], run["backend"], run["shapes"]) for run in done.json["runs"]] == [
        ("net/single", "onnxruntime", "1x16x16x16"),
        ("net/bulk", "onnxruntime", "8x16x16x16"),
        ("net/paced", "onnxruntime, 500 Hz", "1x16x16x16"),
    ]
    assert done.err.count("building with") == 1
    assert done.json["runs"][2]["totals"]["throughput_qps"] <= 500 * 1.2
    results = repo.perfwatch("compare", "--format", "json").json["results"]
    failures = {result["model"]: failed_rules(result) for result in results}
    assert failures == {"net/bulk": ["max_latency_ms"], "net/single": [], "net/paced": []}


def test_one_tensorrt_engine_is_built_for_the_shapes_of_all(repo, machines, tmp_path):
    environment = machines.environment() | {"PERFWATCH_CACHE_DIR": str(tmp_path / "cache")}
    done = run(repo, MODEL + WORKLOADS, env=environment)
    assert (done.code, done.err.count("building with")) == (0, 1), done.err
    assert [run["backend"] for run in done.json["runs"]] == ["tensorrt", "tensorrt", "tensorrt, 500 Hz"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (MODEL + 'backend = "trtexec"\nrate_hz = 30', "trtexec cannot keep to `rate_hz`"),
        (MODEL + "rate_hz = 30\ninference_streams = 2", "one inference at a time"),
        (MODEL + 'providers = ["CUDAExecutionProvider"]', "`providers` would be ignored"),
        (ON_CPU + "provider_options.CUDAExecutionProvider.use_tf32 = false", "`providers` has not"),
        (ON_CPU + 'command = "true"', "`command` would be ignored"),
        (MODEL + 'command = "true"', "`onnx` is a setting of engines"),
        (MODEL + 'workloads.small.precision = "fp16"', "belongs further out"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(repo, settings, cause):
    done = run(repo, settings)
    assert (done.code, cause in done.err) == (2, True), done.err
