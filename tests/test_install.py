"""Installed away from the checkout, perfwatch has all its files. `ci/installs` tries the dependencies too."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT, Repo


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("source"))
    for name in ("perfwatch", "schemas"):
        shutil.copytree(ROOT / name, repo.path / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repo.path)
    repo.git("add", ".")
    repo.commit()
    return repo.path


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_from_an_installation(source, tmp_path, way):
    requirement = f"git+{source.as_uri()}"
    if way == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=source)
        (requirement,) = tmp_path.glob("*.whl")
    target = tmp_path / "installed"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        target,
        requirement,
    )
    # A bare environment that borrows the dependencies, but not the checkout's editable install.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": os.pathsep.join((str(target), sysconfig.get_path("purelib")))},
    }
    assert run(python, "-c", "import perfwatch; print(perfwatch.__file__)", **options).startswith(str(target))
    assert "FAIL" in run(python, "-m", "perfwatch", "demo", "demo", **options)
    assert (tmp_path / "demo/trend.png").read_bytes().startswith(b"\x89PNG")
    run(python, "-m", "perfwatch", "init", **options | {"cwd": tmp_path / "demo"})
    assert (target / "perfwatch/schemas/record.schema.json").exists()
