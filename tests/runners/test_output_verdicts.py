"""Renames, other batches, near ties and a noisy score, through `run` and `compare` on ONNX Runtime."""

import io

import numpy as np
import onnx
import pytest

from perfwatch.engine.tensors.compare import compare_outputs
from perfwatch.engine.tensors.inferred import Inferred
from perfwatch.errors import InputError
from perfwatch.runners.child import tasks
from tests.runners.models import Steps, job_for, node, serialized
from tests.runners.test_outputs import SETTINGS, land  # noqa: F401
from tests.runners.test_retraining import drawn
from tests.runs import check, failed_rules


def dense(batch=4, activation="Relu", seed=0):
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node(activation, ["a"], ["y"]),
        node("ReduceSum", ["y"], ["sum"]),
    ]
    return serialized(nodes, {"x": [batch, 16]}, {"w": drawn(seed, 16, 16)}, ("y", "sum"))


@pytest.mark.parametrize(
    ("name", "after", "status"),
    [
        ("renamed", dense(), "pass"),
        ("renamed", dense(activation="Tanh"), "fail"),
        ("renamed", dense(seed=1), "warn"),
        ("net", dense(6), "pass"),
        ("net", dense(6, "Tanh"), "fail"),
        ("renamed", dense("batch", "Tanh"), "fail"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_new_series_is_held_to_the_outputs_of_the_one_that_it_replaces(land, name, after, status):  # noqa: F811
    land(dense())
    _, code, result = land(after, **{"perfwatch.toml": SETTINGS.replace("models.net", f"models.{name}")})
    assert (code, check(result, "outputs")["status"]) == (int(status == "fail"), status)


@pytest.mark.parametrize(
    ("name", "after", "score", "status"),
    [
        ("renamed", dense(), 0.8, "pass"),
        ("renamed", dense(), 0.6, "fail"),
        ("net", dense(2), 0.6, "fail"),
        ("renamed", dense(seed=1), 0.6, "fail"),
    ],
    ids=["renamed", "renamed and worse", "other shapes", "retrained"],
)
def test_a_new_series_is_held_to_its_predecessors_score(land, repo, name, after, score, status):  # noqa: F811
    evaluate = "evaluate = 'python eval.py'"
    scorer = "print(len(open('val.csv').read()) * {})"
    land(dense(), evaluate, **{"eval.py": scorer.format(0.8), "val.csv": "1"})
    settings = SETTINGS.replace("models.net", f"models.{name}") + evaluate
    repo.commit(files={"model.onnx": after, "eval.py": scorer.format(score), "perfwatch.toml": settings})
    assert repo.perfwatch("run").code == 0
    results = repo.perfwatch("compare", "--format", "json").json["results"]
    assert [check(result, "score")["status"] for result in results][:1] == [status]


@pytest.mark.parametrize(("activation", "outcome"), [("Relu", "pass"), ("Tanh", "fail")])
def test_a_batch_that_turns_dynamic_is_paired_at_the_old_size_too(land, repo, activation, outcome):  # noqa: F811
    land(dense())
    repo.commit(files={"model.onnx": dense("batch", activation)})
    assert repo.perfwatch("run").code == 0
    results = repo.perfwatch("compare", "--format", "json").json["results"]
    [paired] = [result for result in results if result["base"]]
    assert (len(results), paired["verdict"], check(paired, "latency")["measure"]) == (2, outcome, "paired_ms")
    assert land(dense("batch", activation))[1] == 0


def pictured(to_channels_first=None, to_channels_last=None):
    """With the permutations that an NHWC model has around its convolution."""
    first, last = to_channels_first or [0, 1, 2, 3], to_channels_last or [0, 1, 2, 3]
    nodes = [node("Transpose", ["x"], ["a"], perm=first), node("Conv", ["a", "w"], ["b"])]
    nodes.append(node("Transpose", ["b"], ["y"], perm=last))
    dims = [1, 8, 8, 3] if to_channels_first else [1, 3, 8, 8]
    return serialized(nodes, {"x": dims}, {"w": drawn(0, 4, 3, 3, 3)})


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (pictured(), pictured([0, 3, 1, 2]), "pass"),
        (pictured(), pictured([0, 3, 1, 2], [0, 2, 3, 1]), "pass"),
        (pictured([0, 3, 1, 2], [0, 2, 3, 1]), pictured(), "pass"),
        (pictured(), pictured([0, 3, 2, 1]), "fail"),
        (pictured(), pictured([0, 3, 1, 2], [0, 3, 2, 1]), "fail"),
    ],
    ids=["the input", "the output too", "back to NCHW", "width for height", "the same in the output"],
)
def test_a_move_to_another_layout_is_held_to_the_old_outputs(land, before, after, status):  # noqa: F811
    land(before)
    _, code, result = land(after)
    assert (code, check(result, "outputs")["status"]) == (int(status == "fail"), status)


def test_a_model_that_is_added_beside_a_renamed_one_replaces_nothing(land, repo):  # noqa: F811
    land(dense())
    other = '[models.other]\nonnx = "other.onnx"\nbackend = "onnxruntime"'
    settings = SETTINGS.replace("models.net", "models.renamed") + other
    assert land(dense(), **{"perfwatch.toml": settings, "other.onnx": dense(activation="Tanh")})[1] == 0


def test_models_that_are_renamed_together_each_meet_their_own(land, repo):  # noqa: F811
    def files(prefix, activation):
        other = f'[models.{prefix}_other]\nonnx = "other.onnx"\nbackend = "onnxruntime"'
        settings = SETTINGS.replace("models.net", f"models.{prefix}") + other
        return {"perfwatch.toml": settings, "other.onnx": dense(4, activation, seed=1)}

    land(dense(), **files("old", "Relu"))
    land(dense(), **files("new", "Tanh"))
    results = repo.perfwatch("compare", "--format", "json").json["results"]
    statuses = {result["model"]: check(result, "outputs")["status"] for result in results if result["checks"]}
    assert statuses == {"new": "pass", "new_other": "fail"}


def test_a_fault_that_keeps_the_rms_stays_red_after_more_runs(land, repo):  # noqa: F811
    def model(last, name):
        nodes = [node("MatMul", ["x", "w"], ["a"], name), node(last, ["a"], ["y"])]
        return serialized(nodes, {"x": [4, 16]}, {"w": drawn(0, 16, 16)})

    land(model("Identity", "first"))
    repo.commit(files={"model.onnx": model("Identity", "second")})
    assert failed_rules(land(model("Neg", "second"))[2]) == ["outputs"]
    for arguments in (("run", "--commits", "HEAD~2..HEAD~1"), ("bisect", "HEAD~2")):
        assert repo.perfwatch(*arguments).code != 2
        [result] = repo.perfwatch("compare", "--format", "json").json["results"]
        assert (failed_rules(result), result["base"]["commit"]) == (
            ["outputs"],
            repo.git("rev-parse", "HEAD~"),
        )


@pytest.mark.parametrize(("activation", "status"), [("Relu", "pass"), ("Tanh", "fail")])
def test_a_branch_that_retrained_is_judged_whole_against_its_last_commit(land, repo, activation, status):  # noqa: F811
    land(dense())
    repo.git("switch", "-c", "retrain")
    land(dense(seed=1))
    renamed = onnx.load_from_string(dense(activation=activation, seed=1))
    renamed.graph.node[0].name = "renamed"
    assert check(land(renamed.SerializeToString())[2], "outputs")["status"] == "warn"
    [result] = repo.perfwatch("compare", "HEAD~1", "--format", "json").json["results"]
    assert (check(result, "outputs")["status"], "could not meet" in str(result["notes"])) == (status, False)


@pytest.mark.parametrize(("activation", "outcome"), [("Relu", "new"), ("Tanh", "unjudged")])
def test_other_operators_at_another_size_do_not_pass_unseen(land, activation, outcome):  # noqa: F811
    for side, operator in ((8, "Relu"), (6, activation)):
        nodes = [node("Conv", ["x", "w"], ["a"]), node(operator, ["a"], ["y"])]
        model = serialized(nodes, {"x": [1, 3, side, side]}, {"w": drawn(0, 4, 3, 3, 3)})
        result = land(model, "reference = true")[2]
    assert (result["verdict"], check(result, "outputs")["status"]) == (outcome, "skipped")


def test_a_changed_detector_that_finds_nothing_is_unjudged(land):  # noqa: F811
    def detector(operator):
        nodes = [
            node("MatMul", ["x", "w"], ["raw"]),
            node(operator, ["raw"], ["boxes"]),
            node("ReduceMax", ["x"], ["best"], axes=[2]),
            node("Transpose", ["best"], ["scores"], perm=[0, 2, 1]),
            node("NonMaxSuppression", ["boxes", "scores", "most", "overlap", "least"], ["kept"]),
            node("Gather", ["kept", "two"], ["rows"], axis=1),
            node("Gather", ["boxes", "rows"], ["y"], axis=1),
        ]
        limits = {"most": np.array([5]), "overlap": np.float32([0.5]), "least": np.float32([9])}
        return serialized(nodes, {"x": [1, 8, 6]}, {"w": drawn(0, 6, 4), "two": np.array(2), **limits})

    land(detector("Abs"))
    _, code, result = land(detector("Neg"))
    assert (code, "finds nothing" in result["reason"]) == (3, True)


def chooser(shift, operator):
    """The first two classes are level whatever the input, but for `shift`."""
    weight = drawn(0, 16, 6) / 8
    weight[:, 1] = weight[:, 0]
    bias = np.array([[3, 3 + shift, 1, -2, -1, 2]], np.float32)
    choice = node("ArgMax", ["p"], ["y"], axis=1, keepdims=0)
    if operator == "Greater":
        weight[:, 1], choice = 0, node("Greater", ["logits", "three"], ["y"])
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Add", ["a", "bias"], ["logits"])]
    nodes += [node("Softmax", ["logits"], ["p"]), choice]
    weights = {"w": weight, "bias": bias, "three": np.array(3, np.float32)}
    model = onnx.load_from_string(serialized(nodes, {"x": [1, 16]}, weights))
    kind = onnx.TensorProto.BOOL if operator == "Greater" else onnx.TensorProto.INT64
    model.graph.output[0].type.tensor_type.elem_type = kind
    return model.SerializeToString()


@pytest.mark.parametrize("operator", ["ArgMax", "Greater"])
@pytest.mark.parametrize(("shift", "rules"), [(1e-4, []), (0.5, ["accuracy", "outputs"])])
def test_a_label_may_flip_at_a_near_tie_alone(land, operator, shift, rules):  # noqa: F811
    files = {"good.onnx": chooser(-1e-4, operator)}
    land(chooser(-1e-4, operator), 'reference = "good.onnx"', **files)
    result = land(chooser(shift, operator), 'reference = "good.onnx"', **files)[2]
    assert (failed_rules(result), check(result, "outputs")["head"] > 0) == (rules, True)


@pytest.mark.parametrize(
    ("scores", "status"),
    [
        ("0.82 0.79 0.80 0.81 0.80 0.79 0.80", "warn"),
        ("0.82 0.40 0.41 0.40 0.39 0.40 0.41", "fail"),
        ("0.82 0.79 0.79 0.79", "fail"),
    ],
)
def test_a_loss_within_the_noise_of_evaluate_only_warns(land, tmp_path, scores, status):  # noqa: F811
    (left := tmp_path / "scores").write_text(scores.replace(" ", "\n") + "\n")
    evaluate = f"evaluate = 'head -1 {left} && sed -i 1d {left}'"
    land(dense(), evaluate)
    assert (check(land(dense(), evaluate)[2], "score")["status"], left.read_text()) == (status, "")


def test_history_and_the_report_mark_the_commit_that_compare_failed(land, repo, monkeypatch):  # noqa: F811
    monkeypatch.setattr("perfwatch.usecases.trends.report_series._COMPARISONS", (2, 2, 2))
    models = dense(), dense(activation="Tanh"), *[dense(activation="Tanh", seed=1)] * 2
    assert [land(model)[1] for model in models] == [0, 1, 0, 0]
    [series] = repo.perfwatch("history", "--format", "json").json["series"]
    assert [point["failed_on_outputs"] for point in series["points"]] == [[], ["outputs"], [], []]
    assert repo.perfwatch("history").out.count("failed outputs") == 1
    assert repo.perfwatch("report", "-o", "site").code == 0
    pages = (repo.path / "site/series").glob("*.html")
    assert sum(page.read_text().count('class="badge fail"') for page in pages) == 1


def test_one_sample_of_two_classes_can_be_at_a_tie():
    def error(logits):
        sides = [{"logits": np.array([row]), "label": np.argmax([row], 1)} for row in (logits, logits[::-1])]
        return (
            compare_outputs(*(Inferred([side]) for side in sides), True).differences.by_output["label"].error
        )

    assert (error([3.0, 3.001]) < 0.005, error([3.0, 3.5])) == (True, 1)


X = drawn(0, 4, 8)


def saved(*unnamed, **named):
    np.savez(file := io.BytesIO(), *unnamed, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    ("inputs", "expected", "cause"),
    [
        (saved(X), saved(-X), None),
        (saved(x=X, y=-X), None, None),
        (saved(), saved(y=-X), "holds no arrays"),
        (saved(x=X)[:-40], saved(y=-X), "cut off"),
        (saved(x=X), saved(y=X * np.nan), "only NaN"),
    ],
    ids=["unnamed", "one file for both", "empty", "cut off", "NaN"],
)
def test_saved_arrays_serve_or_the_cause_is_named(tmp_path, inputs, expected, cause):
    (tmp_path / "in.npz").write_bytes(inputs)
    (tmp_path / "out.npz").write_bytes(expected or b"")
    model = serialized([node("Neg", ["x"], ["y"])], {"x": [2, 8]})
    files = {"input_data": "in.npz", "reference": "out.npz" if expected else "in.npz"}
    try:
        [side] = tasks.measure(job_for(tmp_path, model, backend="onnxruntime", **files), Steps())
        found = side.measurement.outputs.reference.failure or side.measurement.outputs.reference_error
    except InputError as error:
        found = str(error)
    assert cause in found if cause else found == 0
