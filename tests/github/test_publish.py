"""Annotations and GitHub's limits."""

import pytest

from perfwatch.gate.verdict import Result, Verdict
from perfwatch.github.commands import Annotation
from perfwatch.github.event import WorkflowEvent, WorkflowJob
from perfwatch.github.inputs import Inputs
from perfwatch.github.legs import Problem
from perfwatch.github.publish import publish
from perfwatch.github.state import ActionState
from tests.github.hub import COMMENT, REPOSITORY
from tests.github.runner import basic


@pytest.fixture
def state(hub, tmp_path, monkeypatch):
    variables = {"GITHUB_API_URL": hub.api_url, "GITHUB_REPOSITORY": REPOSITORY, "INPUT_TOKEN": COMMENT}
    for name, value in (variables | {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}).items():
        monkeypatch.setenv(name, value)
    job = WorkflowJob(workflow="w", name="gate", index=0, total=1, run_number=1, attempt=1, run_url="u")
    return ActionState(
        folder=str(tmp_path),
        inputs=Inputs(),
        event=WorkflowEvent(name="pull_request", pull_request=1),
        job=job,
    )


def test_a_huge_verdict_is_cut_to_each_of_githubs_limits(state, hub, tmp_path):
    results = [
        Result(model=f"{outcome}-{number}", gpu="显卡" * 30, verdict=outcome, reason="Why. " * 1000)
        for outcome in ("new", "unjudged")
        for number in range(600)
    ]
    annotations = list(publish(state, Verdict.of(results), None))
    assert 60_000 < len(hub.comments[0]["body"].encode()) <= 65_536
    assert "`unjudged-0`" in hub.comments[0]["body"]
    assert "`new-0`" not in hub.comments[0]["body"]
    assert 1_000_000 < (tmp_path / "summary").stat().st_size <= 1024 * 1024
    assert [annotation.level for annotation in annotations] == ["error"] * 9 + ["warning"] * 9
    assert len(annotations[0].as_command().split("::")[2]) == 4096


def test_a_rejected_comment_costs_only_a_warning(state, hub, tmp_path):
    hub.mishaps["POST"] = [(422, {"message": f"Validation Failed for {COMMENT}"}, {})]
    [warning] = publish(state, Verdict.of([Result(model="m", gpu="g", verdict="pass")]), None)
    assert warning.level == "warning"
    assert "422 Validation Failed for ***" in warning.message
    assert "no regression" in (tmp_path / "summary").read_text()


def test_a_token_in_an_error_is_not_stored(state, tmp_path):
    state.problems = [Problem(f"git said {COMMENT} and {basic(COMMENT)}")]
    state.save()
    assert ActionState.load(tmp_path).problems[0].why == "git said *** and ***"


def test_commands_are_escaped_as_the_toolkit_does():
    command = Annotation("error", "+5%0A\nnext", "a: b, c", "x,y\r.onnx").as_command()
    assert command == "::error title=a%3A b%2C c,file=x%2Cy%0D.onnx::+5%250A%0Anext"
