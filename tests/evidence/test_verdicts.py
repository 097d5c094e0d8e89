"""Only evidence excuses a slowdown, and only evidence fails a build."""

import shutil
import time

import pytest
from msgspec.structs import replace

from perfwatch.engine.measurement import Process
from perfwatch.github.event import WorkflowEvent, WorkflowJob
from perfwatch.github.inputs import Inputs
from perfwatch.github.state import ActionState
from perfwatch.usecases.action import steps
from perfwatch.usecases.measure.measurer import Measurer
from tests.evidence import made_up
from tests.evidence.project import Project
from tests.runs import check, count_runs, failed_rules


@pytest.fixture
def project(repo, machine):
    made = Project(repo, machine)
    made.base = made.land()
    return made


def accepted(project, event="push"):
    done = project.perfwatch("accept", "--reason", "intended", event=event)
    assert done.code == 0, done.err
    return (project.repo.path / "perfwatch-accepted.toml").read_text()


def test_an_accepted_slowdown_does_not_cover_a_plugin_that_comes_with_it(project, repo):
    repo.git("switch", "-qc", "change")
    project.set_model(weights_cost=1.1)
    project.land()
    accepted(project)
    assert project.verdict()[0] == 0
    project.set_library("libplugin.so", "slow")
    project.land()
    assert project.verdict()[0] == 1

    # A second entry covers the rest, and the two together no more than that.
    accepted(project)
    assert project.verdict()[0] == 0
    project.set_model(weights_cost=1.2)
    project.land()
    assert project.verdict()[0] == 1


def test_two_accepted_changes_that_land_together_multiply(project, repo):
    entries = []
    for name, change in (("wider", {"weights_cost": 1.2}), ("smoother", {"activation": "Sigmoid"})):
        repo.git("switch", "-qc", name, "main")
        project.set_model(**change)
        project.land()
        entries.append(accepted(project))
        (repo.path / "perfwatch-accepted.toml").unlink()
    repo.git("switch", "-q", "main")
    project.set_model(weights_cost=1.2, activation="Sigmoid")
    project.files["perfwatch-accepted.toml"] = "".join(entries)
    project.land()
    assert project.verdict()[0] == 0
    (repo.path / "perfwatch-accepted.toml").write_text(entries[1])
    assert project.verdict()[0] == 1


@pytest.mark.parametrize(("speed", "code", "repeats"), [(1.9, 0, 0), (2.1, 3, 2)])
def test_an_equal_setup_excuses_up_to_twice_the_time(project, machine, speed, code, repeats):
    machine.speed = speed
    project.commit()
    assert (project.run().count("timing this engine again"), project.verdict()[0]) == (repeats, code)


def test_new_tools_are_named_and_a_runner_that_changed_can_be_told(project, repo, machine):
    repo.git("switch", "-qc", "change")
    machine.tools["TensorRT"] = "10.4"
    project.commit()
    project.run("pull_request")
    code, result = project.verdict("pull_request")
    assert (code, "TensorRT 10.3 to 10.4" in check(result, "latency")["note"]) == (1, True)
    assert f"run the job of {project.base[:7]} again" in " ".join(result["notes"])

    repo.git("switch", "-q", "main")
    project.run()
    repo.git("switch", "-q", "change")
    assert project.verdict("pull_request")[0] == 0


def test_new_tools_are_not_lent_to_a_baseline_that_main_never_measured(project, repo, machine):
    project.commit()
    repo.git("switch", "-qc", "change")
    machine.tools["TensorRT"] = "10.4"
    project.commit()
    project.run("pull_request")
    code, result = project.verdict("pull_request")
    assert (code, "TensorRT 10.3 to 10.4" in check(result, "latency")["note"]) == (1, True)


def test_a_pair_outranks_a_later_run_that_has_none(project, machine, tmp_path, monkeypatch):
    project.set_model(activation="Sigmoid")
    project.land()
    machine.speed = 0.75
    monkeypatch.setattr("perfwatch.usecases.measure.models.with_evidence", lambda measurer, run, *_: run)
    project.run()
    assert project.verdict()[0] == 1


