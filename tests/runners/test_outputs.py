"""Outputs, references and scores: really on ONNX Runtime, and against the stand-ins for TensorRT."""

import base64
import io
import json
import sys
import zlib

import numpy as np
import onnxruntime
import pytest

from perfwatch.errors import InputError
from perfwatch.runners.build.weights import read_weights
from perfwatch.runners.child import tasks
from perfwatch.runners.child.taken import Taken
from perfwatch.runners.input_data import from_bytes
from perfwatch.runners.ort.runner import OnnxRuntimeSession
from perfwatch.runners.output_store import OutputStore
from perfwatch.runners.protocol import Round
from tests.runners import models
from tests.runners.models import Steps, job_for, node
from tests.runners.standins import nvml, world
from tests.runs import check, verdict
from tests.usecases.old_commits import without_children

SETTINGS = """runner = { warmup_s = 0.001, duration_s = 0.01, cache_dir = "../cache" }
[models.net]
onnx = "model.onnx"
backend = "onnxruntime"
"""


def scaled(gain=1.0, seed=0):
    nodes = [node("MatMul", ["x", "w"], ["t"], "product"), node("Mul", ["t", "gain"], ["y"], "gain")]
    return models.serialized(
        nodes, {"x": [64, 32]}, {"w": (32, 48), "gain": np.array(gain, np.float32)}, seed=seed
    )


@pytest.fixture
def land(repo, monkeypatch):
    """Commits a model and measures it. Only the clock is made up."""
    monkeypatch.delenv("PERFWATCH_CACHE_DIR")
    monkeypatch.setattr(OnnxRuntimeSession, "time", lambda *_: Round([1.0] * 4, 1))
    without_children(monkeypatch)

    def commit_and_run(model, settings="", **files):
        repo.commit(
            files={"model.onnx": model, "good.onnx": scaled(), "perfwatch.toml": SETTINGS + settings, **files}
        )
        done = repo.perfwatch("run")
        assert done.code == 0, done.err
        return done.err, *verdict(repo)

    return commit_and_run


@pytest.mark.parametrize(
    ("gain", "settings", "code", "accuracy", "outputs"),
    [
        (1.0005, 'reference = "good.onnx"', 0, "pass", "pass"),
        (np.nan, "", 1, "fail", "fail"),
        (-1, "", 1, "pass", "fail"),
        (1.25, 'reference = "good.onnx"', 1, "fail", "fail"),
        (1.25, "reference = true", 1, "pass", "fail"),
    ],
)
def test_outputs_that_move(land, gain, settings, code, accuracy, outputs):
    land(scaled(), settings)
    _, exit_code, result = land(scaled(gain), settings)
    assert (exit_code, *(check(result, rule)["status"] for rule in ("accuracy", "outputs"))) == (
        code,
        accuracy,
        outputs,
    )
    assert check(result, "outputs")["head"] == pytest.approx(1 if np.isnan(gain) else abs(gain - 1), rel=0.01)


def test_it_says_whether_the_weights_changed(land):
    land(scaled())
    assert "but not the weights" in check(land(scaled(2))[2], "outputs")["note"]
    assert "the weights changed" in check(land(scaled(2, seed=1))[2], "outputs")["note"]


def test_weights_hash_alike_wherever_they_are_kept(tmp_path):
    (tmp_path / "inside.onnx").write_bytes(scaled())
    models.with_external_data(tmp_path / "outside.onnx", scaled())
    np.testing.assert_equal(read_weights(tmp_path / "inside.onnx"), read_weights(tmp_path / "outside.onnx"))


def test_an_unchanged_engines_outputs_are_not_taken_again(land):
    first, *_ = land(scaled(), "reference = true")
    second, code, result = land(scaled(), "reference = true")
    for step in ("taking the outputs", "running the reference"):
        assert (step in first, step in second) == (True, False)
    assert (code, check(result, "outputs")["head"], check(result, "build_time")["status"]) == (
        0,
        0,
        "skipped",
    )


def test_outputs_that_cannot_be_read_cost_nothing_else(land, monkeypatch):
    monkeypatch.setattr(OnnxRuntimeSession, "infer", lambda *_: 1 / 0)
    land(scaled())
    _, code, result = land(scaled(2))
    assert (code, check(result, "latency")["status"], check(result, "accuracy")["status"]) == (
        0,
        "pass",
        "skipped",
    )
    assert "ZeroDivisionError" in result["notes"][0]


@pytest.mark.parametrize(
    ("other", "cause"),
    [(None, "no such file"), (b"junk", "other.onnx"), (models.convolutions(), "the engine's inputs")],
    ids=["missing", "damaged", "of other inputs"],
)
def test_a_reference_that_cannot_be_run_is_unjudged(land, other, cause):
    said, code, result = land(
        scaled(), 'reference = "other.onnx"', **({"other.onnx": other} if other else {})
    )
    assert (code, cause in said, cause in " ".join(result["notes"])) == (3, True, True)


