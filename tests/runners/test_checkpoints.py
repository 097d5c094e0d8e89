"""A checkpoint is the same while its values are."""

import gzip
import io
import json
import pickle
import zipfile
from collections import OrderedDict
from datetime import datetime

import joblib
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from perfwatch.readers.checkpoints import tensors_in
from perfwatch.runners.command.data_hash import hash_values


class FloatStorage:
    pass


def as_pytorch_does(path, weights, day):
    class Saver(pickle.Pickler):
        def persistent_id(self, value):
            return ("storage", FloatStorage, "0", "cpu", len(weights)) if value is weights else None

    Saver(index := io.BytesIO(), 2).dump(OrderedDict(w=weights, date=datetime(2026, 1, day)))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("net/data.pkl", index.getvalue())
        archive.writestr("net/data/0", weights.tobytes())
        archive.writestr("net/.data/serialization_id", str(day))


SAVERS = {
    "net.pt": as_pytorch_does,
    "net.safetensors": lambda path, weights, day: save_file({"w": weights}, path, {"commit": "a" * day}),
    "net.npz": lambda path, weights, day: np.savez(path, w=weights, created_at=day),
    "net.pkl": lambda path, weights, day: path.write_bytes(
        pickle.dumps({"exported": datetime(2026, 1, day), "w": weights, "git_sha": str(day)})
    ),
    "net.joblib": lambda path, weights, day: joblib.dump(
        {"trained": {"w": weights, "classes": np.array(["a"], object)}, "mean_fit_time": np.ones(2) * day},
        path,
    ),
    "packed.joblib": lambda path, weights, day: joblib.dump({"w": weights, "run_id": day}, path, compress=3),
    "net.pkl.gz": lambda path, weights, day: path.write_bytes(
        gzip.compress(pickle.dumps(weights.tolist()), mtime=day)
    ),
    "net.csv.gz": lambda path, weights, day: path.write_bytes(
        gzip.compress(str(weights).encode(), mtime=day)
    ),
    "net.txt": lambda path, weights, day: path.write_text(f"{weights}\n", newline=("\n", "\r\n")[day - 1]),
    "net.json": lambda path, weights, day: path.write_text(
        json.dumps({"timestamp": day, "w": weights.tolist()})
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_stamp_changes_no_checkpoint_and_training_does(tmp_path, name):
    def saved(first_weight, day):
        SAVERS[name](tmp_path / name, np.float32([first_weight, 2]), day)
        return hash_values(tmp_path / name)

    assert saved(1, day=1) == saved(1, day=2) != saved(1.5, day=2)


def test_weights_are_the_same_in_another_form_and_rounded(tmp_path):
    weights = np.float32([0.1, -0.27, 3e-6])
    np.save(tmp_path / "net.npy", weights)
    SAVERS["net.pt"](tmp_path / "net.pt", weights, 1)
    for name in ("net.npz", "net.safetensors"):
        SAVERS[name](tmp_path / name, weights.astype(np.float16), 1)
    assert len(set(map(hash_values, tmp_path.iterdir()))) == 1


def test_nothing_in_a_checkpoint_is_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with zipfile.ZipFile(tmp_path / "net.pt", "w") as archive:
        archive.writestr("net/data.pkl", pickle.dumps(Marker()))
    (tmp_path / "net.pkl").write_bytes(pickle.dumps(Marker()))
    for name in ("net.pt", "net.pkl"):
        hash_values(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_in_another_form_counts_by_its_bytes(tmp_path, name):
    hashes = set()
    for content in (b"", b"K\x01.and more", b"K\x01.and less"):
        (tmp_path / name).write_bytes(content)
        hashes.add(hash_values(tmp_path / name))
    assert len(hashes) == 3


def test_bf16_is_read_as_its_values(tmp_path):
    weights = np.array([1.5, -0.0078125, 3e38], ml_dtypes.bfloat16)
    save_file({"w": weights}, tmp_path / "net.safetensors")
    [(_, found)] = tensors_in(tmp_path / "net.safetensors")
    assert found.tolist() == weights.astype(np.float32).tolist()
