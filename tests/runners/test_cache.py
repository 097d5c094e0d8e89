import os
import subprocess
import sys
from pathlib import Path

import pytest

from perfwatch.errors import UnavailableError
from perfwatch.runners.build.cache import EngineCache, cache_folder
from perfwatch.settings.machine import MachineSettings

A, B, C, TIMING = (letter * 32 for letter in "abcd")


def add(cache, key, content=b"x" * 1000):
    return cache.add(key, TIMING, lambda engine, timing: engine.write_bytes(content))


def test_the_least_recently_used_go_first_and_other_files_stay(tmp_path):
    cache = EngineCache(tmp_path)
    for age, key in enumerate((A, B, C)):
        os.utime(add(cache, key).path.parent, (age, age))
    (tmp_path / "engines" / "mine.plan").write_bytes(b"x" * 5000)
    cache.find(A)
    cache.trim(2500 / 2**30)
    assert sorted(path.name for path in (tmp_path / "engines").iterdir()) == [A, C, "mine.plan"]


def test_an_engine_that_cannot_fit_pushes_out_no_other(tmp_path):
    cache = EngineCache(tmp_path)
    add(cache, A)
    add(cache, B, b"x" * 5000)
    cache.trim(2500 / 2**30)
    assert (bool(cache.find(A)), cache.find(B)) == (True, None)


def test_a_cache_that_cannot_be_made_names_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UnavailableError, match="Set PERFWATCH_CACHE_DIR"):
        add(EngineCache(tmp_path / "file"), A)


def test_a_damaged_engine_is_built_again(tmp_path):
    cache = EngineCache(tmp_path)
    add(cache, A).path.write_bytes(b"y" * 1000)
    assert cache.find(A) is None
    assert add(cache, A) == cache.find(A)


def test_the_first_of_two_builds_is_kept(tmp_path):
    cache = EngineCache(tmp_path)
    assert add(cache, A, b"first") == add(cache, A, b"second")


def test_a_key_is_never_a_path(tmp_path):
    cache = EngineCache(tmp_path)
    add(cache, A)
    assert cache.find(f"../engines/{A}") is None


def test_the_cache_lies_outside_the_checkout_unless_told(monkeypatch):
    checkout, named = Path("/checkout"), MachineSettings(cache_dir="cache")
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", "/mounted")
    assert cache_folder(named, checkout) == Path("/mounted")
    monkeypatch.delenv("PERFWATCH_CACHE_DIR")
    assert cache_folder(named, checkout) == Path("/checkout/cache")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", "/home/ci")
    assert cache_folder(MachineSettings(), checkout) == Path("/home/ci/.cache/perfwatch")


def test_a_scratch_folder_goes_once_its_job_is_dead(tmp_path):
    script = (
        "import sys, pathlib; from perfwatch.runners.build.cache import EngineCache\n"
        "with EngineCache(pathlib.Path(sys.argv[1])).scratch() as folder: print(folder, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], text=True, **pipes) as job:
        folder = Path(job.stdout.readline().strip())
        EngineCache(tmp_path).trim(1)
        assert folder.is_dir()
        job.kill()
    EngineCache(tmp_path).trim(1)
    assert not folder.exists()
