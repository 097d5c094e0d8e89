"""What each release stores opens whole, and its runners can share a remote with those of today."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.runners.models import convolutions
from tests.runs import check, count_runs, verdict, write_export
from tests.support import ROOT, Repo, require
from tests.usecases.old_commits import settings, without_children

RELEASES = {1: "ce93492cb6de8595f41413c2d0ba4ab2a407831a", 2: "4c502ba16413eaa2f62e307769265cd2b0b097c8"}


def probe(source, step, folder):
    done = subprocess.run(
        [sys.executable, ROOT / "tests/release_probe.py", step],
        cwd=folder / "repo",
        env=os.environ | {"PYTHONPATH": str(source)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=RELEASES, ids="format {}".format)
def released(tmp_path_factory, request):
    archive = subprocess.run(["git", "archive", RELEASES[request.param]], cwd=ROOT, capture_output=True)
    require(archive.returncode == 0, "needs the released commit: run `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def described(tmp_path_factory, released):
    """What the release, and then today's code, say of a history that the release made."""
    made = tmp_path_factory.mktemp("made")
    repo = Repo(made / "repo")
    repo.git("init", "--bare", "../origin.git")
    repo.git("remote", "add", "origin", "../origin.git")
    (repo.path / "perfwatch.toml").write_text('rules.latency.threshold = "10%"')
    write_export(made / "fast", 1.0)
    write_export(made / "slow", 2.0)
    probe(released, "make", made)
    found = []
    for source in (released, ROOT):
        copy = shutil.copytree(made, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
        found.append(json.loads(probe(source, "describe", copy)))
        assert source.samefile(found[-1]["source"])
    return found


def test_what_the_release_stored_opens_whole(described):
    released, today = (side["stored"] for side in described)
    for place, views in released.items():
        assert sorted((run["model"], run["latency_ms"]) for run in views["runs"]) == [
            ("net", 1.0),
            ("net", 2.0),
            ("net", 2.0),
        ]
        for view, rows in views.items():
            assert [{column: row[column] for column in rows[0]} for row in today[place][view]] == rows


def test_runners_of_both_releases_share_a_remote(released, repo, tmp_path):
    def old(*arguments):
        command = [sys.executable, "-m", "perfwatch", *arguments, "--db", tmp_path / "old.duckdb"]
        environment = os.environ | {"PYTHONPATH": str(released)}
        return subprocess.run(command, cwd=repo.path, env=environment, capture_output=True, text=True)

    def new(*arguments):
        assert repo.perfwatch(*arguments).code == 0

    export, named = write_export(tmp_path / "export"), ("--model", "net", "--gpu", "A100")
    repo.commit(files={"perfwatch.toml": 'remote = "../remote"'})
    assert [old("ingest", export, *named).returncode, old("push").returncode] == [0, 0]
    new("pull")
    again = repo.perfwatch("ingest", export, *named, "--format", "json").json["run_id"]
    assert repo.perfwatch("sql", "SELECT run_id FROM runs", "--format", "json").json == [{"run_id": again}]

    repo.commit()
    (tmp_path / "output.json").write_text('[{"name": "y", "dimensions": "2", "values": [0.5, 2]}]')
    new("ingest", export, tmp_path / "output.json", *named)
    new("push")
    code, result = verdict(repo)
    assert (code, check(result, "latency")["status"], check(result, "accuracy")["status"]) == (
        0,
        "pass",
        "pass",
    )

    repo.commit()
    pulled = old("pull")
    assert (pulled.returncode, "format version 3" in pulled.stderr, "Upgrade" in pulled.stderr) == (
        3,
        True,
        True,
    )
    assert [old(*step).returncode for step in (("ingest", export, *named), ["compare"], ["push"])] == [
        0,
        3,
        0,
    ]
    new("pull")
    code, result = verdict(repo)
    assert (code, "The baseline has outputs" in result["notes"][0]) == (3, True)


def run_release(released, repo, *arguments):
    environment = os.environ | {"PYTHONPATH": str(released)}
    command = [sys.executable, "-m", "perfwatch", *arguments]
    done = subprocess.run(command, cwd=repo.path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_files_that_the_release_ingested_are_not_stored_again(released, repo, corpus):
    repo.commit()
    ingest = "ingest", corpus / "resnet18-a100-qat", "--model", "net", "--gpu", "A100"
    run_release(released, repo, *ingest)
    assert (repo.perfwatch(*ingest, "--format", "json").json["new"], count_runs(repo)) == (False, 1)


def test_a_baseline_that_the_release_measured_is_still_paired(released, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(cache := tmp_path / "cache"))
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": convolutions(1)})
    run_release(released, repo, "run")
    repo.commit(files={"model.onnx": convolutions(40, seed=1)})
    without_children(monkeypatch)
    for is_cold in (False, True):
        done = repo.perfwatch("run")
        assert ("rebuilding" in done.err, "not paired" in done.err) == (is_cold, False), done.err
        code, result = verdict(repo)
        assert (code, check(result, "latency")["measure"]) == (1, "paired_ms")
        shutil.rmtree(cache)
