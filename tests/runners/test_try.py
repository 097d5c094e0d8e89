"""`try` against the stand-ins for trtexec and TensorRT."""

import json
import shlex
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Build, Measurement
from perfwatch.gate.experiment import io_formats
from perfwatch.gate.experiment.accuracy import has_placeholder_scales
from perfwatch.gate.experiment.remedies import remedies_for
from perfwatch.readers.export import read_export
from perfwatch.readers.onnx.model import read_model_graph
from perfwatch.runners.build.recipe import read_recipe
from tests.runners import models
from tests.runners.fixtures import Trtexec
from tests.runners.standins import nvml, world
from tests.usecases.old_commits import without_children
from tests.usecases.test_try import column

# Takes AutoCast's arguments, as modelopt/onnx/autocast/__main__.py declares them.
AUTOCAST = """#!/bin/sh
[ "$1 $2 $3 $5 $7 $9" = "-m modelopt.onnx.autocast --onnx_path --output_path --low_precision_type \
--keep_io_types" ] && cp "$4" "$6"
"""


@pytest.fixture
def tried(repo, trtexec, tmp_path, monkeypatch):
    nvml.install(monkeypatch.setattr)
    world.enter(world.World())
    without_children(monkeypatch)
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "cache"))

    def settle(model="", runner=""):
        written = (
            f"[runner]\nduration_s = 0.01\ntrtexec = {json.dumps(trtexec.command)}\n{runner}\n"
            f'[models.net]\nonnx = "model.onnx"\nbackend = "trtexec"\n{model}\n'
        )
        repo.commit(files={"perfwatch.toml": written, "model.onnx": models.like_resnet(batch=1)})

    def run(*arguments, **settings):
        settle(**settings)
        done = repo.perfwatch("try", *arguments, "--format", "json")
        assert done.code == 0, done.err
        return done.json["results"][0]

    run.settle = settle
    return run


def built(trtexec):
    return [call["words"] for call in trtexec.calls("--saveEngine")]


@pytest.mark.parametrize(
    ("major", "precisions", "tiling"),
    [(8, ["fp16"], []), (10, ["fp16", "bf16"], [2]), (11, ["fp16", "bf16"], [2])],
)
def test_each_version_is_offered_only_what_it_has(tried, trtexec, major, precisions, tiling):
    """The stand-in fails on any flag that its version lacks."""
    trtexec.set(major, "fp32")
    result = tried()
    keys = ("precision", "optimization_level", "tiling_optimization_level", "max_aux_streams")
    values = {key: [tried[key] for tried in column(result, "settings") if key in tried] for key in keys}
    assert list(values.values()) == [precisions, [5], tiling, [4]]
    failed = [variant for variant in result["variants"] if variant["status"] == "failed"]
    assert [variant["settings"]["precision"] for variant in failed] == precisions * (major == 11)
    assert all("install nvidia-modelopt[onnx]" in variant["reason"] for variant in failed)
    assert (result["best"], len(built(trtexec))) == (None, len(result["variants"]) - len(failed))


def test_a_setting_that_the_version_lacks_and_a_crash_end_alone(tried, trtexec):
    trtexec.set(8, effects={"maxAuxStreams=2": {"crashes": True}, "sparsity=enable": {"slowdown": 0.8}})
    vary = ("tiling_optimization_level=1", "precision=bf16", "max_aux_streams=2", "sparsity=true")
    result = tried(*(f"--vary={variation}" for variation in vary))
    reasons = column(result, "reason")[1:4]
    assert all(map(str.__contains__, reasons, ("upgrade to 10.8", "bf16", "SIGABRT")))
    assert (result["best"], len(built(trtexec))) == ({"sparsity": True}, 3)


def test_the_best_as_settings_as_flags_and_for_the_caller(tried, trtexec, repo, corpus):
    fp16 = {"recording": str(corpus / "resnet18-a100-fp16"), "outputs": "0.5, -1.25, 3, 4.05"}
    effects = {"fp16": fp16, "outputIOFormats=fp32:hwc": {"slowdown": 0.85}, "int8": {"slowdown": 0.1}}
    trtexec.set(10, "fp32", effects=effects)
    result = tried("--vary=precision=FP16,int8", "--vary=output_formats=fp32:hwc")
    _, half, placeholders, *_ = result["variants"]
    assert (half["ratio"], half["accuracy"]) == (pytest.approx(0.8622 / 1.9907, abs=1e-3), "pass")
    assert half["root_cause"] == "the engine runs in FP16 instead of FP32"
    assert (placeholders["accuracy"], "placeholders" in placeholders["reason"]) == (None, True)
    assert result["adoption"] == {
        "toml": '[models.net]\nprecision = "fp16"\noutput_formats = ["fp32:hwc"]',
        "commands": ["trtexec --onnx=model.onnx --fp16 --outputIOFormats=fp32:hwc"],
        "caller": ["Read y as FP32, in the layout hwc (channels last)."],
    }
    assert set(shlex.split(result["adoption"]["commands"][0])[2:]) < set(built(trtexec)[-1])
    tried.settle(result["adoption"]["toml"].partition("\n")[2])
    assert (repo.perfwatch("run").code, len(built(trtexec))) == (0, 5)


