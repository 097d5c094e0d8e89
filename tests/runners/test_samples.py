"""What a model is fed, and where its outputs' values may be seen."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from perfwatch.engine.measurement import Device
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.onnx.output_hints import output_hints
from perfwatch.runners.build.autocast import with_precision_in_file
from perfwatch.runners.build.recipe import read_recipe
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.build.source import read_source
from perfwatch.runners.input_data import MOST_BATCHES, Samples
from perfwatch.runners.protocol import Platform
from perfwatch.runners.trtexec.input_files import read_bindings, writable_inputs
from perfwatch.runners.trtexec.program import Trtexec
from tests.runners import models
from tests.runners.models import Steps, job_for, node
from tests.runners.test_outputs import SETTINGS, land  # noqa: F401
from tests.runs import check, verdict

INTEGERS = ("words", "attention_mask", "position_ids", "token_type_ids", "lengths")


def encoder():
    nodes = [
        node("Cast", ["words"], ["narrow"], to=TensorProto.INT32),
        node("Gather", ["vocabulary", "narrow"], ["y"]),
        node("Gather", ["places", "position_ids"], ["p"]),
        node("Gather", ["types", "token_type_ids"], ["t"]),
    ]
    inputs = dict.fromkeys(INTEGERS, (TensorProto.INT64, ["batch", "tokens"]))
    return models.serialized(nodes, inputs, {"vocabulary": (1000, 4), "places": (6, 4), "types": (2, 4)})


def test_made_up_integers_fit_what_reads_them(tmp_path):
    job = job_for(tmp_path, encoder())
    samples = Samples(job, read_source(tmp_path / "model.onnx").inputs, dict.fromkeys(INTEGERS, (50, 8)))
    [batch] = samples.batches()
    assert (0 <= batch["words"].min() < 50, 950 < batch["words"].max() < 1000) == (True, True)
    assert [batch[name][-1].tolist() for name in INTEGERS[1:]] == [
        [1, 1, 1, 1, 1, 1, 0, 0],
        [0, 1, 2, 3, 4, 5, 0, 1],
        [0, 0, 0, 0, 1, 1, 1, 1],
        [1] * 8,
    ]
    assert samples.timed()["attention_mask"].all()


def test_batches_cover_every_sample_up_to_the_limit(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5))
    job, inputs = job_for(tmp_path, input_data="x.npy"), {"x": DeclaredInput((2,), "int64")}
    assert [batch["x"].tolist() for batch in Samples(job, inputs, {}).batches()] == [[0, 1], [2, 3], [4, 0]]
    np.save(tmp_path / "x.npy", np.arange(1000))
    assert len(list(Samples(job, inputs, {}).batches())) == MOST_BATCHES


def embedder(gain=1.0, name="x"):
    nodes = [node("MatMul", [name, "w"], ["t"], "product"), node("Mul", ["t", "gain"], ["y"], "gain")]
    return models.serialized(nodes, {name: [2, 4]}, {"w": WEIGHTS, "gain": np.array(gain, np.float32)})


WEIGHTS = np.random.default_rng(1).normal(size=(4, 12)).astype(np.float32)
SAMPLES = np.random.default_rng(2).normal(size=(5, 4)).astype(np.float32)
SAVED = 'input_data = "samples.npz"\nreference = "expected.npz"'


@pytest.mark.parametrize(
    ("expected", "code", "words"),
    [
        ({"y": SAMPLES @ WEIGHTS}, 0, "y, judged as values, is 0.0%"),
        ({"arr_0": SAMPLES @ WEIGHTS}, 0, "y, judged as values, is 0.0%"),
        ({"y": SAMPLES @ WEIGHTS, "x": SAMPLES}, 0, "y, judged as values, is 0.0%"),
        ({"y": SAMPLES @ WEIGHTS * [[1], [1], [1], [1], [2]]}, 1, "50.0% from the reference (sample 4"),
        ({"y": SAMPLES[:4] @ WEIGHTS}, 3, "has 5 samples"),
        ({"a": SAMPLES, "b": SAMPLES}, 3, "Save the arrays under those names"),
    ],
)
def test_saved_outputs_as_the_reference(repo, land, expected, code, words):  # noqa: F811
    np.savez(repo.path / "samples.npz", x=SAMPLES)
    np.savez(repo.path / "expected.npz", **expected)
    _, exit_code, result = land(embedder(), SAVED)
    assert (exit_code, words in json.dumps(result)) == (code, True)


def test_unused_samples_are_counted(repo, land):  # noqa: F811
    np.savez(repo.path / "samples.npz", x=np.tile(SAMPLES, (60, 1)))
    assert "44 went unused" in land(embedder(), 'input_data = "samples.npz"')[0]


def test_a_users_values_show_in_the_terminal_and_nowhere_else(repo, land, tmp_path):  # noqa: F811
    np.savez(repo.path / "samples.npz", x=SAMPLES)
    np.savez(repo.path / "expected.npz", y=SAMPLES @ WEIGHTS)
    land(embedder(), SAVED)
    _, _, result = land(embedder(1.5), SAVED)
    sample, channel = map(
        int, check(result, "accuracy")["outputs"][0]["where"].replace(",", "").split()[1::2]
    )
    value = float((SAMPLES @ WEIGHTS)[sample, channel])
    assert f"against the reference: expected {value:.6g}" in " ".join(repo.perfwatch("compare").out.split())
    assert repo.perfwatch("push", tmp_path / "remote").code == 0
    published = [gzip.decompress(file.read_bytes()).decode() for file in tmp_path.glob("remote/runs-*/*")]
    published += [repo.perfwatch("compare", "--format", form).out for form in ("json", "markdown", "junit")]
    assert len(published) == 5
    for digits in (f"{abs(value):.6f}"[:6], f"{abs(value) * 1.5:.6f}"[:6]):
        assert digits not in "".join(published)


def test_autocast_gets_samples_at_the_measured_shapes_and_a_padded_mask(tmp_path):
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\ncp "$4" "$6"; cp -r "${{11}}" {tmp_path}/given; echo "$@" >{tmp_path}/words'
    )
    python.chmod(0o755)
    np.savez(tmp_path / "samples.npz", **dict.fromkeys(INTEGERS, np.ones((2, 8), int)))
    settings = {
        "precision": "fp16",
        "shapes": {"tokens": 8},
        "input_data": "samples.npz",
        "plugins": ["p.so"],
    }
    with with_precision_in_file(
        job_for(tmp_path, encoder(), {"autocast_python": str(python)}, **settings), "11.1", Steps()
    ):
        masks = [np.load(file)["attention_mask"] for file in sorted(tmp_path.glob("given/*.npz"))]
    assert [(mask.shape, mask.dtype, mask.sum()) for mask in masks] == [
        ((1, 8), "int64", n) for n in (8, 8, 6)
    ]
    assert f"--trt_plugins {tmp_path / 'p.so'}" in (tmp_path / "words").read_text()


@pytest.mark.parametrize("major", [8, 10, 11])
@pytest.mark.parametrize("beside", [None, "model.onnx"])
def test_a_built_engine_tells_trtexec_its_own_input_types(trtexec, tmp_path, corpus, major, beside):
    trtexec.set(major, bound={"x": "1x4", "input_ids": "1x8"}, types={"x": "fp16", "input_ids": "int32"})
    plan = {"recording": str(corpus / "resnet18-a100-fp16"), "version": [major, None]}
    (engine := tmp_path / "net.plan").write_text(json.dumps(plan))
    stale = models.serialized([node("Neg", ["x"], ["y"])], {"x": [1, 4]})
    job = job_for(
        tmp_path, stale, {"trtexec": trtexec.command}, backend="trtexec", engine="net.plan", onnx=beside
    )
    program = Trtexec(job.machine, job.folder)
    (scratch := tmp_path / "scratch").mkdir()
    for _ in range(2):
        inputs = writable_inputs(job, program.release, read_bindings(program, job, engine, {}, scratch))
    assert {name: declared.dtype for name, declared in inputs.items()} == {
        "x": "float16",
        "input_ids": "int32",
    }
    assert (len(trtexec.calls("--loadEngine")), list(tmp_path.glob("*.raw"))) == (1, [])
    ids = Samples(job, inputs, {}).timed()["input_ids"]
    assert (ids.min() >= 0, len(np.unique(ids)) > 1) == (True, True)


def test_operators_tell_what_an_output_is(tmp_path):
    nodes = [
        node("Softmax", ["x"], ["p"]),
        node("TopK", ["p", "k"], ["best", "which"]),
        node("MatMul", ["best", "w"], ["mixed"]),
        node("ArgMax", ["x"], ["index"]),
        node("Cast", ["index"], ["label"], to=TensorProto.UINT8),
        node("Plugin", ["x"], ["opaque"], domain="ours"),
    ]
    outputs = ("p", "which", "mixed", "label", "opaque")
    job_for(tmp_path, models.serialized(nodes, {"x": [1, 9]}, {"k": np.array([3]), "w": (3, 3)}, outputs))
    hints = output_hints(load_without_weights(Path(tmp_path, "model.onnx")).graph)
    assert [hint[:2] for hint in hints.values()] == [
        ("squashing", "fixed"),
        ("choice", "picked"),
        (None, "follows"),
        ("choice", "fixed"),
        (None, "unknown"),
    ]


@pytest.mark.parametrize("is_training", [False, True])
def test_lint_and_the_verdict_name_an_export_in_training_mode(repo, land, is_training):  # noqa: F811
    nodes = [node("Dropout", ["x", "ratio", "training"], ["t"], "drop"), node("Neg", ["t"], ["y"], "negate")]
    constants = {"ratio": np.array(0.1, np.float32), "training": np.array(is_training)}
    _, _, result = land(models.serialized(nodes, {"x": [2, 32]}, constants))
    words = "exported in training mode (1 Dropout)"
    assert (words in " ".join(result["notes"]), words in repo.perfwatch("lint").out) == (is_training,) * 2


@pytest.mark.parametrize(("op", "is_set"), [("Neg", True), ("OurPlugin", False)])
def test_init_sets_a_reference_where_it_can_run(repo, op, is_set):
    repo.commit(files={"net.onnx": models.serialized([node(op, ["x"], ["y"])], {"x": [1, 4]})})
    assert repo.perfwatch("init").code == 0
    assert ("\nreference = true" in (repo.path / "perfwatch.toml").read_text()) == is_set


@pytest.mark.parametrize("change", ["new samples", "a cold cache", "a renamed input"])
@pytest.mark.parametrize(("gain", "status"), [(1.0001, "pass"), (-1, "fail")])
def test_the_baseline_is_given_todays_inputs(repo, land, change, gain, status):  # noqa: F811
    land(embedder())
    np.savez(repo.path / "samples.npz", x=SAMPLES)
    if change == "a cold cache":
        shutil.rmtree(repo.path.parent / "cache")
    model = embedder(gain, "z" if change == "a renamed input" else "x")
    said, _, result = land(model, 'input_data = "samples.npz"' if change == "new samples" else "")
    assert (check(result, "outputs")["status"], "baseline's outputs on today's" in said) == (status, True)
    assert check(result, "outputs")["head"] == pytest.approx(abs(gain - 1), rel=0.01)


def test_an_output_that_is_drawn_at_random_is_not_compared(land):  # noqa: F811
    for seed in (1.0, 2.0):
        nodes = [node("RandomNormalLike", ["x"], ["noise"], seed=seed), node("Add", ["x", "noise"], ["y"])]
        _, code, result = land(models.serialized(nodes, {"x": [1, 64]}), "reference = true")
    assert (code, "draws random numbers for y" in " ".join(result["notes"])) == (0, True)


@pytest.mark.parametrize(("version", "is_rebuilt"), [("10.16.0", False), ("11.1.0", True)])
def test_new_samples_make_autocast_convert_again(tmp_path, version, is_rebuilt):
    platform, keys = Platform(Device(), {"TensorRT": version}, ()), set()
    for gain in (1, 2):
        np.save(tmp_path / "x.npy", SAMPLES * gain)
        keys.add(
            read_recipe(job_for(tmp_path, embedder(), precision="fp16", input_data="x.npy")).cache_key(
                platform
            )
        )
    assert (len(keys) == 2) == is_rebuilt


@pytest.mark.parametrize(
    ("op", "other", "rows"),
    [("Mul", "mask", 10), ("Add", "two", 8), ("Mul", "two", 2), ("Equal", "two", None)],
)
def test_ids_stay_valid_through_arithmetic(tmp_path, op, other, rows):
    nodes = [node(op, ["ids", other], ["t"]), node("Gather", ["table", "t"], ["y"])]
    inputs = dict.fromkeys(("ids", "mask"), (TensorProto.INT64, [1, 8]))
    job_for(tmp_path, models.serialized(nodes, inputs, {"table": (10, 4), "two": np.array(2)}))
    assert read_source(tmp_path / "model.onnx").inputs["ids"].table_rows == rows


@pytest.mark.parametrize(
    ("op", "constant", "low", "high"),
    [("Div", 255, 0, 255), ("Mul", 1 / 255, 0, 255), ("Div", 2, -1, 1), ("Log", None, 0.05, 1)],
)
def test_made_up_floats_have_the_range_that_the_model_expects(tmp_path, op, constant, low, high):
    weights = {"c": np.array(constant, np.float32)} if constant else {}
    job = job_for(tmp_path, models.serialized([node(op, ["x", *weights], ["y"])], {"x": [1, 5000]}, weights))
    values = Samples(job, read_source(tmp_path / "model.onnx").inputs, {}).timed()["x"]
    assert [values.min(), values.max()] == pytest.approx([low, high], abs=high / 100)


def classifier(seed, first="Identity"):
    """As scikit-learn's exporter writes one: weights in attributes, and probabilities in maps."""
    learnt = {"coefficients": np.random.default_rng(seed).normal(size=24).tolist(), "intercepts": [0.0] * 3}
    nodes = [
        node(first, ["x"], ["t"]),
        node(
            "LinearClassifier",
            ["t"],
            ["label", "p"],
            domain="ai.onnx.ml",
            classlabels_ints=[0, 1, 2],
            **learnt,
        ),
        node("ZipMap", ["p"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2]),
    ]
    model = onnx.load_from_string(models.serialized(nodes, {"x": [1, 8]}))
    model.graph.output[0].ClearField("type")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    return model.SerializeToString()


