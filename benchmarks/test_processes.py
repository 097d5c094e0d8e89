"""Whole commands against their references."""

import shutil
import subprocess
from itertools import count

import pytest

from benchmarks.turns import Cost, in_turns, perfwatch, python
from tests.support import SHARED

IMPORTS = python("import click, duckdb")
LOAD_FOLDERS = """
import click, json, pathlib, sys
kept = [json.load(file.open()) for folder in sys.argv[1:] for file in pathlib.Path(folder).iterdir()]
"""
LOAD_HISTORY = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*/*.json"):
    with path.open() as file:
        json.load(file)
"""


def seconds(work, reference, rounds):
    return [cost.seconds for cost in in_turns(work, reference, rounds)]


def test_help(show):
    perfwatch("--help")()
    show("--help", *seconds(perfwatch("--help"), python("import click"), 31), 2)


def test_backfill(show, history):
    large = history(10_000)
    reference = python(LOAD_HISTORY, large.exports[0].parent)()
    show("ingest --from, 10,000 runs", large.ingest.seconds, reference.seconds, 10)
    show("  its memory", large.ingest.megabytes, None, 1000, "MB")
    show(
        "  its database",
        sum(file.stat().st_size for file in (large.repo / ".perfwatch").iterdir()) / 1e6,
        None,
        100,
        "MB",
    )


def test_compare(show, history):
    large, small = (perfwatch("compare", "HEAD~1", cwd=history(runs).repo) for runs in (10_000, 100))
    show("compare HEAD~1, 10,000 runs", *seconds(large, IMPORTS, 21), 2.5)
    show("  against 100 runs", *seconds(large, small, 21), 1.2)


def test_ingest(show, history, scratch):
    case = SHARED / "corpus/resnet18-a100-qat"
    if not case.exists():
        pytest.skip("needs the recordings in ../shared")
    repo = history(10_000).repo
    db, numbers = shutil.copy(repo / ".perfwatch/history.duckdb", scratch / "copy.duckdb"), count()

    def one_more_run():
        return perfwatch("ingest", case, "--model", f"resnet{next(numbers)}", "--db", db, cwd=repo)()

    show("ingest of a real case into them", *seconds(one_more_run, IMPORTS, 21), 2.5)


@pytest.mark.parametrize(("name", "sides", "target"), [("summary", 1, 4), ("diff", 2, 10)])
def test_large_engines(show, exports, name, sides, target):
    def command(layers):
        return perfwatch(name, *exports(layers)[:sides], "--format", "json")

    show(
        f"{name}, 10,000 layers",
        *seconds(command(10_000), python(LOAD_FOLDERS, *exports(10_000)[:sides]), 9),
        target,
    )
    huge, large = in_turns(command(100_000), command(10_000), 3)
    show("  100,000 layers against that", huge.seconds, large.seconds, 12)
    show("  the same in memory", huge.megabytes, large.megabytes, 12, "MB")


@pytest.mark.parametrize("kind", ["folder", "git branch"])
def test_fresh_runner(show, history, scratch, kind):
    def runner(runs):
        repo = history(runs).repo
        origin, clone = scratch / f"origin-{kind}-{runs}", scratch / f"clone-{kind}-{runs}"
        remote = scratch / f"remote-{runs}" if kind == "folder" else "git:perfwatch-data"
        subprocess.run(["git", "clone", "-q", "--bare", repo, origin], check=True)
        subprocess.run(["git", "config", "remote.origin.url", origin], cwd=repo, check=True)
        subprocess.run(["git", "clone", "-q", "--depth=1", "-b", "main", origin.as_uri(), clone], check=True)
        perfwatch("push", remote, cwd=repo)()

        def job():
            shutil.rmtree(clone / ".perfwatch", ignore_errors=True)
            steps = [
                perfwatch(*step, cwd=clone)()
                for step in (("pull", remote), ("compare", "HEAD~1", "--require-baseline"))
            ]
            return Cost(sum(step.seconds for step in steps), max(step.megabytes for step in steps))

        return job

    show(f"pull and compare, {kind}: 10,000 runs against 100", *seconds(runner(10_000), runner(100), 5), 2)


def test_report(show, history, scratch):
    reports = (
        perfwatch("report", "-o", scratch / f"report-{runs}", cwd=history(runs).repo)
        for runs in (10_000, 1000)
    )
    large, small = in_turns(*reports, 1)
    show("report: 10,000 runs against 1,000", large.seconds, small.seconds, 12)
    show("  its memory", large.megabytes, None, 1000, "MB")
