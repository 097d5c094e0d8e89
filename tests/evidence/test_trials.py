"""A run under a model's name of something else than its settings give."""

import pytest

from tests.evidence import made_up
from tests.evidence.project import Project


@pytest.fixture
def project(repo, machine):
    project = Project(repo, machine)
    project.commit()
    assert repo.perfwatch("run").code == 0
    return project


def judged(repo):
    [result] = repo.perfwatch("compare", "--format", "json").json["results"]
    return result


def is_of_a_trial(result):
    return any("another file or setup" in note for note in result["notes"])


@pytest.mark.parametrize("given", ["file", "settings"])
def test_a_trial_is_judged_but_is_no_baseline_and_is_not_pushed(repo, project, tmp_path, given):
    (candidate := tmp_path / "net.onnx").write_bytes(made_up.model(activation="Sigmoid"))
    arguments = [str(candidate)]
    if given == "settings":
        settings = (repo.path / "perfwatch.toml").read_text()
        (repo.path / "mine.toml").write_text(settings.replace('"model.onnx"', f'"{candidate}"'))
        arguments = ["--config", "mine.toml"]
    project.commit()
    repo.git("rm", "-q", "--cached", "--ignore-unmatch", "mine.toml")
    repo.git("commit", "-q", "--amend", "--allow-empty", "--no-edit")
    assert "it will not be a baseline" in repo.perfwatch("run", *arguments).err
    assert (judged(repo)["verdict"], is_of_a_trial(judged(repo))) == ("fail", True)
    assert "trial" in repo.perfwatch("history", "--all").out

    assert repo.perfwatch("push", str(tmp_path / "remote")).code == 0
    assert len(list((tmp_path / "remote").rglob("*.json.gz"))) == 1

    project.set_model(activation="Sigmoid")
    project.commit()
    repo.perfwatch("run")
    assert judged(repo)["verdict"] == "fail"


def test_a_later_run_ends_a_trial(repo, project, tmp_path):
    (candidate := tmp_path / "candidate.onnx").write_bytes(made_up.model(activation="Sigmoid"))
    project.commit()
    assert repo.perfwatch("run", str(candidate), "--model", "net", "--gpu", "another").code == 0
    assert "dirty" not in repo.perfwatch("run", "model.onnx").err
    assert (judged(repo)["verdict"], is_of_a_trial(judged(repo))) == ("pass", False)


def test_a_ci_job_may_name_its_file(repo, project):
    (repo.path / "net.onnx").write_bytes(made_up.model())
    done = project.perfwatch("run", "net.onnx")
    assert (done.code, "dirty" in done.err) == (0, False)


def test_an_edit_of_a_measured_commit_is_judged(repo, project):
    project.commit()
    repo.perfwatch("run")
    (repo.path / "model.onnx").write_bytes(made_up.model(activation="Sigmoid"))
    assert repo.perfwatch("run").code == 0
    assert (judged(repo)["verdict"], is_of_a_trial(judged(repo))) == ("fail", False)