@pytest.mark.parametrize("gpu", ["A100", "L4"])
def test_a_baseline_without_a_run_on_this_device_is_measured_there(project, repo, machine, gpu):
    if gpu == "A100":
        shutil.rmtree(repo.path / ".perfwatch")
    repo.git("switch", "-qc", "change")
    project.set_model(activation="Sigmoid")
    project.commit()
    assert project.perfwatch("run", "--gpu", gpu, event="pull_request").code == 0
    code, result = project.verdict("pull_request")
    assert (code, result["gpu"], result["base"]["commit"]) == (1, gpu, project.base)

    # What a pull request's job measured is no baseline of the main branch.
    series = project.perfwatch("history", "--gpu", gpu, "--format", "json").json["series"]
    assert [found["points"] for found in series] == [[]]


def test_a_pull_request_is_not_blamed_for_what_main_never_measured(project, repo):
    project.set_model(activation="Sigmoid")
    project.commit()
    repo.git("switch", "-qc", "change")
    project.commit()
    project.run("pull_request")
    assert (project.verdict("pull_request")[0], count_runs(repo)) == (0, 3)


def test_drift_fails_the_step_that_crosses_and_not_the_commit_after_it(project, machine):
    failed = []
    for step in range(1, 9):
        machine.speed = (0.8, 1.2)[step % 2]
        project.set_model(weights_cost=1.04**step)
        project.land()
        failed.append(failed_rules(project.verdict()[1]))
        if failed[-1]:
            project.set_model(weights_cost=1.04**step, seed=step)
            project.land()
            assert project.verdict()[0] == 0
    assert failed == [[], [], ["drift"], [], [], ["drift"], [], []]


def test_drift_reaches_a_pull_request_whose_base_main_has_not_measured_yet(project, repo):
    project.set_model(weights_cost=1.04)
    project.land()
    project.set_model(weights_cost=1.04**2)
    project.commit()
    repo.git("switch", "-qc", "change")
    project.set_model(weights_cost=1.04**3)
    project.commit()
    project.run("pull_request")
    assert failed_rules(project.verdict("pull_request")[1]) == ["drift"]


def test_an_entry_of_a_merge_queue_cannot_spend_the_gain_of_the_one_ahead(
    project, repo, tmp_path, monkeypatch
):
    repo.git("switch", "-q", "--detach")
    project.set_model(weights_cost=0.5)
    ahead = project.commit()
    project.set_model(weights_cost=0.9)
    project.commit()
    monkeypatch.chdir(repo.path)
    monkeypatch.setenv("GITHUB_EVENT_NAME", "merge_group")
    event = WorkflowEvent(name="merge_group", default_branch="main", target_branch="main", base_sha=ahead)
    job = WorkflowJob(
        workflow="perfwatch", name="gate", index=0, total=1, run_number=1, attempt=1, run_url=""
    )
    steps.measure(ActionState(folder=str(tmp_path), inputs=Inputs(), event=event, job=job), print)
    [result] = project.perfwatch("compare", ahead, "--format", "json", event="merge_group").json["results"]
    assert (check(result, "latency")["status"], result["base"]["commit"]) == ("fail", ahead)


@pytest.mark.parametrize("is_slower", [False, True], ids=["the machine", "the commit"])
def test_a_late_first_answer_warns_only_if_the_pair_shows_it_too(project, monkeypatch, is_slower):
    load, stored_s = made_up._Runner.load, iter((1, 5))

    def with_process(self, side, say):
        process = Process(first_answer_s=next(stored_s))
        return side._replace(measurement=replace(side.measurement, process=process))

    def slowly(self, job, engine, shapes):
        is_todays = job.model.onnx == "model.onnx"
        time.sleep(0.3 if is_todays == is_slower else 0)
        return load(self, job, engine, shapes)

    monkeypatch.setattr(Measurer, "with_process", with_process)
    monkeypatch.setattr(made_up._Runner, "load", slowly)
    for seed in (1, 2):
        project.set_model(seed=seed)
        project.land()
    assert check(project.verdict()[1], "first_answer")["status"] == ("warn" if is_slower else "pass")


