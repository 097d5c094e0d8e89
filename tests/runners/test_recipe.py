"""A job's files, shapes and input values."""

import zipfile

import numpy as np
import pytest

from perfwatch.errors import InputError
from perfwatch.runners.build.recipe import read_recipe
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.input_data import make_inputs
from tests.runners import models
from tests.runners.models import job_for

BATCHED = models.convolutions(dims=("batch", 3, 4, 4))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file.*`prepare`"),
        (b"", "empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
            "Git LFS pointer.*git lfs pull",
        ),
        (b"<html>404</html>", "not an ONNX model"),
        (BATCHED[:200], "cut off"),
    ],
    ids=["missing", "empty", "pointer", "page", "cut"],
)
def test_a_bad_model_file_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"model\.onnx: .*{message}"):
        read_recipe(job_for(tmp_path, content))


def test_external_data_is_hashed_and_checked(tmp_path):
    models.with_external_data(tmp_path / "model.onnx", BATCHED)
    job, weights = job_for(tmp_path), tmp_path / "weights.bin"
    before, content = read_recipe(job).model_hash, weights.read_bytes()
    weights.write_bytes(content[::-1])
    assert read_recipe(job).model_hash != before
    weights.write_bytes(content[:-1])
    with pytest.raises(InputError, match=r"weights\.bin: cut off"):
        read_recipe(job)
    weights.unlink()
    with pytest.raises(InputError, match=r"weights\.bin: no such file. model\.onnx keeps its weights there"):
        read_recipe(job)


def test_options_that_mean_the_same_hash_the_same(tmp_path):
    def hashed(**settings):
        return read_recipe(job_for(tmp_path, BATCHED, **settings)).options_hash

    assert hashed() == hashed(precision=["fp32"], shapes={"x": "1x3x4x4"}, threads=2, max_latency_ms=1)
    assert hashed(precision=["int8", "fp16"]) == hashed(precision=["fp16", "int8"]) != hashed()
    assert (
        len({hashed(), hashed(optimization_level=0), hashed(dla_core=0), hashed(shapes={"x": "2x3x4x4"})})
        == 4
    )


def test_a_shape_that_the_model_fixes_is_not_passed_on(tmp_path):
    plan = read_recipe(job_for(tmp_path, models.convolutions(), shapes={"x": "1x16x16x16"})).shapes
    assert plan == ([{}], {})


def test_the_optimal_shape_is_measured_where_no_other_is_named(tmp_path):
    bounds = {"min_shapes": {"x": "1x3x4x4"}, "opt_shapes": {"x": "4x3x4x4"}, "max_shapes": {"x": "9x3x4x4"}}
    assert read_recipe(job_for(tmp_path, BATCHED, **bounds)).shapes.measured == [{"x": (4, 3, 4, 4)}]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (models.embedding(), {}, "Pass --shapes ids:NxN"),
        (BATCHED, {"shapes": {"input": "1x3x4x4"}}, "no input 'input'. Give shapes for: x"),
        (BATCHED, {"shapes": {"x": "1x3x8x8"}}, "is Nx3x4x4 in the model"),
        (BATCHED, {"shapes": {"x": "1,3,4,4"}}, "is not a shape"),
        (BATCHED, {"shapes": {"x": "0x3x4x4"}}, "size of 0"),
        (BATCHED, {"shapes": {"x": "9x3x4x4"}, "max_shapes": {"x": "8x3x4x4"}}, "outside the range"),
        (BATCHED, {"shapes": [{"x": "1x3x4x4"}, {}]}, "stored as one series"),
        (BATCHED, {"trtexec_args": ["--best"]}, "would be ignored"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_settings_are_refused(tmp_path, content, settings, message):
    with pytest.raises(InputError, match=message):
        read_recipe(job_for(tmp_path, content, **settings))


def test_seeded_values_repeat_and_fit_their_type(tmp_path):
    kinds = ("float", "float16", "bfloat16", "float8e4m3fn", "int64", "uint8", "bool")
    declared = {kind: DeclaredInput((64,), kind) for kind in kinds} | {
        "scalar": DeclaredInput((), "bfloat16")
    }
    arrays, again = (make_inputs(job_for(tmp_path), declared, {}) for _ in range(2))
    assert all(np.array_equal(arrays[name], again[name]) for name in declared)
    assert [array.itemsize for array in arrays.values()] == [4, 2, 2, 1, 8, 1, 1, 2]
    widened = (arrays["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    wide = make_inputs(job_for(tmp_path), {"bfloat16": DeclaredInput((64,), "float")}, {})["bfloat16"]
    assert widened == pytest.approx(wide, rel=2**-7)
    assert 0.5 < np.abs(widened).max() <= 1
    assert arrays["scalar"].shape == ()


def test_token_types_are_valid_for_a_model_that_has_only_one(tmp_path):
    names = ("input_ids", "attention_mask", "token_type_ids", "segment_ids:0")
    arrays = make_inputs(job_for(tmp_path), dict.fromkeys(names, DeclaredInput((1,), "int64")), {})
    assert [array.item() for array in arrays.values()][1:] == [1, 0, 0]


def test_the_tf32_override_is_among_the_options(tmp_path, monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    before = read_recipe(job_for(tmp_path, BATCHED)).options_hash
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert read_recipe(job_for(tmp_path)).options_hash != before


def test_given_values_serve_any_batch_size(tmp_path):
    np.savez(tmp_path / "data.npz", ids=np.array([[1, 2], [3, 4]], np.int32))
    declared = {"ids": DeclaredInput((-1, 2), "int64"), "mask": DeclaredInput((2,), "bool")}
    arrays = make_inputs(job_for(tmp_path, input_data="data.npz"), declared, {"ids": (3, 2)})
    assert (arrays["ids"].tolist(), arrays["ids"].dtype) == ([[1, 2], [3, 4], [1, 2]], np.int64)
    assert arrays["mask"].all()


@pytest.mark.parametrize(
    ("array", "setting", "message"),
    [
        (np.zeros((3,), int), {"ids": "a.npy"}, "holds 3, but input 'ids' is measured at 1x2"),
        (np.zeros((1, 2)), {"ids": "a.npy"}, "is float64, but the input is int64"),
        (np.zeros((1, 2), int), {"idz": "a.npy"}, "no input 'idz'"),
        (np.zeros((1, 2), int), "a.npy", "one array for 2 inputs"),
        (np.array([print]), {"ids": "a.npy"}, "not an .npy or .npz file of numbers"),
    ],
)
def test_wrong_input_data_is_refused(tmp_path, array, setting, message):
    np.save(tmp_path / "a.npy", array)
    declared = {"ids": DeclaredInput((1, 2), "int64"), "mask": DeclaredInput((2,), "bool")}
    with pytest.raises(InputError, match=message):
        make_inputs(job_for(tmp_path, input_data=setting), declared, {})


@pytest.mark.parametrize("is_damaged", [False, True])
def test_an_archive_without_readable_arrays_is_named(tmp_path, is_damaged):
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x", "not an array")
    if is_damaged:
        path.write_bytes(path.read_bytes()[:31] + b"\xff" + path.read_bytes()[32:])
    with pytest.raises(InputError, match=r"a\.npz: not an \.npy or \.npz file"):
        make_inputs(job_for(tmp_path, input_data="a.npz"), {"x": DeclaredInput((1,), "float")}, {})
