"""`perfwatch doctor`."""

import shutil
import subprocess
import sys

import pytest

from perfwatch.backends import BACKENDS
from perfwatch.runners.child import checkup
from tests.runners.fixtures import _own_temporary_folder, machines, trtexec
from tests.runners.models import Steps, convolutions, embedding, job_for
from tests.runners.standins import world
from tests.support import require

__all__ = ["_own_temporary_folder", "machines", "trtexec"]


def examined(repo, **environment):
    finished = repo.perfwatch("doctor", "--format", "json", env={"CUDA_VISIBLE_DEVICES": "", **environment})
    return finished, {check["name"]: (check["status"], check["detail"]) for check in finished.json["checks"]}


def test_a_machine_without_a_gpu_is_told_what_to_do(repo):
    repo.commit()
    finished, found = examined(repo)
    assert (finished.code, "--backend onnxruntime" in finished.err) == (3, True)
    assert (found["GPU"][0], "nvidia-smi" in found["GPU"][1]) == ("fail", True)
    assert [found[name][0] for name in ("git", "database", "cache", "ONNX Runtime")] == ["ok"] * 4
    assert repo.git("status", "--porcelain", "--ignored") == ""
    advised = repo.perfwatch("doctor", "--backend", "onnxruntime", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (advised.code, "ok    ONNX Runtime" in advised.out) == (0, True)
    assert [name for name in ("driver", "GPU", "TensorRT", "trtexec") if f"  {name} " in advised.out] == []


@pytest.mark.parametrize(
    ("table", "status", "said"),
    [
        ('onnx = "open.onnx"', "fail", "set `shapes`"),
        ('onnx = "open.onnx"\nprepare = "touch ran"', "fail", "set `shapes`"),
        ('onnx = "open.onnx"\nshapes = { idz = "1x8" }', "fail", "no input 'idz'"),
        ('onnx = "m.onnx"\nshapes = { x = "1x16x16xW" }', "fail", "is not a shape"),
        ('onnx = "absent.onnx"', "fail", "absent.onnx: no such file"),
        ('engine = "absent.plan"', "fail", "absent.plan: no such file"),
        ('onnx = "m.onnx"\ninput_data = "absent.npz"', "fail", "absent.npz: no such file"),
        ('onnx = "m.onnx"\nreference = "absent.onnx"', "fail", "absent.onnx: no such file"),
        ('onnx = "m.onnx"\nplugins = ["absent.so"]', "fail", "absent.so: no such file"),
        ('onnx = "absent.onnx"\nprepare = "touch ran"', "warn", "`prepare`"),
        ('onnx = "m.onnx"\ninput_data = "absent.npz"\nprepare = "touch ran"', "warn", "`prepare`"),
    ],
)
def test_what_would_stop_a_model_is_found(repo, monkeypatch, table, status, said):
    monkeypatch.setattr("perfwatch.usecases.setup.doctor.run_isolated", lambda *given: ["not asked"])
    settings = f'[models.faulty]\n{table}\n[models.sound]\nonnx = "m.onnx"\n[models.ingested]\n'
    repo.commit(files={"perfwatch.toml": settings, "m.onnx": convolutions(), "open.onnx": embedding()})
    finished, found = examined(repo)
    _, line = found["settings"][1].split("\n")
    assert (found["settings"][0], finished.code) == (status, 3 if status == "fail" else 0)
    assert (line.startswith("faulty: "), said in line) == (True, True), line
    assert not (repo.path / "ran").exists()


def test_only_what_the_settings_need_fails(repo, trtexec):
    settings = f'[runner]\ntrtexec = {trtexec.command!r}\n[models.m]\nonnx = "m.onnx"\nbackend = "trtexec"\n'
    repo.commit(files={"perfwatch.toml": settings, "m.onnx": convolutions()})
    finished = repo.perfwatch("doctor", env={"CUDA_VISIBLE_DEVICES": ""})
    assert finished.code == 0
    assert "warn  GPU" in finished.out
    assert "ok    trtexec       10.16.0 on NVIDIA A100 80GB PCIe" in finished.out


def test_broken_settings_and_a_broken_database_are_both_reported(repo, monkeypatch):
    monkeypatch.setattr("perfwatch.usecases.setup.doctor.run_isolated", lambda *given: ["not asked"])
    repo.commit(files={"perfwatch.toml": "[runer]\n", "history.duckdb": "not a database"})
    finished, found = examined(repo, PERFWATCH_DB="history.duckdb", PATH=f"{repo.path}")
    assert finished.code == 3
    assert [found[name][0] for name in ("settings", "database", "git", "Graphviz")] == ["fail"] * 3 + ["warn"]
    assert "Did you mean `runner`?" in found["settings"][1]


QUICK = "[runner]\nwarmup_s = 0.001\nduration_s = 0.02\n"


def test_measuring_takes_a_model_through_each_backend(repo, machines, trtexec):
    repo.commit(files={"perfwatch.toml": f"{QUICK}trtexec = {trtexec.command!r}\n"})
    finished = repo.perfwatch("doctor", "--measure", "--format", "json", env=machines.environment())
    trials = {trial["backend"]: trial for trial in finished.json["measurements"]}
    assert (finished.code, list(trials)) == (0, ["tensorrt", "trtexec", "onnxruntime"])
    assert all(
        trial["layer_sum_ms"] > 0 and trial["visible_slowdown"] is not None for trial in trials.values()
    )
    # One stand-in takes 0.25 ms, and the other replays an engine of 0.862 ms.
    assert finished.json["tensorrt_over_trtexec"] == pytest.approx(0.25 / 0.8622, rel=0.01)
    assert (trials["tensorrt"]["paired_ratio"], trials["tensorrt"]["tools"]["driver"]) == (
        pytest.approx(1),
        "570.86.15",
    )
    assert {check["name"]: check["status"] for check in finished.json["checks"]}["agreement"] == "warn"
    assert repo.git("status", "--porcelain", "--ignored") == ""


def test_a_backend_that_starts_but_cannot_build_fails_the_checkup(repo, trtexec, monkeypatch):
    monkeypatch.setattr("perfwatch.usecases.setup.trial.BACKENDS", {"trtexec": BACKENDS["trtexec"]})
    monkeypatch.setattr("perfwatch.usecases.setup.doctor.run_isolated", lambda *given: ["not asked"])
    trtexec.set(build_error="Unsupported SM: 0x601")
    repo.commit(files={"perfwatch.toml": f"{QUICK}trtexec = {trtexec.command!r}\n"})
    finished = repo.perfwatch("doctor", "--measure")
    assert (finished.code, "fail  trtexec" in finished.out, "Unsupported SM" in finished.out) == (
        3,
        True,
        True,
    )


@pytest.mark.parametrize(("version", "extra"), [(12060, "tensorrt-cu12"), (13000, "tensorrt")])
def test_the_advised_extra_is_the_drivers(tmp_path, version, extra):
    require(shutil.which("cc"), "needs a C compiler")
    source = f"int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}"
    library = ["cc", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", "-x", "c", "-"]
    subprocess.run(library, input=source, text=True, check=True)
    script = (
        "from perfwatch.github.install import _drivers_cuda as cuda\n"
        "from perfwatch.runners.advice import install_advice; print(cuda(), install_advice('tensorrt'))"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", script], env={"LD_LIBRARY_PATH": tmp_path}, text=True
    )
    assert (int(said[:2]), f"'.[{extra}]'" in said) == (version // 1000, True)


def gpu_checks(job):
    world.enter(world.World())
    return [next(check(job, Steps())) for check in (checkup.driver, checkup.gpu, checkup.tensorrt)]


def test_a_gpu_machine_is_described(machines, tmp_path):
    described = ["570.86.15", "NVIDIA A100 80GB PCIe, 108 SMs, 80,994 MiB, CUDA 12.8", "10.16.1"]
    assert machines.call(10, gpu_checks, job_for(tmp_path)) == described