def test_constant_outputs_are_pointed_out(land):
    said, _, result = land(scaled(0))
    assert ("`input_data`" in said, "constant or empty" in result["notes"][-1]) == (True, True)


def polygraphy_file(array):
    """As `encode` in Polygraphy's json/serde.py writes an array."""
    np.save(saved := io.BytesIO(), array)
    return json.dumps(
        [{"x": {"array": base64.b64encode(saved.getvalue()).decode(), "polygraphy_class": "ndarray"}}]
    )


def test_polygraphys_inputs_are_fed(land):
    land(scaled())
    data = {"inputs.json": polygraphy_file(np.zeros((64, 32), np.float32))}
    _, code, result = land(scaled(), 'input_data = "inputs.json"', **data)
    assert (code, check(result, "outputs")["status"], result["head"]["totals"]["output_rms"]) == (
        0,
        "skipped",
        0,
    )


@pytest.mark.parametrize(
    "text",
    [
        '[{"x": {"tensor": "gAI=", "polygraphy_class": "Tensor"}}]',
        "[]",
        '{"lst": []}',
        '[{"x": {"array": "AA=="}}]',
    ],
)
def test_other_json_is_refused_before_the_build(tmp_path, text):
    (tmp_path / "in.json").write_text(text)
    with pytest.raises(InputError, match="--save-inputs"):
        next(tasks.measure(job_for(tmp_path, scaled(), backend="onnxruntime", input_data="in.json"), Steps()))


EVALUATE = f"evaluate = '{sys.executable} eval.py'"
SCORER = """import os, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(os.environ["PERFWATCH_ENGINE"])
print("images: 64")
print(session.run(None, {"x": numpy.ones((64, 32), "float32")})[0].mean(), end="\\n\\n")
print("done", file=sys.stderr)
"""


def test_the_teams_command_scores_the_engine(land):
    land(scaled(), EVALUATE, **{"eval.py": SCORER})
    _, code, result = land(scaled(0.9), EVALUATE)
    score = check(result, "score")
    assert (code, score["head"] / score["base"]) == (1, pytest.approx(0.9))
    result = land(scaled(0.5), f"{EVALUATE}\nlower_score_is_better = true")[2]
    assert check(result, "score")["status"] == "pass"


@pytest.mark.parametrize(
    ("factor", "changed", "status"),
    [(1, "data/val.csv", "warn"), (0.9, "data/val.csv", "fail"), (1, "postprocess.py", "fail")],
)
def test_other_data_excuses_the_score_of_an_unchanged_engine(land, factor, changed, status):
    scorer = "print(float(open('data/val.csv').read()) * float(open('postprocess.py').read()))"
    land(scaled(), EVALUATE, **{"eval.py": scorer, "data/val.csv": "1", "postprocess.py": "1"})
    assert check(land(scaled(factor), EVALUATE, **{changed: "0.5"})[2], "score")["status"] == status


@pytest.mark.parametrize(
    "command", ["echo secret; echo 1; exit 2", "echo secret", "echo secret >&2; echo nan"]
)
def test_a_command_that_gives_no_score_is_unjudged_and_its_output_is_not_stored(land, command):
    said, code, result = land(scaled(), "evaluate = 'sh e.sh'", **{"e.sh": command})
    assert (code, "secret" in said, "secret" in json.dumps(result)) == (3, True, False)
    assert (result["head"]["totals"]["latency_ms"], "`evaluate`" in result["notes"][0]) == (1, True)


def test_minilm_quantised_against_its_reference(tmp_path, minilm):
    ids = np.random.default_rng(0).integers(1000, 30_000, (2, 64))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    np.savez(tmp_path / "tokens.npz", **feed)
    paths = [str(minilm(name)) for name in ("model.onnx", "model_quantized.onnx")]
    settings = {"shapes": dict.fromkeys(feed, "2x64"), "input_data": "tokens.npz", "backend": "onnxruntime"}
    [measured] = tasks.measure(job_for(tmp_path, onnx=paths[1], reference=paths[0], **settings), Steps())
    right, quantised = (onnxruntime.InferenceSession(path).run(None, feed)[0] for path in paths)
    whole = max(
        np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        for ours, theirs in zip(quantised, right, strict=True)
    )
    assert measured.measurement.outputs.reference_error == pytest.approx(whole, rel=0.02)


def whole_outputs(job, measured):
    return OutputStore(job.cache_dir).find(measured.outputs.cache_key, Taken).tensors.unpacked().batches[0]


