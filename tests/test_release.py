"""What the released commit's own code stores opens whole, and its runners can share a remote with today's."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.runs import check, verdict, write_export
from tests.support import ROOT, Repo, require

RELEASE = "ce93492cb6de8595f41413c2d0ba4ab2a407831a"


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


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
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
