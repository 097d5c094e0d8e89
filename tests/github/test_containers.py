"""A job's container: the checkout belongs to another user, and git is old or missing."""

import os
import shutil
import subprocess

import pytest

from perfwatch.runners.build.cache import cache_folder
from perfwatch.settings.machine import MachineSettings
from tests.support import ROOT, require


def path_with_git(version):
    folder = ROOT / ".tools" / f"git-{version}" / "bin"
    require((folder / "git").exists(), f"needs git {version}")
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.parametrize("version", [None, "2.37"], ids=["this git", "2.37"])
def test_a_checkout_of_another_user_is_read_deepened_and_recorded(team, version):
    path = path_with_git(version) if version else os.environ["PATH"]
    team.skip(3)
    variables = {"PATH": path, "GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}  # git's own switch
    job = team.job(team.push(), **variables)
    plain = subprocess.run(
        ["git", "status"], cwd=job.checkout.path, env=os.environ | variables, capture_output=True
    )
    assert b"safe.directory" in plain.stderr
    ended = job.run(ingest=team.slow, model="resnet")
    assert (ended.verdict, len(team.records())) == ("fail", 2), ended.summary


def test_an_image_with_no_git_is_told_to_install_it(team, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "bash").symlink_to(shutil.which("bash"))
    job = team.job(team.push(), PATH=tmp_path / "bin")
    shutil.rmtree(job.checkout.path / ".git")
    ended = job.run(ingest=team.fast, model="resnet")
    assert (ended.code, len(ended.results)) == (3, 1)
    assert "install git 2.31 or later in the image before the checkout step" in ended.summary


def test_a_git_that_is_too_old_is_named(team):
    ended = team.job(team.push(), PATH=path_with_git("2.25")).run(ingest=team.fast, model="resnet")
    assert ended.code == 3
    assert "needs git 2.31 or later, and this is 2.25" in ended.summary


def test_the_engine_cache_outlives_a_job_container(tmp_path, monkeypatch):
    """actions/runner's ContainerOperationProvider.cs mounts a temporary folder as /github/home."""
    for name in ("PERFWATCH_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RUNNER_TOOL_CACHE", str(tmp_path))
    monkeypatch.setenv("HOME", "/home/runner")
    assert str(cache_folder(MachineSettings(), tmp_path)) == "/home/runner/.cache/perfwatch"
    monkeypatch.setenv("HOME", "/github/home")
    assert cache_folder(MachineSettings(), tmp_path).parent == tmp_path
    assert cache_folder(MachineSettings(cache_dir="/mounted"), tmp_path).name == "mounted"
