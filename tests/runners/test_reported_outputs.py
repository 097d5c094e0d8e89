"""The reported cases on outputs, through `run` and `compare`. Each folder's EXPECT.txt gives the answer."""

import pytest

from tests.runs import check, failed_rules, verdict
from tests.support import perfwatch
from tests.usecases.old_commits import without_children

KINDS = {
    "same_token_everywhere": "values",
    "twin_inputs": "values",
    "later_samples_unchecked": None,
    "small_mask_lost": "labels",
    "scores_beside_boxes": "scores beside coordinates",
    "detection_count": "detections",
    "mask_fill_value": "masked logits",
    "detections_reordered": "detections",
    "integer_off_by_one": "picture",
}


@pytest.fixture
def land(repo, shared, monkeypatch):
    without_children(monkeypatch)

    def commit_and_run(case, variant):
        folder = shared / "reported" / case / "perfwatch.toml"
        files = {path.name: path.read_bytes() for path in folder.parent.iterdir()}
        repo.commit(files=files | {"model.onnx": files[f"{variant}.onnx"]})
        done = repo.perfwatch("run")
        assert done.code == 0, done.err
        return verdict(repo)

    return commit_and_run


@pytest.mark.parametrize(("case", "kind"), KINDS.items())
def test_harmless_passes_and_broken_fails(land, case, kind):
    land(case, "reference")
    code, result = land(case, "harmless")
    assert (code, check(result, "accuracy")["status"], check(result, "outputs")["status"]) == (
        0,
        "pass",
        "pass",
    )
    code, result = land(case, "broken")
    assert (code, "accuracy" in failed_rules(result)) == (1, True)
    assert (f"judged as {kind}" if kind else "23 of 144 values") in check(result, "accuracy")["note"]


@pytest.mark.parametrize(("variant", "answer"), [("broken", "fail"), ("reference", "new")])
def test_nan_needs_no_baseline_and_stays_red(land, variant, answer):
    assert land("nan_from_the_start", variant)[1]["verdict"] == answer
    assert land("nan_from_the_start", variant)[1]["verdict"] == answer.replace("new", "pass")


def test_outputs_in_a_log(shared):
    logs = [shared / f"reported/outputs_in_log/{name}.log" for name in "ab"]
    done = perfwatch("diff", *logs, "--format", "json")
    assert (done.code, failed_rules(done.json["results"][0])) == (1, ["accuracy"])
    assert perfwatch("diff", logs[0], logs[0]).code == 0
