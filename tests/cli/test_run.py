"""`perfwatch run`, with real child processes."""

import pytest

from tests.runners import models
from tests.runners.fixtures import _own_temporary_folder, machines, trtexec
from tests.usecases.old_commits import without_children

__all__ = ["_own_temporary_folder", "machines", "trtexec"]

RUNNER = "[runner]\nwarmup_s = 0.001\nduration_s = 0.02\n"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def in_process(monkeypatch):
    without_children(monkeypatch)


def stored(repo, columns="model"):
    return repo.perfwatch("sql", f"select {columns} from runs order by model", "--format", "json").json


def test_a_model_is_measured_and_stored(repo):
    sha = repo.commit(files={"perfwatch.toml": RUNNER, "net.onnx": models.convolutions(dims=("n", 16, 8, 8))})
    finished = repo.perfwatch(
        "run", "net.onnx", "--backend", "onnxruntime", "--shapes", "x:2x16x8x8", "--format", "json"
    )
    assert (finished.code, "net: building" in finished.err) == (0, True)
    [run] = finished.json["runs"]
    assert (run["model"], run["commit"], run["backend"], run["shapes"]) == (
        "net",
        sha,
        "onnxruntime",
        "2x16x8x8",
    )
    assert run["totals"]["macs"] == 2 * 8 * 8 * 16 * 16 * 9
    assert stored(repo, "run_id, latency_ms") == [
        {"run_id": run["run_id"], "latency_ms": run["totals"]["latency_ms"]}
    ]
    assert repo.git("status", "--porcelain") == ""


def test_with_no_gpu_it_exits_3_and_never_falls_back(repo):
    repo.commit(files={"net.onnx": models.convolutions()})
    finished = repo.perfwatch("run", "net.onnx", env=NO_GPU)
    assert (finished.code, finished.out, "--backend onnxruntime" in finished.err) == (3, "", True)
    assert stored(repo) == []


def test_a_crash_costs_one_model(repo, machines):
    settings = (
        RUNNER + '[models.bad]\nonnx = "bad.onnx"\n[models.good]\nonnx = "good.onnx"\n[models.ingested]\n'
    )
    repo.commit(
        files={"perfwatch.toml": settings, "bad.onnx": models.embedding(), "good.onnx": models.convolutions()}
    )
    (repo.path / "bad.onnx").write_bytes(models.convolutions(seed=7))
    finished = repo.perfwatch("run", env=machines.environment(crashes_on="bad.onnx"))
    assert finished.code == 3
    assert "bad: the child process crashed (SIGSEGV) while building with tensorrt" in finished.err
    assert "stored as dirty" in finished.err
    assert stored(repo, "model, gpu") == [{"model": "good", "gpu": "NVIDIA A100 80GB PCIe"}]


def test_a_crash_while_profiling_leaves_the_timing(repo, machines):
    repo.commit(files={"perfwatch.toml": RUNNER, "net.onnx": models.convolutions()})
    finished = repo.perfwatch("run", "net.onnx", env=machines.environment(profiler_fault="crash"))
    assert (finished.code, "crashed (SIGSEGV) while profiling" in finished.err) == (3, True)
    assert "stored without layers" in finished.err
    assert stored(repo, "latency_ms, layer_sum_ms") == [
        {"latency_ms": pytest.approx(0.25), "layer_sum_ms": None}
    ]


def test_a_disturbed_run_is_stored_but_not_judged(repo, machines):
    repo.commit(files={"perfwatch.toml": RUNNER, "net.onnx": models.convolutions()})
    assert repo.perfwatch("run", "net.onnx", env=machines.environment(11)).code == 0
    repo.commit()
    finished = repo.perfwatch(
        "run", "net.onnx", env=machines.environment(11, inference_ms=1, throttle_bits=[0x40])
    )
    assert (finished.code, finished.err.count("timing again")) == (0, 2)
    assert "will not be judged, since the GPU was held back" in finished.err
    assert repo.perfwatch("compare", "--format", "json").json["verdict"] == "unjudged"


def test_recordings_replayed_by_trtexec_fail_the_gate(repo, trtexec, in_process):
    model = '[models.resnet]\nonnx = "resnet.onnx"\nbackend = "trtexec"\n'
    settings = f"{RUNNER}trtexec = {trtexec.command!r}\n{model}"
    for case, batch in (("qat-residual", 32), ("qat", "batch")):
        trtexec.set(11, case)
        repo.commit(files={"perfwatch.toml": settings, "resnet.onnx": models.like_resnet(batch)})
        assert repo.perfwatch("run", "--shapes", "input.1:32x3x224x224").code == 0
    finished = repo.perfwatch("compare", "HEAD~1", "--format", "json")
    checks = {check["rule"]: check for check in finished.json["results"][0]["checks"]}
    assert (finished.code, checks["reformat_count"]["status"]) == (1, "fail")
    assert (checks["latency"]["base"], checks["latency"]["head"]) == pytest.approx((0.5458, 0.8826), abs=1e-4)
    assert "alternately" in checks["latency"]["note"]


def test_a_file_in_the_settings_keeps_its_name_and_prepare_dirties_nothing(repo, in_process):
    model = '[models.net]\nonnx = "out/n.onnx"\nbackend = "onnxruntime"\nprepare = "cp source out/n.onnx"\n'
    repo.commit(
        files={"perfwatch.toml": RUNNER + model, "source": models.convolutions(), "out/n.onnx": "stale"}
    )
    finished = repo.perfwatch("run", "out/n.onnx", "--gpu", "runner 1")
    assert (finished.code, "dirty" in finished.err, "runner 1" in finished.out) == (0, False, True)
    assert stored(repo, "model, gpu") == [{"model": "net", "gpu": "runner 1"}]


def test_a_cache_of_no_size_still_serves_the_whole_run(repo, in_process, tmp_path):
    settings = f'{RUNNER}cache_size_gib = 0\n[models.net]\nonnx = "n.onnx"\nbackend = "onnxruntime"\n'
    for count in (1, 12):
        repo.commit(files={"perfwatch.toml": settings, "n.onnx": models.convolutions(count)})
        finished = repo.perfwatch("run", env={"PERFWATCH_CACHE_DIR": str(tmp_path / "cache")})
    assert (finished.code, "rebuilding the baseline" in finished.err, "alternately" in finished.err) == (
        0,
        True,
        True,
    )
    assert list(tmp_path.glob("cache/engines/*")) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to measure"),
        (["--model", "net"], "has no model 'net'"),
        (["absent.onnx"], "absent.onnx: no such file"),
        (["pointer.onnx"], "Git LFS pointer"),
        (["pointer.onnx", "--shapes", "1x3"], "names no input"),
        (["pointer.onnx", "--model", " "], "name is empty"),
    ],
)
def test_bad_input_exits_2(repo, in_process, arguments, message):
    repo.commit(files={"pointer.onnx": "version https://git-lfs.github.com/spec/v1\n"})
    finished = repo.perfwatch("run", *arguments)
    assert (finished.code, finished.out) == (2, "")
    assert message in finished.err


def test_casts_that_onnx_runtime_merges_on_loading_cost_no_profile(repo, shared):
    model = (shared / "reported/cast_chain_unprofiled/model.onnx").read_bytes()
    repo.commit(
        files={"model.onnx": model, "perfwatch.toml": "runner = { duration_s = 0.05, warmup_s = 0.01 }"}
    )
    [run] = repo.perfwatch("run", "model.onnx", "--backend", "onnxruntime", "--format", "json").json["runs"]
    assert run["profile_failure"] is None
    assert run["totals"]["layers"] >= 3  # Sigmoid, Mul and the last Cast