def test_a_classical_model_is_retrained_or_broken_like_any_other(land):  # noqa: F811
    land(classifier(0))
    assert [
        check(land(model)[2], "outputs")["status"] for model in (classifier(1), classifier(1, "Neg"))
    ] == ["warn", "fail"]


def test_a_sample_that_cannot_be_inferred_never_passes(repo, land):  # noqa: F811
    np.savez(repo.path / "samples.npz", ids=np.array([[1, 2], [3, 100]]))
    _, code, result = land(models.embedding(), 'input_data = "samples.npz"\nshapes = { ids = "1x2" }')
    assert (code, "no outputs for `input_data`" in result["reason"]) == (3, True)


def test_outputs_do_not_pass_against_a_baseline_that_cannot_be_run(repo, land):  # noqa: F811
    for gain in (1, -1):
        shutil.rmtree(repo.path.parent / "cache", ignore_errors=True)
        repo.commit(files={".gitignore": "model.onnx", "perfwatch.toml": SETTINGS})
        (repo.path / "model.onnx").write_bytes(embedder(gain))
        assert repo.perfwatch("run").code == 0
    code, result = verdict(repo)
    assert (code, "set a `reference`" in result["reason"]) == (
        3,
        True,
    )


def test_a_users_values_stay_out_of_a_jobs_log(repo, land, monkeypatch):  # noqa: F811
    monkeypatch.setenv("CI", "true")
    np.savez(repo.path / "samples.npz", x=SAMPLES)
    np.savez(repo.path / "expected.npz", y=SAMPLES @ WEIGHTS)
    land(embedder(1.5), SAVED)
    done = repo.perfwatch("compare")
    assert (done.code, "from the reference" in done.out, "expected" in done.out) == (1, True, False)