def test_a_model_that_prepare_left_in_place_is_said_to_be(repo, machine):
    project = Project(repo, machine, onnx="built.onnx", prepare="cp -n model.onnx built.onnx || true")
    project.files[".gitignore"] = "built.onnx"
    project.land()
    project.set_model(weights_cost=made_up.SLOWER)
    project.land()
    assert "`prepare` did not write the model" in " ".join(project.verdict()[1]["notes"])


def test_main_is_not_blamed_on_one_gpu_for_what_was_judged_on_another(project):
    project.set_model(activation="Sigmoid")
    project.commit()
    assert project.perfwatch("run", "--gpu", "L4").code == 0
    assert project.verdict()[0] == 1
    project.land()
    assert project.verdict()[0] == 0


def test_a_pair_whose_baseline_is_far_from_its_stored_time_is_unjudged(project, machine):
    machine.speed = 3  # as when both sides load a file from outside the repository
    project.set_model(seed=1)
    project.land()
    code, result = project.verdict()
    assert (code, "The baseline itself takes 3.0 times" in result["reason"]) == (3, True)


@pytest.mark.parametrize(("activation", "code"), [("Relu", 0), ("Sigmoid", 1)])
def test_a_new_name_hides_no_slowdown(project, repo, machine, activation, code):
    machine.speed = (1.25, 0.75)[code]
    project.set_model(activation=activation)
    project.commit()
    repo.git("reset", "-q", "--soft", "HEAD~")
    renamed = (repo.path / "perfwatch.toml").read_text().replace("models.net", "models.other")
    repo.commit(files={"perfwatch.toml": renamed})
    project.run()
    found, result = project.verdict()
    assert (found, check(result, "series")["status"]) == (code, ("warn", "fail")[code])


def test_stalls_that_the_median_does_not_see_fail(project, monkeypatch):
    steady = made_up._Session.time

    def stalling(session, seconds, min_count):
        turn = steady(session, seconds, 3)
        is_changed = turn.samples_ms[0] > 1
        return turn._replace(samples_ms=[*turn.samples_ms, 2.6 if is_changed else 1])

    monkeypatch.setattr(made_up._Session, "time", stalling)
    project.set_model(weights_cost=1.001)
    project.land()
    assert failed_rules(project.verdict()[1]) == ["stalls"]


def test_a_quicker_usual_call_is_no_stall(project, monkeypatch):
    steady = made_up._Session.time

    def with_a_detector(session, seconds, min_count):
        turn = steady(session, seconds, 3)
        return turn._replace(samples_ms=[*turn.samples_ms, 3.0] * 10)

    monkeypatch.setattr(made_up._Session, "time", with_a_detector)
    for cost in (1.01, 0.4):
        project.set_model(weights_cost=cost)
        project.land()
    code, result = project.verdict()
    assert (code, check(result, "stalls")["status"], check(result, "p99")["status"]) == (0, "pass", "pass")


def test_a_stall_that_is_rarer_than_a_launch_is_long_fails(project, monkeypatch):
    steady = made_up._Session.time

    def stalling(session, seconds, min_count):
        """Timed alone, it runs long enough for several stalls."""
        turn = steady(session, seconds, 1)
        ms, count = turn.samples_ms[0], 1500 if seconds > 0.05 else min_count
        first = getattr(session, "calls", 1)
        session.calls = first + count
        times = [ms + 3000 * (ms > 1 and call % 3000 == 0) for call in range(first, session.calls)]
        return turn._replace(samples_ms=times)

    monkeypatch.setattr(made_up._Session, "time", stalling)
    project.set_model(weights_cost=1.001)
    project.land()
    assert failed_rules(project.verdict()[1]) == ["stalls"]


def test_push_leaves_out_a_model_that_was_never_committed(project, repo, tmp_path):
    (repo.path / "prototype.onnx").write_bytes(made_up.model(seed=1))
    assert repo.perfwatch("run", "prototype.onnx", "--backend", "trtexec").code == 0
    assert repo.perfwatch("alias", "prototype", "secret").code == 0
    assert repo.perfwatch("push", tmp_path / "remote").code == 0
    assert [len(list((tmp_path / "remote").glob(f"{folder}/*"))) for folder in ("runs-*", "amendments")] == [
        1,
        0,
    ]
