"""Which files of a program are its samples, by their paths."""

from pathlib import Path

import pytest

from perfwatch.runners.command.file_kinds import holds_inputs, holds_settings

SAMPLES = [
    *("samples/bank_statement.txt", "samples/class_0.npy", "samples/normal.npy", "samples/processed.json"),
    *("samples/scan.bin", "testdata/mesh.obj", "tests/predict.json", "tests/data/resolution.csv", "talk.m4a"),
]
OTHERS = [
    *("samples/weights.bin", "samples/config.json", "samples/net.onnx", "samples/run.py", "samples/run.yaml"),
    *(
        "samples/detector",
        "tests/fixtures/net.pt",
        "tests/stats.npz",
        "tests/stopwords.txt",
        "configs/test.json",
    ),
]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_may_have_any_name(name):
    assert (holds_inputs(Path(name)), holds_settings(Path(name))) == (True, False)


@pytest.mark.parametrize("name", OTHERS)
def test_weights_code_and_settings_are_no_samples(name):
    assert not holds_inputs(Path(name))
