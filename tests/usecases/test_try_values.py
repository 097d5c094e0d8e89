"""`--vary` and `--budget`, as people type them."""

import pytest

from perfwatch.gate.experiment.findings import spelled
from perfwatch.usecases.experiment.values import parse_budget, parse_variations
from tests.support import perfwatch


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("precision=fp16,bf16", ["fp16", "bf16"]),
        (" Precision = FP16 , Bf16, fp16,", ["fp16", "bf16"]),
        ("precision=fp16+INT8,fp16", [["fp16", "int8"], "fp16"]),
        ('precision=["fp16", "int8"],[fp16,bf16]', [["fp16", "int8"], ["fp16", "bf16"]]),
        ("precision='fp16'", ["fp16"]),
        ("optimization-level=0,5", [0, 5]),
        ("sparsity=True,OFF", [True, False]),
        ("graph_optimization_level=None", ["none"]),
        ("input_formats=FP16:HWC8,fp16:chw", [["fp16:hwc8"], ["fp16:chw"]]),
        ("input_formats=[fp16:chw+hwc8, int64:chw]", [["fp16:chw+hwc8", "int64:chw"]]),
        ("shapes=ids:1x8,mask:1X8", [{"ids": "1x8", "mask": "1x8"}]),
        ("shapes=a:1x8,b:1x8,a:2x8,b:2x8", [{"a": "1x8", "b": "1x8"}, {"a": "2x8", "b": "2x8"}]),
        ("max_shapes=batch=1, batch=8", [{"batch": 1}, {"batch": 8}]),
        ('shapes={ ids = "1x8", n = 2 }', [{"ids": "1x8", "n": 2}]),
        ("trtexec_args=--a=x:1,y:2 --b,--c", [["--a=x:1,y:2", "--b"], ["--c"]]),
        ("trtexec=docker run image trtexec", ["docker run image trtexec"]),
    ],
)
def test_values(tmp_path, typed, values):
    key = typed.partition("=")[0].strip().lower().replace("-", "_")
    variations = parse_variations([typed], tmp_path)
    assert variations == [{key: value} for value in values]
    if key != "trtexec_args":  # what is printed can be typed again
        assert parse_variations(list(map(spelled, variations)), tmp_path) == variations


def test_a_path_starts_at_the_current_folder_and_else_at_the_settings(tmp_path, monkeypatch):
    (here := tmp_path / "exports").mkdir()
    for file in (here / "q.onnx", here / "a, b.onnx", tmp_path / "q.onnx", tmp_path / "top.onnx"):
        file.touch()
    monkeypatch.chdir(here)
    typed = [f"onnx=./q.onnx,../q.onnx,top.onnx,{here}/q.onnx", "onnx=a, b.onnx", "trtexec=../top.onnx"]
    assert [value for variation in parse_variations(typed, tmp_path) for value in variation.values()] == [
        *("exports/q.onnx", "q.onnx", "top.onnx", f"{here}/q.onnx", "exports/a, b.onnx", "./top.onnx")
    ]


def test_budgets():
    assert list(map(parse_budget, ("90", "90s", "1.5 MIN", "20m", ".5h"))) == [90, 90, 90, 1200, 1800]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--vary", "optimisation_level=5"], "Did you mean `optimization_level`?"),
        (["--vary", "precision=half"], "Use one of: bf16, fp16"),
        (["--vary", "precision=fp16;bf16"], "cannot be 'fp16;bf16'"),
        (["--vary", "precision"], "there is no value"),
        (["--vary", "precision=fp16,", "bf16"], "without spaces"),
        (["--vary", "optimization_level=6"], "from 0 to 5"),
        (["--vary", "threads=0"], "from 1 to 1024"),
        (["--vary", "threads=2.5"], "whole number"),
        (["--vary", "sparsity=force"], "true or false"),
        (["--vary", "backend=tensorrt+trtexec"], "cannot be"),
        (["--vary", "input_formats=fp16:nhwc"], "nhwc"),
        (["--vary", "shapes=1x3x224x224"], "names no input"),
        (["--vary", "prepare=make"], "not part of how an engine"),
        (["--vary", "threads=" + ",".join(map(str, range(1, 200)))], "over 100 values"),
        (["--budget", "soon"], "90s, 20m or 2h"),
        (["--budget", "0"], "no length of time"),
        (["--builds", "0"], "from 1 to 100"),
        (["--save-timing-cache", "kept"], "Add --builds"),
        (["--builds", "2", "--save-timing-cache", "kept"], "no timing cache"),
        (["-o", "try.pdf"], ".png or .svg"),
    ],
)
def test_a_mistake_is_named_before_anything_is_built(tmp_path, arguments, said):
    (tmp_path / "perfwatch.toml").write_text('[models.net]\nonnx = "model.onnx"\nbackend = "onnxruntime"')
    done = perfwatch("try", *arguments, cwd=tmp_path)
    assert (done.code, said in done.err, "measuring" in done.err.partition("Error")[0]) == (2, True, False)
