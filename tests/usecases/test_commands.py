"""The commands that a failure advises do their job when they are run as printed."""

import re
import shlex

import pytest

from tests.runs import land, store
from tests.usecases.old_commits import RUNNER, machine, model

__all__ = ["machine"]


def run_printed(repo, command, *more):
    return repo.perfwatch(*shlex.split(command)[1:], *more)


@pytest.mark.parametrize(
    ("times_ms", "arguments"),
    [
        ((1, 1, 2), []),
        ((1, 1, 1.03), ["--threshold", "1%"]),
        ((1, 2, 2), ["HEAD~2"]),
        ((1, 2, 2), ["HEAD~2", "HEAD~1"]),
        ((1, 1, 2), ["--level", "latency=fail", "--config", "other settings.toml"]),
        ((1, 1, 2), ["--db", "other.duckdb"]),
    ],
)
def test_accept(repo, monkeypatch, times_ms, arguments):
    with monkeypatch.context() as patch:
        if "--db" in arguments:
            patch.setenv("PERFWATCH_DB", "other.duckdb")
        for ms in times_ms:
            land(repo, ms, {"other settings.toml": 'rules.latency.level = "off"'})
    failed = repo.perfwatch("compare", *arguments, "--format", "json")
    assert failed.code == 1
    assert run_printed(repo, failed.json["results"][0]["accept_command"]).code == 0
    assert repo.perfwatch("compare", *arguments).code == 0


def test_a_budget_cannot_be_accepted(repo):
    for _ in range(2):
        land(repo, 2, {"perfwatch.toml": "max_latency_ms = 1"})
    failed = repo.perfwatch("compare")
    assert (failed.code, "accept" in failed.out) == (1, False)


def test_accept_takes_only_the_model_that_was_compared(repo):
    for ms in (1, 2):
        land(repo, ms, model="a b")
        store(repo, ms, model="other")
    [result] = repo.perfwatch("compare", "--model", "a b", "--format", "json").json["results"]
    run_printed(repo, result["accept_command"])
    assert [repo.perfwatch("compare", "--model", name).code for name in ("a b", "other")] == [0, 1]


@pytest.mark.parametrize("batch", ["batch", None], ids=["a named size", "an unnamed one"])
def test_bisect_measures_as_run_was_told_to(repo, machine, batch):
    where = ["--config", "other.toml", "--db", "other.duckdb"]
    options = ["--backend", "onnxruntime", "--shapes", "x:2x16x8x8", "--gpu", "my box", *where]
    shas = []
    for at, ms in enumerate((1, 1, 2, 2)):
        shas.append(repo.commit(files={"other.toml": RUNNER, "nets/net.onnx": model(ms, at, batch=batch)}))
        if at in (0, 3):
            assert repo.perfwatch("run", "nets/net.onnx", *options).code == 0
    [result] = repo.perfwatch("compare", shas[0], *where, "--format", "json").json["results"]
    [command] = re.findall("`(perfwatch bisect .*?)`", " ".join(result["notes"]))
    found = run_printed(repo, command, "--format", "json").json
    [blamed] = found["verdict"]["results"]
    assert (blamed["head"]["commit"], blamed["gpu"], blamed["shapes"]) == (shas[2], "my box", "2x16x8x8")
