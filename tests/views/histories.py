"""Long histories, made quickly."""

import subprocess
from datetime import datetime, timezone

from perfwatch.engine.derive import derive
from perfwatch.engine.run import Run
from perfwatch.usecases.workspace import Workspace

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