@pytest.mark.parametrize("major", [8, 10, 11])
def test_tensorrt_reads_the_outputs_once(machines, tmp_path, major):
    values = np.arange(20, dtype=np.float32).reshape(2, 10, 1, 1)
    job = job_for(tmp_path, models.convolutions())
    for downloads in (8, 0):  # so small an output takes eight samples
        [measured], _, after = machines.measure(job, major, output_bytes=values.tobytes())
        assert (whole_outputs(job, measured)["y"].tolist(), after.downloads) == (values.tolist(), downloads)


def test_tensorrt_undoes_an_outputs_layout(machines, tmp_path):
    values = np.arange(1, 21, dtype=np.float16).reshape(2, 10)
    padded = np.pad(values, [(0, 0), (0, 6)], constant_values=np.nan)
    job = job_for(tmp_path, models.convolutions(), precision="fp16", output_formats=["fp16:hwc8"])
    [measured], _, _ = machines.measure(job, output_bytes=padded.tobytes())
    assert whole_outputs(job, measured)["y"].reshape(2, 10).tolist() == values.tolist()


def test_tensorrt_reads_an_output_that_depends_on_the_data_at_its_real_size(machines, tmp_path):
    [measured], _, _ = machines.measure(job_for(tmp_path, models.convolutions()), growing_output=True)
    assert measured.outputs.figures["y"].shape == (7, 4)


def test_tensorrt_reads_an_output_that_lies_on_the_host(machines, tmp_path):
    [measured], _, _ = machines.measure(job := job_for(tmp_path, models.giving_a_shape()))
    assert whole_outputs(job, measured)["y"].tolist() == [4, 6]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats_are_read_as_ml_dtypes_reads_them(dtype):
    import ml_dtypes

    raw = np.arange(256, dtype=np.uint8)
    expected = raw.view(getattr(ml_dtypes, dtype)).astype(np.float32)
    np.testing.assert_array_equal(from_bytes(raw, dtype.replace("_", "")), expected)


@pytest.mark.parametrize("major", [8, 10, 11])
def test_trtexec_takes_them_in_a_run_of_its_own_on_the_references_inputs(
    trtexec, tmp_path, monkeypatch, major
):
    nvml.install(monkeypatch.setattr)
    world.enter(world.World())
    model = models.serialized([node("Neg", ["input.1"], ["y"], "negate")], {"input.1": ["batch", 4]})
    fed = np.random.default_rng(zlib.crc32(b"input.1")).random(4, np.float32) * 2 - 1
    trtexec.set(major, outputs=", ".join(f"{-x:.6g}" for x in fed))
    settings = {"backend": "trtexec", "reference": True, "shapes": {"input.1": "1x4"}}
    [measured] = tasks.measure(job_for(tmp_path, model, {"trtexec": trtexec.command}, **settings), Steps())
    [call] = trtexec.calls("--exportOutput")
    assert call["inputs"] == {"input.1": fed.tobytes().hex()}
    assert call not in trtexec.calls("--exportTimes")
    assert measured.measurement.outputs.reference_error < 1e-5


def test_a_normalisation_that_is_added_is_no_retraining(tmp_path):
    def weights(nodes, **more):
        content = models.serialized(nodes, {"x": [1, 8]}, {"w": (8, 8), **more})
        (tmp_path / "model.onnx").write_bytes(content)
        return read_weights(tmp_path / "model.onnx").each

    plain = weights([node("MatMul", ["x", "w"], ["y"])])
    normalising = [node("Sub", ["x", "mean"], ["a"]), node("Div", ["a", "std"], ["b"])]
    assert weights([*normalising, node("MatMul", ["b", "w"], ["y"])], mean=(8,), std=(1, 8)) == plain
    assert (
        len(weights([node("MatMul", ["x", "w"], ["a"]), node("MatMul", ["a", "head"], ["y"])], head=(8, 1)))
        == 2
    )


def activated(operator):
    nodes = [node("MatMul", ["x", "w"], ["a"]), node(operator, ["a"], ["y"])]
    return models.serialized(nodes, {"x": [4, 8]}, {"w": (8, 8)})


def test_undoing_an_accepted_fix_fails(land, repo):
    for operator in ("Tanh", "Relu"):
        land(activated(operator))
    assert repo.perfwatch("accept", "--reason", "the fix").code == 0
    repo.git("add", "perfwatch-accepted.toml")
    _, code, result = land(activated("Tanh"))
    assert (code, check(result, "outputs")["status"]) == (1, "fail")


def test_a_changed_graph_whose_baseline_cannot_be_run_is_unjudged(land, repo, tmp_path, monkeypatch):
    land(activated("Relu"))
    repo.git("rm", "-q", "--cached", "model.onnx")
    for job, operator in enumerate(("Relu", "LeakyRelu")):
        monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / f"fresh-{job}"))
        (repo.path / "model.onnx").write_bytes(activated(operator))
        repo.commit()
        assert repo.perfwatch("run").code == 0
    code, result = verdict(repo)
    assert (code, "could not be run to compare outputs" in result["reason"]) == (3, True)
