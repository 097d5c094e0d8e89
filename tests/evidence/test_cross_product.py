"""What a commit changed, crossed with where and how it is measured, through the real `run` and `compare`."""

import itertools
import shutil

import msgspec
import pytest

from perfwatch.usecases.trends.timeline import load_timelines
from perfwatch.usecases.trends.trend import judge_point
from perfwatch.usecases.workspace import Workspace
from tests.evidence.made_up import SLOWER
from tests.evidence.project import Project, samples
from tests.runs import check

SLOWDOWNS = {
    "graph": lambda project: project.set_model(activation="Sigmoid"),
    "weights": lambda project: project.set_model(weights_cost=SLOWER),
    "build option": lambda project: project.settings.update(optimization_level=0),
    "run-time option": lambda project: project.settings.update(cuda_graph=False),
    "run-time flag": lambda project: project.settings["trtexec_args"].append("--useManagedMemory"),
    "plugin": lambda project: project.set_library("libplugin.so", "slow"),
    "linked library": lambda project: project.set_library("libkernels.so", "slow"),
    "library by its name": lambda project: project.set_library("libbare.so", "slow"),
    "trtexec": lambda project: project.set_trtexec(SLOWER),
    "TensorRT": lambda project: project.machine.tools.update(TensorRT="10.4"),
    "driver": lambda project: project.machine.tools.update(driver="560"),
}
INNOCENT = {
    "nothing": lambda project: None,
    "metadata": lambda project: project.set_model(comment="a new comment"),
    "input data": lambda project: project.files.update({"samples.npy": samples(1)}),
    "retrained": lambda project: project.set_model(seed=1),
}
TEN_PERCENT = """
[[accepted]]
model = "net"
gpu = "A100"
reason = "a larger head"
rules.latency = { base = 1.0, ceiling = 1.1 }
"""


@pytest.mark.parametrize("source", ["committed", "prepared"])
@pytest.mark.parametrize("change", [*SLOWDOWNS, *INNOCENT])
def test_no_slowdown_is_green_and_no_innocent_commit_is_red(repo, machine, tmp_path, change, source):
    project = Project(repo, machine, is_prepared=source == "prepared")
    base = project.land()
    kept = {
        folder: tmp_path / f"kept-{folder.name}" for folder in (repo.path / ".perfwatch", tmp_path / "cache")
    }
    for folder, copy in kept.items():
        shutil.copytree(folder, copy)
    repo.git("switch", "-qc", "change")
    (SLOWDOWNS | INNOCENT)[change](project)
    head = project.commit()
    repo.git("switch", "-q", "--detach", base)
    repo.git("merge", "-q", "--no-ff", "-m", "merge", head)
    merge = repo.git("rev-parse", "HEAD")

    wrong = []
    for cache, speed, event in itertools.product(
        ("warm", "cold"), (0.75, 1.25), ("pull_request", "merge_group", "push")
    ):
        for folder, copy in kept.items():
            shutil.rmtree(folder)
            shutil.copytree(copy, folder)
        repo.git("branch", "-f", "main", merge if event == "push" else base)
        # A push's job is then run again, on a machine that is off the other way.
        for machine.speed in [speed, 2 - speed] if event == "push" else [speed]:
            if cache == "cold":
                shutil.rmtree(tmp_path / "cache")
            project.run(event)
            problems = problems_with(project, event, is_slower=change in SLOWDOWNS)
            wrong += [(cache, machine.speed, event, problem) for problem in problems]
    assert wrong == []


def problems_with(project, event, is_slower):
    accepted = project.repo.path / "perfwatch-accepted.toml"
    code, result = project.verdict(event)
    objections = [found["rule"] for found in result["checks"] if found["status"] in ("warn", "fail")]
    if (code, "latency" in objections, bool(objections)) != (int(is_slower), is_slower, is_slower):
        yield code, objections, check(result, "latency")
    if event == "push" and result | {"accept_command": None} != in_the_history(project):
        yield "the history has another verdict"
    accepted.write_text(TEN_PERCENT)
    code, result = project.verdict(event)
    if (code, check(result, "latency")["status"]) != ((1, "fail") if is_slower else (0, "pass")):
        yield "with an acceptance of 10%", code, check(result, "latency")
    accepted.unlink()


def in_the_history(project):
    """As `history` and `report` have it."""
    workspace = Workspace.discover(cwd=project.repo.path)
    with workspace.history() as history:
        [timeline] = load_timelines(workspace, history)
    result = judge_point(workspace, timeline, len(timeline.points) - 1).result
    return msgspec.json.decode(msgspec.json.encode(result)) | {"accept_command": None}
