import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from perfwatch.github import install
from perfwatch.usecases.setup.demo_model import make_model
from tests.github.team import Team
from tests.support import ROOT, require


@pytest.mark.parametrize(
    ("settings", "inputs", "extras"),
    [
        ("", {}, ["gpu"]),
        ('backend = "onnxruntime"\nremote = "s3://b"', {}, ["cpu", "gpu", "s3"]),
        ('# backend = "onnxruntime"', {"remote": "s3://b"}, ["gpu", "s3"]),
        ('backend = "onnxruntime"', {"mode": "gather"}, []),
        ("", {"ingest": "build"}, []),
        ("", {"extras": "tensorrt, s3"}, ["s3", "tensorrt"]),
    ],
)
def test_extras_follow_the_settings(tmp_path, monkeypatch, settings, inputs, extras):
    monkeypatch.setattr(sys, "platform", "linux")
    (tmp_path / "p.toml").write_text(settings, encoding="utf-16")
    given = dict.fromkeys(("extras", "ingest", "mode", "remote"), "") | {"config": str(tmp_path / "p.toml")}
    assert install.choose_extras(given | inputs) == extras


@pytest.mark.parametrize(
    ("installed", "driver", "asked", "wanted"),
    [
        ({}, "13", ["gpu", "s3"], ["gpu", "s3"]),
        ({}, None, ["tensorrt"], ["tensorrt"]),
        ({}, "12", ["gpu", "s3"], ["gpu-cu12", "s3"]),
        ({}, "12", ["tensorrt"], ["tensorrt-cu12"]),
        ({}, "13", ["gpu", "tensorrt-cu12"], ["gpu-cu12", "tensorrt-cu12"]),
        ({"tensorrt_cu12_bindings": "10.9.0", "numpy": "1.26.4"}, "13", ["gpu"], ["gpu-cu12", "numpy<2"]),
        ({"tensorrt-cu13": "10.14.1", "numpy": "2.2.0"}, "13", ["gpu"], ["gpu"]),
        ({"cuda-bindings": "12.9.2"}, "13", ["gpu"], ["gpu-cu12"]),
    ],
)
def test_versions_agree_with_the_runners_driver_and_tensorrt(monkeypatch, installed, driver, asked, wanted):
    found = [SimpleNamespace(metadata={"Name": name}, version=version) for name, version in installed.items()]
    monkeypatch.setattr(install.metadata, "distributions", lambda: found)
    monkeypatch.setattr(install, "_drivers_cuda", lambda: driver)
    assert install.for_this_cuda(asked) + install.matching_versions() == wanted


def test_other_source_or_extras_get_another_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "SOURCE", tmp_path)
    (tmp_path / "perfwatch").mkdir()
    keys = set()
    for text, extras in (("a", []), ("a", []), ("b", []), ("b", ["s3"])):
        (tmp_path / "perfwatch" / "module.py").write_text(text)
        keys.add(install.fingerprint(extras))
    assert len(keys) == 3


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("/etc/pip/constraint.txt", "None"),
        ("ours.txt", "ours.txt"),
        ("/etc/pip/constraint.txt ours.txt", "ours.txt"),
    ],
)
def test_the_pins_of_nvidias_images_do_not_bind_our_environment(monkeypatch, given, kept):
    """NVIDIA's PyTorch images set PIP_CONSTRAINT to that file, from 25.03."""
    monkeypatch.setenv("PIP_CONSTRAINT", given)
    asked = install._run(sys.executable, "-c", "import os; print(os.environ.get('PIP_CONSTRAINT'))")
    assert asked.stdout.strip() == kept


def test_an_old_cuda_python_does_not_hide_our_bindings(tmp_path, monkeypatch):
    """cuda-python up to 12.6.0 ships `cuda/__init__.py`; cuda-bindings is a namespace package."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "ours"], check=True)
    [packages] = tmp_path.glob("ours/lib/*/site-packages")
    for file in (packages / "cuda/bindings/__init__.py", tmp_path / "runner/cuda/__init__.py"):
        file.parent.mkdir(parents=True)
        file.touch()
    monkeypatch.setattr(install, "runner_packages", lambda: [str(tmp_path / "runner")])
    install.add_runner_packages(packages)
    subprocess.run([tmp_path / "ours/bin/python", "-I", "-c", "import cuda.bindings"], check=True)


def test_the_whole_action_from_a_runner_whose_tensorrt_lives_in_a_virtualenv(hub, corpus, tmp_path):
    """This one really installs, from the package index."""
    runner = tmp_path / "runner"
    subprocess.run([sys.executable, "-m", "venv", runner], check=True)
    python = runner / "bin" / "python"
    probe = [python, "-m", "pip", "download", "-q", "--no-deps", "--retries=0", "-d", tmp_path, "hatchling"]
    require(subprocess.run(probe, capture_output=True).returncode == 0, "needs a package index")
    [packages] = runner.glob("lib/*/site-packages")
    (packages / "tensorrt.py").write_text("__version__ = 'from the runner'")
    (packages / "duckdb.py").write_text("raise ImportError('too old')")

    def listing():
        return sorted(path for path in runner.rglob("*") if "__pycache__" not in path.parts)

    before, cache, team = listing(), tmp_path / "tool cache", Team(hub, corpus)
    abandoned = cache / "perfwatch" / "0123-abandoned"
    abandoned.mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    settings = 'runner.duration_s = 0.05\nmodels.m = { onnx = "m.onnx", backend = "onnxruntime" }'
    # A repository's own folders must not be taken for packages.
    files = {
        "perfwatch.toml": settings,
        "m.onnx": make_model(1),
        "perfwatch/__init__.py": "raise SystemExit(9)",
    }
    action = tmp_path / "the action"
    for folder in ("perfwatch", "schemas"):
        shutil.copytree(ROOT / folder, action / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, action)
    machine = {"RUNNER_TOOL_CACHE": cache, "GITHUB_ACTION_PATH": action}
    job = team.job(team.push(files), PIP_USER="1", **machine)
    first = job.run(install=True, python=python, fail_on="regression")
    assert (first.code, len(team.records())) == (0, 1), first.log

    [environment] = (cache / "perfwatch").iterdir()
    asked = [Path(environment, "bin", "python"), "-I", "-c", "import tensorrt; print(tensorrt.__version__)"]
    assert subprocess.check_output(asked, text=True) == "from the runner\n"
    assert listing() == before

    job = team.job(team.pull_request(), PIP_NO_INDEX="1", **machine)
    assert f"Reusing {environment}" in job.run(install=True, python=python, mode="no further").log
    failed = job.run(install=True, python=python, extras="s3")
    assert failed.code == 3
    assert "pip could not install" in failed.commands[0].message
    assert list((cache / "perfwatch").iterdir()) == [environment]
