"""`perfwatch demo`."""

import sys

import pytest

from perfwatch.runners.ort.runner import channel_block
from perfwatch.usecases.setup import demo
from tests.support import Repo, perfwatch


@pytest.mark.skipif(channel_block() is None, reason="without reformats, the verdict rests on real times")
def test_it_shows_a_red_verdict_whatever_surrounds_it(tmp_path, capfd):
    folder = tmp_path / "perfwatch-demo"
    (folder / ".git").mkdir(parents=True)
    for name in (".perfwatch-demo", "trend.png", "notes.txt", ".git/HEAD"):
        (folder / name).write_text("from an earlier time")
    anonymous = {f"GIT_{role}_{part}": None for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    in_ci = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_EVENT_NAME": "pull_request",
        "PERFWATCH_DB": str(tmp_path / "theirs"),
    }

    finished = perfwatch("demo", cwd=tmp_path, env=anonymous | in_ci)

    shown = capfd.readouterr().out
    assert (finished.code, "$ perfwatch compare HEAD~1" in finished.out) == (0, True)
    assert "FAIL  classifier" in shown
    assert "reformat added" in shown
    slow, _, wrong = shown.rpartition("FAIL  classifier")
    assert "fail  accuracy" in wrong
    assert ("Go back to Relu" in slow, "perfwatch try" in shown) == (True, False)  # no setting undoes these
    assert (folder / "trend.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "notes.txt").exists()
    assert not (tmp_path / "theirs").exists()
    assert Repo(folder, init=False).git("rev-list", "--count", "main") == "5"


def test_a_cpu_without_a_blocked_layout_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "channel_block", lambda: None)
    monkeypatch.setattr(demo._Scratch, "perfwatch", lambda *given, **named: None)
    assert "no blocked layout on this CPU" in perfwatch("demo", tmp_path).out


def test_a_folder_of_the_users_is_refused(repo):
    repo.commit(files={"model.onnx": "precious"})
    finished = repo.perfwatch("demo", ".")
    assert (finished.code, "the demo did not make it" in finished.err) == (2, True)
    assert repo.git("status", "--porcelain") == ""


def test_without_onnxruntime_it_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    finished = perfwatch("demo", cwd=tmp_path)
    assert (finished.code, "pip install '.[cpu]'" in finished.err) == (3, True)
    assert list(tmp_path.iterdir()) == []
