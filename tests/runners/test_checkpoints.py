"""A checkpoint is the same while its values are."""

import gzip
import json
import pickle
import zipfile
from datetime import datetime

import numpy as np
import pytest
from safetensors.numpy import save_file

from perfwatch.runners.command.checkpoints import hash_values


def as_pytorch_does(path, weights, day):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("net/data.pkl", pickle.dumps({"w": "0", "date": datetime(2026, 1, day)}, 2))
        archive.writestr("net/data/0", weights.tobytes())
        archive.writestr("net/.data/serialization_id", str(day))


SAVERS = {
    "net.pt": as_pytorch_does,
    "net.safetensors": lambda path, weights, day: save_file({"w": weights}, path, {"commit": "a" * day}),
    "net.npz": lambda path, weights, day: np.savez(path, w=weights, created_at=day),
    "net.pkl": lambda path, weights, day: path.write_bytes(
        pickle.dumps({"exported": datetime(2026, 1, day), "w": weights, "git_sha": str(day)})
    ),
    "net.pkl.gz": lambda path, weights, day: path.write_bytes(
        gzip.compress(pickle.dumps(weights.tolist()), mtime=day)
    ),
    "net.csv.gz": lambda path, weights, day: path.write_bytes(
        gzip.compress(str(weights).encode(), mtime=day)
    ),
    "net.json": lambda path, weights, day: path.write_text(
        json.dumps({"timestamp": day, "w": weights.tolist()})
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_stamp_changes_no_checkpoint_and_training_does(tmp_path, name):
    def saved(first_weight, day):
        SAVERS[name](tmp_path / name, np.array([first_weight, 2.0]), day)
        return hash_values(tmp_path / name)

    assert saved(1, day=1) == saved(1, day=2) != saved(1.5, day=2)


def test_an_array_is_the_same_in_an_archive(tmp_path):
    np.save(tmp_path / "w.npy", np.arange(4.0))
    np.savez(tmp_path / "w.npz", w=np.arange(4.0))
    assert hash_values(tmp_path / "w.npy") == hash_values(tmp_path / "w.npz")


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_in_another_form_counts_by_its_bytes(tmp_path, name):
    hashes = set()
    for content in (b"", b"K\x01.and more", b"K\x01.and less"):
        (tmp_path / name).write_bytes(content)
        hashes.add(hash_values(tmp_path / name))
    assert len(hashes) == 3
