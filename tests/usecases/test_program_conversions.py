"""A program that reads the same weights in another format has not been retrained."""

import io
import pickle

import joblib
import numpy as np
import pytest
from safetensors.numpy import save

from perfwatch.readers.checkpoints import floats_in
from tests.runners.test_retraining import HEAD, KERNEL, NORM, drawn, network
from tests.runs import check, verdict
from tests.usecases.test_program_outputs import bench
from tests.usecases.test_programs import CAMERA, PYTHON, _quickly, measure  # noqa: F401

STATE = {"w": KERNEL, "head": HEAD, **NORM}
TUNED = drawn(9, *HEAD.shape)
TREES = b"\xff trees"


def written(write, *arguments, **keywords):
    write(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def reading(name, content, answer):
    return bench(f"[{answer}, 1.5]", f"open({name!r})") | {name: content}


MOVES = {
    "to ONNX, with its norm folded": ("net.safetensors", save(STATE), "net.onnx", network(True), "fail"),
    "to ONNX, with a new head": (
        *("net.safetensors", save(STATE), "net.onnx", network(True, head=TUNED)),
        "warn",
    ),
    "from ONNX": ("net.onnx", network(True), "net.safetensors", save(STATE), "fail"),
    "from a pickle, transposed": (
        *("model.pkl", pickle.dumps({"coef": KERNEL.astype(float), "name": "net"})),
        *("model.npz", written(np.savez, w=KERNEL.T.copy())),
        "fail",
    ),
    "from a pickle, retrained": (
        *("model.pkl", pickle.dumps([KERNEL, HEAD]), "model.npz", written(np.savez, KERNEL, TUNED)),
        "warn",
    ),
    "trees under the same stem": ("model.ubj", TREES, "model.ort", TREES * 2, "fail"),
    "new trees in a new folder": ("v1/model.ubj", TREES, "v2/model.ubj", TREES * 2, "warn"),
    "without its optimiser's state": (
        *("last.safetensors", save(STATE | {"momentum": TUNED}), "net.safetensors", save(STATE)),
        "fail",
    ),
    "with more rows": (
        *("first.npy", written(np.save, KERNEL[:7]), "second.npy", written(np.save, KERNEL)),
        "warn",
    ),
    "other trees": ("old.ubj", TREES, "new.ort", TREES * 2, "warn"),
}


@pytest.mark.parametrize("move", MOVES)
def test_another_format_excuses_no_outputs(repo, move):
    old_name, old, new_name, new, status = MOVES[move]
    measure(repo, {"perfwatch.toml": CAMERA, **reading(old_name, old, 0.5)})
    measure(repo, reading(new_name, new, 0.9))
    outputs = check(verdict(repo)[1], "outputs")
    assert (outputs["status"], "in another file" in outputs["note"]) == (status, status == "fail")


@pytest.mark.parametrize(("more", "status"), [("", "fail"), ("lambda trees: trees.fit()", "warn")])
def test_prepare_may_convert_a_model_that_hides_its_values(repo, more, status):
    measure(repo, {"perfwatch.toml": CAMERA, ".gitignore": "*.ort", **reading("model.ubj", TREES, 0.5)})
    files = {
        "perfwatch.toml": CAMERA + f"prepare = '{PYTHON} export.py'",
        "export.py": f"open('built.ort', 'wb').write(open('model.ubj', 'rb').read() * 2)\n{more}",
    }
    measure(repo, files | bench("[0.9, 1.5]", "open('built.ort')"))
    assert check(verdict(repo)[1], "outputs")["status"] == status


@pytest.mark.parametrize(
    "write",
    [
        lambda value, path: path.write_bytes(pickle.dumps(value, 4)),
        lambda value, path: path.write_bytes(pickle.dumps(value, 5)),
        joblib.dump,
    ],
)
def test_the_floats_of_a_pickle_are_read(tmp_path, write):
    write({"layers": [KERNEL, HEAD.astype(float)], "classes": np.arange(9)}, tmp_path / "model.pkl")
    found = sorted(tensor.tolist() for tensor in floats_in(tmp_path / "model.pkl"))
    assert found == sorted(tensor.ravel().tolist() for tensor in (KERNEL, HEAD))
