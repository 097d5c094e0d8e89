"""Long histories, made quickly."""

import subprocess
from datetime import datetime, timezone

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Build, Timing
from perfwatch.runs.run import Run
from perfwatch.usecases.workspace import Workspace
from tests.gate.networks import chain
from tests.runs import measurement

_START = 1_700_000_000


def commit_many(repo, count):
    """Empty commits on `main`, three hours apart, the oldest first."""
    script = "".join(
        f"commit refs/heads/main\ncommitter t <t@perfwatch.invalid> {_START + 10_800 * number} +0000\n"
        f"data <<END\nChange number {number}\nEND\n\n"
        for number in range(count)
    )
    subprocess.run(["git", "fast-import", "--quiet"], input=script.encode(), cwd=repo.path, check=True)
    shas = repo.git("rev-list", "--reverse", "main").split()
    return list(Workspace.discover(cwd=repo.path).repository.find_commits(shas).values())


def store_many(repo, runs):
    """Each of `runs` is a model, a GPU, a commit and a measurement."""

    def stored(model, gpu, commit, measurement):
        now = datetime.now(timezone.utc)
        run = Run(model=model, gpu=gpu, commit=commit, measurement=measurement, recorded_at=now)
        return run, derive(measurement), run.compute_id()

    with Workspace.discover(cwd=repo.path).history(write=True) as history:
        history.add_all(stored(*run) for run in runs)


def land_engines(repo, *engines):
    """A commit for each list of `tests.gate.networks` steps. Returns the commits."""
    measured = (replace(chain(layers).measurement, timing=Timing(median_ms=1)) for layers in engines)
    commits = commit_many(repo, len(engines))
    store_many(repo, (("net", "A100", *pair) for pair in zip(commits, measured, strict=True)))
    return commits


def troubled_team(repo):
    """20 commits, of which the last passes everywhere.

    Commit 10 slows `slow` by 62% on two GPUs, of which the L4 skips it. `creep` gains 0.9% a commit, and
    `hungry` needs more memory at the last. `big` is accepted to be 20% slower at commit 6, and the driver
    changes at commit 4. Returns the commits.
    """
    commits, runs = commit_many(repo, 20), []
    for at, commit in enumerate(commits):
        driver, slowed = "550" if at < 4 else "570", 1.62 if at >= 10 else 1
        memory = Build(device_memory_bytes=(150 if at == 19 else 100) * 2**20)
        runs += [
            ("slow", "A100", commit, measurement(slowed, driver=driver)),
            *[("slow", "L4", commit, measurement(2.5 * slowed))] * (at not in (9, 10, 19)),
            ("creep", "A100", commit, measurement(1.009**at)),
            ("hungry", "A100", commit, measurement(build=memory)),
            ("big", "A100", commit, measurement(1.2 if at >= 6 else 1)),
        ]
    store_many(repo, runs)
    assert repo.perfwatch("accept", commits[6].sha, "--model", "big", "--reason", "a larger head").code == 0
    return commits
