"""Legs measure with a token that only reads, and one job gathers them."""

import json
import shutil

import pytest
from msgspec.structs import replace

from perfwatch.github.event import WorkflowJob
from perfwatch.github.legs import Leg, Problem, read_legs, shortfalls
from tests.github.hub import READ

GPUS = ("NVIDIA A100 80GB PCIe", "NVIDIA L4")


def leg(team, trigger, index, export, attempt=1):
    job = team.job(trigger, READ, name="measure", leg=(index, len(GPUS)), attempt=attempt)
    return job.run(mode="measure", ingest=export, model="resnet", gpu=GPUS[index])


def gather(team, trigger, result="success", attempt=1):
    needs = json.dumps({"measure": {"result": result, "outputs": {}}}, indent=2)
    return team.job(trigger, name="gather", attempt=attempt).run(mode="gather", needs=needs)


def test_a_matrix_ends_in_one_verdict_and_one_comment(team):
    on_main = team.push()
    assert [leg(team, on_main, index, team.fast).code for index in (0, 1)] == [0, 0]
    assert [result["verdict"] for result in gather(team, on_main).results] == ["pass", "new"]
    assert len(team.records()) == 3

    proposed = team.pull_request()
    assert [leg(team, proposed, 0, team.fast).code, leg(team, proposed, 1, team.slow).code] == [0, 0]
    assert team.hub.requests == []
    ended = gather(team, proposed)
    [comment] = team.hub.comments
    assert (ended.code, len(team.records())) == (1, 3)
    assert [(result["gpu"], result["verdict"]) for result in ended.results] == [
        (GPUS[1], "fail"),
        (GPUS[0], "pass"),
    ]
    assert all(gpu in comment["body"] for gpu in GPUS)


def test_a_dead_or_failed_leg_is_never_green_until_it_is_run_again(team, tmp_path):
    trigger = team.pull_request()
    leg(team, trigger, 0, team.fast)
    # `continue-on-error` on the legs' job would hide the death from `needs`.
    dead = gather(team, trigger, "success")
    assert dead.code == 3
    assert "Nothing came from leg(s) 2 of `measure`" in dead.results[0]["notes"][0]

    assert leg(team, trigger, 1, tmp_path / "not-built", attempt=2).code == 3
    failed = gather(team, trigger, "failure", attempt=2)
    assert failed.code == 3
    assert "not-built" in team.hub.comments[0]["body"]

    leg(team, trigger, 1, team.fast, attempt=3)
    assert gather(team, trigger, attempt=3).code == 0
    assert len(team.hub.comments) == 1


def test_a_leg_whose_upload_fails_says_so(team):
    job = team.job(team.pull_request())
    job.uploads_fail = True
    ended = job.run(mode="measure", ingest=team.fast, model="resnet")
    assert ended.code == 3
    assert "could not be uploaded" in ended.summary


def test_a_superseded_run_leaves_the_comment_and_one_that_timed_out_does_not(team):
    first = team.pull_request()
    leg(team, first, 0, team.slow)
    gather(team, first)
    [verdict] = [dict(comment) for comment in team.hub.comments]
    superseded, latest = team.pull_request(), team.pull_request()
    ended = gather(team, superseded, "cancelled")
    assert (ended.code, team.hub.comments) == (3, [verdict])
    assert "A newer commit cancelled this run" in ended.commands[-1].message
    gather(team, latest, "cancelled")
    assert "ended as cancelled" in team.hub.comments[0]["body"]


def called(team, trigger, attempt=1, **inputs):
    """A leg of a matrix that calls a reusable workflow. It sees the called job's name, and no matrix."""
    return team.job(trigger, attempt=attempt).run(**inputs)


@pytest.mark.parametrize("other_gpu", [GPUS[0], GPUS[1]], ids=["the same GPU", "another GPU"])
def test_gates_in_a_reusable_workflow_keep_a_comment_and_a_report_each(team, tmp_path, other_gpu):
    other = shutil.copytree(team.fast, tmp_path / "other")
    for file in other.iterdir():
        file.write_text(file.read_text().replace(GPUS[0], other_gpu))

    def failing():
        return ["fusion lost" in comment["body"] for comment in team.hub.comments]

    trigger = team.pull_request()
    legs = [called(team, trigger, ingest=export, model="resnet") for export in (team.slow, other)]
    code = 0 if other_gpu == GPUS[0] else 3  # that GPU has no baseline
    assert [(leg.code, leg.results[0]["gpu"]) for leg in legs] == [(1, GPUS[0]), (code, other_gpu)]
    assert failing() == [True, False]
    assert len(list(trigger.artifacts.iterdir())) == 2

    trigger = team.pull_request()
    for export in (other, team.slow):
        called(team, trigger, ingest=export, model="resnet")
    assert sorted(failing()) == [False, True]
    called(team, trigger, attempt=2, ingest=team.fast, model="resnet")
    assert failing() == [False, False]


def test_legs_in_a_reusable_workflow_are_all_gathered_and_only_the_failed_one_is_replaced(team, tmp_path):
    shutil.copytree(team.slow, tmp_path / "a" / "resnet")
    trigger = team.pull_request()
    assert [called(team, trigger, mode="measure", ingest=tmp_path / name).code for name in "ab"] == [0, 3]
    assert [result["verdict"] for result in gather(team, trigger).results] == ["fail", "unjudged"]
    shutil.copytree(team.fast, tmp_path / "b" / "other")
    assert called(team, trigger, attempt=2, mode="measure", ingest=tmp_path / "b").code == 0
    assert [result["verdict"] for result in gather(team, trigger, attempt=2).results] == ["fail", "new"]


def test_gathering_needs_to_know_how_the_legs_ended(team):
    ended = team.job(team.push()).run(mode="gather", needs="{}")
    assert ended.code == 2
    assert "toJSON(needs)" in ended.log


def handed_on(commit="c", problems=()):
    job = WorkflowJob(workflow="w", name="measure", index=0, total=1, run_number=1, attempt=1, run_url="")
    return Leg(key="k", job=job, commit=commit, problems=list(problems))


@pytest.mark.parametrize(
    ("legs", "needs", "said"),
    [
        ([], {"measure": "success"}, "No leg handed on"),
        ([], {"measure": "skipped"}, "ended as skipped"),
        ([handed_on()], {"measure": "cancelled"}, "ended as cancelled"),
        ([handed_on()], {"measure": "success", "jetson": "failure"}, "`jetson` ended as failure"),
        ([handed_on("other")], {"measure": "success"}, "measured another commit"),
        ([handed_on(problems=[Problem("No GPU.")])], {"measure": "success"}, "Leg 1 of `measure`: No GPU."),
    ],
)
def test_each_shortfall_is_named_once(legs, needs, said):
    [problem] = shortfalls(legs, needs, "c")
    assert said in problem.why


@pytest.mark.parametrize(("again", "kept"), [({"a", "b"}, [2]), ({"a"}, [1, 2]), (set(), [1, 2])])
def test_a_sound_leg_counts_until_all_its_series_are_measured_again(tmp_path, again, kept):
    for attempt, series in ((1, {"a", "b"}), (2, again)):
        one = handed_on()
        replace(one, job=replace(one.job, attempt=attempt), series=frozenset(series)).write(tmp_path)
    assert [leg.job.attempt for leg in read_legs(tmp_path)[0]] == kept


def test_a_cut_off_artifact_is_a_problem(tmp_path):
    handed_on().write(tmp_path)
    (tmp_path / "k-1" / "leg.json").write_text('{"key": ')
    legs, [problem] = read_legs(tmp_path)
    assert legs == []
    assert "cannot be read" in problem.why
