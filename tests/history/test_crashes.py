"""A kill or a full disk at every single write, one after the other."""

import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import duckdb
import pytest

from perfwatch.history import database
from tests.runs import count_runs, land, verdict, write_export
from tests.support import PERFWATCH, Repo, require

pytestmark = pytest.mark.parametrize("kind", ["kill", "full"])
WHOLE = "SELECT count(*) AS n FROM layers WHERE latency_ms IS NOT NULL"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require(sys.platform == "linux" and shutil.which("cc"), "needs Linux and a C compiler")
    built = tmp_path_factory.mktemp("faults") / "faults.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", built, Path(__file__).with_name("faults.c"), "-ldl"], check=True
    )
    return built


@pytest.fixture
def crashes(library, tmp_path, kind):
    def at_each_write(repo, command, watched=".perfwatch"):
        """Yield a copy of the repository for each write, after the command failed at that one."""
        for at in count(1):
            copy = Repo(shutil.copytree(repo.path, tmp_path / f"try-{at}"), init=False)
            flag = tmp_path / f"fired-{at}"
            fault = {"FAULT_DIR": watched, "FAULT_KIND": kind, "FAULT_AT": str(at), "FAULT_FLAG": str(flag)}
            env = os.environ | fault | {"LD_PRELOAD": str(library), "TMPDIR": str(tmp_path)}
            done = subprocess.run(command, cwd=copy.path, env=env, capture_output=True, text=True)
            if not flag.exists():
                assert done.returncode == 0, done.stderr
                assert at > 3, "the faults never fired"
                return
            assert done.returncode in (-9, 0, 3), done.stderr
            assert "Traceback" not in done.stderr
            assert "move it aside" not in done.stderr
            yield copy, done.returncode == 0
            shutil.rmtree(copy.path)

    return at_each_write


def whole_runs(repo):
    runs = count_runs(repo)
    assert repo.perfwatch("sql", WHOLE, "--format", "json").json == [{"n": 2 * runs}]
    return runs


@pytest.mark.parametrize("before", [0, 1], ids=["first", "later"])
def test_ingest(repo, tmp_path, crashes, before):
    for _ in range(before):
        land(repo)
    repo.commit()
    ingest = [
        "ingest",
        str(write_export(tmp_path / "export", names=("x", "y"))),
        "--model",
        "net",
        "--gpu",
        "A100",
    ]
    seen = set()
    for copy, succeeded in crashes(repo, PERFWATCH + ingest):
        seen.add(runs := whole_runs(copy))
        assert runs == before + 1 or not succeeded
        assert copy.perfwatch(*ingest).code == 0
        assert (whole_runs(copy), verdict(copy)[0]) == (before + 1, 0)
        assert copy.git("status", "--porcelain") == ""
    assert seen == {before, before + 1}


def test_pull(repo, tmp_path, crashes):
    land(repo, 1.0)
    assert repo.perfwatch("push", tmp_path / "remote").code == 0
    shutil.rmtree(repo.path / ".perfwatch")
    land(repo, 2.0)
    for copy, _ in crashes(repo, [*PERFWATCH, "pull", str(tmp_path / "remote")]):
        assert whole_runs(copy) in (1, 2)
        assert copy.perfwatch("pull", tmp_path / "remote").code == 0
        assert (whole_runs(copy), verdict(copy)[0]) == (2, 1)


def test_push(repo, crashes):
    land(repo, 1.0)
    land(repo, 2.0)
    for copy, _ in crashes(repo, [*PERFWATCH, "push", "the-remote"], watched="the-remote"):
        fresh = ("--db", "fresh.duckdb")
        assert copy.perfwatch("pull", "the-remote", "--all", "--format", "json", *fresh).json["damaged"] == 0
        assert copy.perfwatch("push", "the-remote").code == 0
        copy.perfwatch("pull", "the-remote", *fresh)
        assert (count_runs(copy, *fresh), verdict(copy, *fresh)[0]) == (2, 1)


def test_migration(repo, tmp_path, crashes, monkeypatch):
    land(repo, 1.0)
    land(repo, 2.0)
    schemas = shutil.copytree(database.SCHEMAS, tmp_path / "schemas")
    (schemas / "9999_test.sql").write_text("CREATE TABLE store.added AS SELECT run_id FROM store.runs;")
    monkeypatch.setattr(database, "SCHEMAS", schemas)
    later_release = (
        "import pathlib, perfwatch.history.database as d, perfwatch.cli.main as m; "
        f"d.SCHEMAS = pathlib.Path({str(schemas)!r}); m.main()"
    )
    for copy, _ in crashes(repo, [sys.executable, "-c", later_release, "sql", "FROM store.added"]):
        assert (whole_runs(copy), verdict(copy)[0]) == (2, 1)
        with duckdb.connect(copy.path / ".perfwatch/history.duckdb", read_only=True) as connection:
            assert connection.sql("SELECT count(*) FROM store.added").fetchall() == [(2,)]