@pytest.mark.parametrize(("case", "is_advised"), [("fp16", True), ("fp32", False)])
def test_a_layout_that_hides_the_outputs_may_not_narrow_the_type(tried, trtexec, case, is_advised):
    trtexec.set(10, case, effects={"inputIOFormats=fp16:hwc8": {"slowdown": 0.5}})
    result = tried("--vary=input_formats=fp16:hwc8")
    assert (result["variants"][1]["accuracy"], bool(result["best"])) == (None, is_advised)
    if is_advised:
        assert "input.1 as FP16, in the layout hwc8 (channels last, padded" in result["adoption"]["caller"][0]


def test_an_upgrade_is_timed_by_its_own_trtexec_after_autocast(tried, trtexec, tmp_path, corpus):
    newer, python = Trtexec(tmp_path / "newer", corpus), tmp_path / "python"
    newer.set(11, slowdown=0.8)
    python.write_text(AUTOCAST)
    python.chmod(0o755)
    command = shlex.join(newer.command)
    result = tried(
        f"--vary=trtexec={command}", model='precision = "fp16"', runner=f"autocast_python = '{python}'"
    )
    assert (column(result, "ratio"), result["best"]) == (pytest.approx([1, 0.8]), {"trtexec": command})
    assert result["adoption"]["toml"] == f"[runner]\ntrtexec = {json.dumps(command)}"
    convert, build = result["adoption"]["commands"]
    assert ("--output_path model.fp16.onnx" in convert, build) == (True, "trtexec --onnx=model.fp16.onnx")
    assert "TensorRT 11.1.0" in result["adoption"]["caller"][0]
    assert ("--fp16" in built(trtexec)[0], "--fp16" in built(newer)[0]) == (True, False)


def other_tactic(corpus, folder):
    """The FP16 recording, with another kernel for one convolution."""
    folder.mkdir()
    for file in (corpus / "resnet18-a100-fp16").glob("*.json"):
        content = json.loads(file.read_text(), strict=False)
        if file.name.endswith(".graph.json"):
            [layer] = [layer for layer in content["Layers"] if layer["Name"] == "Conv_3 + Relu_4"]
            layer |= {"TacticName": layer["TacticName"] + "_other", "TacticValue": "0x1"}
        elif file.name.endswith(".profile.json"):
            [row] = [row for row in content if row.get("name") == "Conv_3 + Relu_4"]
            row |= {key: row[key] + 0.2 for key in ("timeMs", "averageMs", "medianMs") if key in row}
        (folder / file.name).write_text(json.dumps(content))
    return {"recording": str(folder), "slowdown": 1.25}


def test_builds_differ_and_the_quickest_is_pinned(tried, trtexec, repo, corpus, tmp_path, monkeypatch):
    slow, wrong = other_tactic(corpus, tmp_path / "slow"), {"slowdown": 0.5, "outputs": "1, 1, 2, 2"}
    trtexec.set(10, draws=[slow, slow, {}, wrong])
    result = tried("--builds", "3", "--save-timing-cache", "ci/net.timings")
    found = result["builds"]
    assert [call["cache"] for call in trtexec.calls("--saveEngine")] == [False] * 4
    assert column(found, "ratio") == pytest.approx([1, 0.8, 0.4], rel=1e-5)
    assert (found["quickest"], found["spread"], found["is_clear"]) == (2, pytest.approx(1.5, rel=1e-5), True)
    [layer] = found["other_tactics"]
    assert (layer["layer"], layer["builds"], layer["delta_ms"]) == (
        "Conv_3 + Relu_4",
        [1],
        pytest.approx(0.2),
    )
    assert result["best"] == {"timing_cache": "ci/net.timings"}
    assert result["adoption"]["commands"] == ["trtexec --onnx=model.onnx --timingCacheFile=ci/net.timings"]
    assert len(list((tmp_path / "cache/engines").iterdir())) == 2

    saved = (repo.path / "ci/net.timings").read_bytes()
    tried.settle('timing_cache = "ci/net.timings"')
    for cache, count in (("cache", 4), ("another runner's", 5)):
        monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / cache))
        [run] = repo.perfwatch("run", "--format", "json").json["runs"]
        assert (run["totals"]["latency_ms"], len(built(trtexec))) == (pytest.approx(0.8622, abs=1e-3), count)
    assert (repo.path / "ci/net.timings").read_bytes() == saved


