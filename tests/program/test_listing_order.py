"""The old tree's folders are listed in the checkout's order, whatever its own file system does."""

import glob
import os
from pathlib import Path

import pytest

from perfwatch.program.listing_order import list_as_in

WAYS = {
    "listdir": lambda folder: os.listdir(folder),
    "glob": lambda folder: [Path(path).name for path in glob.glob(f"{folder}/*")],
    "walk": lambda folder: next(os.walk(folder))[2],
}


@pytest.mark.parametrize("way", WAYS)
def test_a_folder_is_listed_as_its_namesake_is(tmp_path, monkeypatch, way):
    old, checkout = tmp_path / "old", tmp_path / "checkout"
    (old / "samples").mkdir(parents=True)
    for name in "abcdef":
        (old / "samples" / name).touch()
    real = os.listdir
    todays = real(old / "samples")[:0:-1]  # in another order, and without one
    monkeypatch.setattr(os, "listdir", lambda path: todays if path == f"{checkout}/samples" else real(path))
    monkeypatch.setattr(os, "scandir", os.scandir)
    monkeypatch.setattr(os, "supports_fd", set(os.supports_fd))
    list_as_in(str(checkout), str(old))
    assert WAYS[way](old / "samples") == [*todays, real(old / "samples")[0]]
    assert os.listdir(tmp_path) == ["old"]
