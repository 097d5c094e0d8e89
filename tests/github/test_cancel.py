"""A cancelled job lets go of the GPU, and of the comment."""

import os
import signal
from contextlib import suppress

import pytest

from tests.github.runner import ACTION, CANCELLED
from tests.github.team import SETTINGS


def test_a_cancel_reaches_perfwatch_and_prepare_is_asked_to_stop(team):
    prepare = (
        "trap 'touch ../asked; exit' INT TERM; echo $PPID $$ > ../ids; mv ../ids ../running; sleep 600 & wait"
    )
    job = team.job(team.pull_request({"perfwatch.toml": f'{SETTINGS}prepare = "{prepare}"'}))
    job.cancel_when = (job.home / "running").exists
    ended = job.run()
    survivors = []
    for process in map(int, (job.home / "running").read_text().split()):
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGTERM)
            survivors.append(process)
    assert (ended.code, survivors, team.hub.requests) == (CANCELLED, [], [])
    assert (job.home / "asked").exists()


@pytest.mark.parametrize(
    "step", [step for step in ACTION["runs"]["steps"] if "run" in step], ids=lambda one: one["name"]
)
def test_no_shell_stands_between_the_runner_and_a_step(step):
    assert step["run"].splitlines()[-1].startswith("exec ")


def test_a_step_that_always_runs_is_silent_once_its_job_is_superseded(team, tmp_path):
    job = team.job(team.pull_request())
    team.pull_request()
    job.status = "cancelled"
    ended = job.run(ingest=tmp_path / "never-built", model="resnet")
    assert (ended.verdict, team.hub.comments) == ("unjudged", [])