def test_a_failure_of_tactics_alone_points_to_builds(tried, trtexec, repo, corpus, tmp_path):
    for effects in ({}, {"builderOptimizationLevel=4": other_tactic(corpus, tmp_path / "slow")}):
        trtexec.set(10, effects=effects)
        tried.settle("optimization_level = 4" * bool(effects))
        assert repo.perfwatch("run").code == 0
    said = repo.perfwatch("compare").out
    assert "Next    perfwatch try --model net --builds 5\n        Only tactics changed" in said
    table = repo.perfwatch("try", "--builds", "2").out
    assert "within the uncertainty. No layer ran with other" in " ".join(table.split())


@pytest.mark.parametrize("major", [8, 10])
def test_a_pinned_cache_that_trtexec_refuses_is_an_error(tried, trtexec, repo, major):
    trtexec.set(major)
    (repo.path / "pinned").write_text("of another GPU")
    tried.settle('timing_cache = "pinned"')
    done = repo.perfwatch("run")
    assert (done.code, "refuses the timing cache pinned" in done.err) == (3, True)


def test_the_tensorrt_backend_in_real_children(machines, repo, corpus):
    settings = '[runner]\nduration_s = 0.01\nwarmup_s = 0.001\n[models.net]\nonnx = "model.onnx"\n'
    repo.commit(
        files={
            "perfwatch.toml": settings,
            "model.onnx": models.convolutions(),
            "bad.onnx": models.convolutions(2),
        }
    )
    vary = "--vary=onnx=bad.onnx", "--vary=tiling_optimization_level=3", f"--vary=trtexec={sys.executable}"
    done = repo.perfwatch("try", *vary, "--format=json", env=machines.environment(10, crashes_on="bad.onnx"))
    [result] = done.json["results"]
    assert column(result, "status") == ["measured", "failed", "measured", "failed"]
    assert (done.code, result["best"], result["variants"][2]["ratio"]) == (0, None, pytest.approx(1))
    assert "crashed" in result["variants"][1]["reason"]
    assert "--backend trtexec" in result["variants"][3]["reason"]


@pytest.mark.parametrize(
    ("case", "formats"),
    [
        ("centerpoint-trt82-log", {"input_formats": ["fp16:hwc8"], "output_formats": ["fp16:hwc8"]}),
        ("mnist-trt10-dynamic", {"output_formats": ["fp16:chw", "int64:chw"]}),
        ("resnet18-a100-qat", {}),  # its input would need INT8 scales
    ],
)
def test_formats_for_the_reformats_at_a_real_engines_edges(corpus, case, formats):
    remedies = remedies_for(read_export([corpus / case]))
    assert {remedy.key: remedy.value for remedy in remedies if remedy.key.endswith("_formats")} == formats


@pytest.mark.parametrize(("release", "layout"), [((10, 3), "chw4"), ((10, 12), "chw")])
def test_chw4_is_advised_for_fp16_only_while_tensorrt_has_it(release, layout):
    """By 10.12, TensorRT's header gives kCHW4 for INT8 alone."""
    own, inner = (SimpleNamespace(dtype="FP16", dims=(1, 3, 8, 8), layout=name) for name in (None, "NC/4HW4"))
    assert io_formats._nearest(own, inner, True, release) == ("FP16", layout)


@pytest.mark.parametrize(
    ("op", "options", "expected"),
    [
        ("Relu", {"precision": "fp16+int8"}, True),
        ("Relu", {"trtexec_args": "--best"}, True),
        ("Relu", {"trtexec_args": "--int8 --calib=scales", "calibration": "a hash"}, False),
        ("QuantizeLinear", {"precision": "int8"}, False),
        ("Relu", {"precision": "fp16"}, False),
    ],
)
def test_placeholder_scales(tmp_path, op, options, expected):
    nodes = [models.node(op, ["x", "scale"][: 1 + (op != "Relu")], ["y"], "only")]
    scale = {"scale": np.array(0.1, np.float32)}
    (tmp_path / "model.onnx").write_bytes(models.serialized(nodes, {"x": [1, 4]}, scale))
    measured = Measurement(
        model_graph=read_model_graph(tmp_path / "model.onnx"), build=Build(options=options)
    )
    assert has_placeholder_scales(derive(measured)) == expected


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt", "trtexec"])
def test_settings_at_their_defaults_change_no_cache_key(tmp_path, backend, monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    assert read_recipe(models.job_for(tmp_path, models.convolutions(), backend=backend)).options == {}
