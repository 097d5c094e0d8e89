"""Engines as other tools keep them, through `run` and `init`."""

import json

import pytest

from perfwatch.errors import InputError
from perfwatch.runners.build import unwrap
from perfwatch.runners.child import tasks
from perfwatch.settings.project import Settings
from perfwatch.settings.toml import read_toml
from tests.runners import models, wrapped
from tests.runners.models import Steps, job_for
from tests.runners.wrapped import CACHED, context_model, deepstream, triton_config, ultralytics
from tests.usecases.old_commits import without_children


@pytest.fixture
def plans(corpus):
    """The stand-in trtexec's plans, and their recorded latencies."""

    def plan(case):
        return json.dumps(
            {"recording": str(corpus / f"resnet18-a100-{case}"), "version": [10, None]}
        ).encode()

    return plan("fp16"), plan("fp32")


@pytest.fixture
def run(repo, trtexec, monkeypatch):
    without_children(monkeypatch)

    def commit_and_run(files, *arguments, tables=""):
        runner = f"[runner]\nwarmup_s = 0.001\nduration_s = 0.01\ntrtexec = {trtexec.command!r}\n"
        repo.commit(files={"perfwatch.toml": runner + tables, **files})
        return repo.perfwatch("run", *arguments, "--backend", "trtexec", "--format", "json")

    return commit_and_run


def measured(finished):
    return [(run["model"], run["shapes"], run["totals"]["layers"]) for run in finished.json["runs"]]


FP16_LAYERS, FP32_LAYERS = 36, 32


@pytest.mark.parametrize("as_setting", [False, True])
@pytest.mark.parametrize("kind", wrapped.KINDS)
def test_each_kind_is_measured_at_its_own_batch(run, plans, kind, as_setting):
    path, files = wrapped.each(plans[0], dims=(8, 3, 224, 224))[kind]
    finished = run(files, tables=f'[models.net]\nengine = "{path}"') if as_setting else run(files, path)
    batch = 8 if kind in ("ultralytics", "triton", "deepstream") else 32
    assert (finished.code, measured(finished)) == (0, [("net", f"{batch}x3x224x224", FP16_LAYERS)])


def prepared(folder, files, path, **settings):
    wrapped.write(folder, files)
    [job] = unwrap.split(job_for(folder, onnx=None, engine=path, **settings))
    return unwrap.unwrap(job, str, lambda: "8.0")


@pytest.mark.parametrize("kind", wrapped.KINDS)
def test_the_tensorrt_backend_loads_the_plan_alone(machines, tmp_path, kind):
    content = models.convolutions(dims=("n", 3, 4, 4), name="images")
    shapes = {"opt_shapes": {"images": "2x3x4x4"}, "max_shapes": {"images": "8x3x4x4"}}
    [built], _, _ = machines.measure(job_for(tmp_path, content, **shapes))
    path, files = wrapped.each(next(tmp_path.glob("cache/engines/*/engine")).read_bytes(), dims=(8, 3, 4, 4))[
        kind
    ]
    [again], _, _ = machines.measure(prepared(tmp_path / "wrapped", files, path))
    assert again.build.engine_hash == again.build.model_hash == built.build.engine_hash
    assert again.shapes == ("8x3x4x4" if kind in ("ultralytics", "triton", "deepstream") else "2x3x4x4")


def test_a_repository_is_a_model_a_folder_and_one_fault_costs_one_model(run, plans):
    files = {
        "repo/a/config.pbtxt": triton_config(),
        "repo/a/1/model.plan": plans[0],
        "repo/b/3/model.plan": plans[1],
        "repo/cut/config.pbtxt": triton_config()[:120],
        "repo/tokenizer/config.pbtxt": 'backend: "python"',
        "repo/pipeline/config.pbtxt": 'platform: "ensemble"',
    }
    finished = run(
        files, "repo", tables='[models.mine]\nengine = "repo/a"\nshapes = { "input.1" = "2x3x224x224" }'
    )
    assert measured(finished) == [("mine", "2x3x224x224", FP16_LAYERS), ("b", "32x3x224x224", FP32_LAYERS)]
    assert (finished.code, [failure["model"] for failure in finished.json["failures"]]) == (2, ["cut"])
    finished = run({}, tables='[models.served]\nengine = "repo"')
    assert [model for model, _, _ in measured(finished)] == ["served/a", "served/b"]


@pytest.mark.parametrize(
    ("more", "served"),
    [
        ("", "10/model.plan"),
        ("version_policy: { all: {} }", "10/model.plan"),
        ("version_policy { latest { num_versions: 2 } }", "10/model.plan"),
        ("version_policy: { specific: { versions: [1, 2] } }", "2/model.plan"),
        ('default_model_filename: "other.plan"', "10/other.plan"),
        ('cc_model_filenames [{key: "8.6" value: "a.plan"}, {key: "8.0" value: "b.plan"}]', "10/b.plan"),
        ('cc_model_filenames { key: "7.5" value: "a.plan" }', "10/model.plan"),
    ],
)
def test_the_plan_is_the_one_that_triton_would_serve(tmp_path, trtexec, more, served):
    files = {f"m/{version}/model.plan": b"plan" for version in ("1", "2", "10", "011", "99-old")}
    files["m/config.pbtxt"] = triton_config(more=more)
    job = prepared(tmp_path, files, "m/config.pbtxt", backend="trtexec", machine={"trtexec": trtexec.command})
    assert job.prebuilt_engine == tmp_path / "m" / served


@pytest.mark.parametrize(
    ("config", "shapes"),
    [
        (triton_config("x", batch=0, dims="2, 3"), {"x": "2x3"}),
        (
            triton_config("x", batch=4, dims="1").replace("dims: [ 1 ]", "dims: 1 reshape { shape: [] }"),
            {"x": "4"},
        ),
        (triton_config("x", batch=4, dims="-1"), {}),
    ],
)
def test_tritons_shapes(tmp_path, config, shapes):
    assert (
        prepared(tmp_path, {"m/config.pbtxt": config, "m/1/model.plan": b"plan"}, "m").model.shapes == shapes
    )


def test_tritons_optimisation_profile(machines, tmp_path, trtexec, plans):
    machines.measure(job_for(tmp_path, models.convolutions()))
    files = {
        "m/config.pbtxt": 'instance_group [{ count: 2, profile: ["1"] }]',
        "m/1/model.plan": next(tmp_path.glob("cache/engines/*/engine")).read_bytes(),
    }
    [seen], _, after = machines.measure(prepared(tmp_path, files, "m"), optimization_profiles=2)
    assert (seen.optimization_profile, after.contexts) == (1, [1])
    files["m/1/model.plan"] = plans[0]
    job = prepared(tmp_path, files, "m", backend="trtexec", machine={"trtexec": trtexec.command})
    assert next(tasks.measure(job, Steps())).measurement.optimization_profile == 1


def test_each_subgraph_keeps_its_name_when_the_hash_changes(run, plans):
    files = {
        f"c/{CACHED.format(12345678901234567890, at, sm)}": plans[sm == 86]
        for at in ("0_0", "1_1")
        for sm in (80, 86)
    }
    assert measured(run(files, "c")) == [
        (f"c/main_graph_{at}", "32x3x224x224", FP16_LAYERS) for at in ("0_0", "1_1")
    ]
    finished = run({"m.onnx": context_model(*plans)}, "m.onnx")
    assert [(model, layers) for model, _, layers in measured(finished)] == [
        ("m/0", FP16_LAYERS),
        ("m/1", FP32_LAYERS),
    ]


@pytest.mark.parametrize(
    ("mode", "flags"), [(0, set()), (1, {"--int8"}), (2, {"--fp16"}), (3, {"--fp16", "--int8"})]
)
def test_deepstreams_model_is_built_at_its_batch_and_precision(run, trtexec, mode, flags):
    config = deepstream(
        onnx_file="../m.onnx",
        model_engine_file="../m.onnx_b4_gpu0_fp16.engine",
        int8_calib_file="cal.bin",
        batch_size=4,
        infer_dims="3;96;160",
        network_mode=mode,
    )
    content = models.convolutions(dims=("n", 3, "h", "w"))
    finished = run({"app/pgie.txt": config, "app/cal.bin": "scales", "m.onnx": content}, "app/pgie.txt")
    [build] = trtexec.calls("--onnx")
    assert (finished.code, "--optShapes=x:4x3x96x160" in build["words"]) == (0, True)
    assert {"--int8", "--fp16"}.intersection(build["words"]) == flags
    assert ("--calib=app/cal.bin" in build["words"]) == ("--int8" in flags)


@pytest.mark.parametrize(
    ("keys", "precisions"),
    [
        ({"network_mode": 1}, ["fp16"]),
        ({"network_mode": 3, "int8_calib_file": "missing.bin"}, ["fp16"]),
        ({"network_mode": 0, "enable_dla": 1}, ["fp16"]),
        ({"network_mode": 2, "strongly_typed": 1}, []),
    ],
)
def test_deepstreams_fallbacks_and_its_smallest_batch(tmp_path, keys, precisions):
    """As `configCommonOptions` and `createDynamicParams` in NVIDIA's nvdsinfer_model_builder.cpp."""
    config = deepstream(onnx_file="m.onnx", batch_size=4, **keys)
    files = {"c.txt": config, "m.onnx": models.convolutions(dims=("n", 3, 8, 8))}
    model = prepared(tmp_path, files, "c.txt").model
    assert (model.reduced_precisions, model.strongly_typed) == (precisions, "strongly_typed" in keys)
    assert model.min_shapes == {"x": "4x3x8x8" if "enable_dla" in keys else "1x3x8x8"}


def test_deepstreams_pinned_layers_keep_their_precision(run, trtexec, shared):
    files = {
        name: (shared / f"reported/deepstream_layer_precision/{name}").read_bytes()
        for name in ("infer.txt", "net.onnx")
    }
    assert run(files, "infer.txt").code == 0
    [build] = trtexec.calls("--onnx")
    wanted = {"--fp16", "--precisionConstraints=prefer", "--layerPrecisions=ReduceSum_1:fp32,Div_2:fp32"}
    assert wanted <= set(build["words"])


@pytest.mark.parametrize(
    ("key", "value", "enough"),
    [
        ("layer-device-precision", "a:b:fp32:gpu", {"backend": "trtexec"}),
        ("int8-calib-file", "m.onnx", {"backend": "trtexec"}),
        ("output-io-formats", "y:fp16:chw", {"output_formats": ["fp16:chw"]}),
        ("engine-create-func-name", "NvDsInferYoloCudaEngineGet", None),
        ("force-implicit-batch-dim", "1", None),
    ],
)
def test_a_key_that_changes_the_engine_is_followed_or_refused_by_name(tmp_path, key, value, enough):
    config = deepstream(onnx_file="m.onnx", model_engine_file="m.engine", network_mode=1, **{key: value})
    files = {"c.txt": config, "m.onnx": models.convolutions()}
    with pytest.raises(InputError, match=f"c.txt: `{key}` changes the engine"):
        prepared(tmp_path, files, "c.txt")
    if enough:
        assert prepared(tmp_path, files, "c.txt", **enough).model.engine is None
    assert prepared(tmp_path, files | {"m.engine": "built"}, "c.txt").model.engine.endswith("m.engine")


def test_triton_serves_a_version_named_0(tmp_path, plans):
    """Its `GetModelVersions` passes over only longer names that start with a zero."""
    files = {"m/0/model.plan": plans[0], "m/01/model.plan": plans[1]}
    assert prepared(tmp_path, files, "m").model.engine == str(tmp_path / "m/0/model.plan")


def test_deepstreams_yaml_and_the_settings_that_outrank_it(tmp_path):
    config = "property:\r\n  onnx-file: 'm.onnx'  # here\r\n  network-mode: 2\r\n"
    config += "  batch-size: 4\r\nother:\r\n  batch-size: 9"
    files = {"c.yml": config, "m.onnx": models.convolutions(dims=("n", 3, 8, 8))}
    model = prepared(tmp_path, files, "c.yml").model
    assert (model.engine, model.reduced_precisions, model.shapes) == (None, ["fp16"], {"x": "4x3x8x8"})
    model = prepared(tmp_path, files, "c.yml", precision="bf16", shapes={"x": "1x3x8x8"}).model
    assert (model.reduced_precisions, model.shapes) == (["bf16"], {"x": "1x3x8x8"})


def test_a_baseline_is_unwrapped_again_from_its_commit(run, plans, repo, monkeypatch, tmp_path):
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "first"))
    table = '[models.served]\nengine = "repo"'
    run({"repo/a/1/model.plan": plans[1], "repo/b/1/model.plan": plans[0]}, tables=table)
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "second"))
    assert "served/b: rebuilding" in run({"repo/b/2/model.plan": plans[1]}, tables=table).err
    results = repo.perfwatch("compare", "--format", "json").json["results"]
    assert {result["model"]: result["verdict"] for result in results} == {
        "served/a": "pass",
        "served/b": "fail",
    }
    assert "timed alternately" in json.dumps(results)


STALE = [CACHED.format(number, "0_0", 80) for number in (1234567890123, 9876543210987)]
PLAN = {"m/1/model.plan": b"plan"}


@pytest.mark.parametrize(
    ("path", "files", "said"),
    [
        ("m.engine", ultralytics(b"plan")[:30], "is cut off"),
        ("m.engine", ultralytics(b""), "is cut off"),
        ("m.engine", b"\xff\xff\xff\x7f" + ultralytics(b"plan")[4:], "header is too large"),
        ("m.engine", ultralytics(b"plan").replace(b'"date"', b"'date'"), "header is damaged"),
        ("m.engine", ultralytics(b"plan", batch=-1), "header is damaged"),
        ("m.stripped.engine", b"plan", "has no weights"),
        ("m.engine.encrypted", b"plan", "is encrypted"),
        ("m", {f"m/{name}": b"plan" for name in STALE}, "either could be in use"),
        ("m", {"m/notes.md": "x"}, "holds no TensorRT engine"),
        ("m", {"m/config.pbtxt": triton_config()[:120], **PLAN}, "is cut off"),
        ("m", {"m/config.pbtxt": 'name: "ne', **PLAN}, "is cut off"),
        ("m", {"m/config.pbtxt": "a {" * 5000, **PLAN}, "nested too deeply"),
        ("m", {"m/config.pbtxt": "#" * 2**21, **PLAN}, "too large"),
        ("m", {"m/config.pbtxt": "max_batch_size: many", **PLAN}, "max_batch_size"),
        ("m", {"m/config.pbtxt": 'default_model_filename: "../../x.plan"', **PLAN}, "not inside its folder"),
        ("m", {"m/config.pbtxt": "version_policy { specific { versions: 7 } }", **PLAN}, "version 7"),
        ("m", {"m/config.pbtxt": triton_config(dims="3, -1, -1"), **PLAN}, "--shapes input.1:8x3xNxN"),
        ("m", {"m/config.pbtxt": 'backend: "onnxruntime"'}, "serves it with onnxruntime"),
        ("m", {"m/config.pbtxt": triton_config(), "m/2/notes": "x", **PLAN}, "2/model.plan: no such file"),
        ("m.onnx", context_model("../x.engine"), "not inside its folder"),
        ("m.onnx", context_model("/x.engine"), "not inside its folder"),
        ("m.onnx", context_model("..\\x.engine"), "not inside its folder"),
        ("m.onnx", context_model("x.engine"), "x.engine: no such file"),
        ("m.onnx", context_model(b"plan" * 9999)[:20000], "is cut off"),
        ("m.onnx", context_model(b"plan", source="QNNExecutionProvider"), "not TensorRT's"),
        ("m.txt", deepstream()[:24], "is cut off, or no nvinfer config"),
        ("m.txt", deepstream(onnx_file="gone.onnx"), "there is no gone.onnx"),
        ("m.txt", deepstream(onnx_file="m.onnx", network_mode=7), "network-mode"),
        ("m.txt", "#" * 2**21, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_wrapper_that_cannot_be_trusted_is_refused(run, path, files, said):
    finished = run(files if isinstance(files, dict) else {path: files}, path)
    assert (finished.code, finished.json["runs"]) == (2, [])
    assert said in finished.err


def test_a_link_out_of_a_context_models_folder_is_refused(run, repo, plans):
    (repo.path / "m").mkdir()
    (repo.path / "m" / "x.engine").symlink_to(repo.path / "outside.engine")
    finished = run({"m/m.onnx": context_model("x.engine"), "outside.engine": plans[0]}, "m/m.onnx")
    assert (finished.code, "outside its folder" in finished.err) == (2, True)


def test_init_finds_each_once(repo):
    for kind, (_, files) in wrapped.each(b"plan").items():
        wrapped.write(repo.path / kind.replace(" ", "_"), files)
    onnx = models.convolutions()
    others = {
        "ultralytics/net.onnx": onnx,
        "own.onnx": onnx,
        "own.onnx.engine": b"plan",
        "bare.plan": b"plan",
    }
    wrapped.write(
        repo.path, others | {"requirements.txt": "onnx", "triton/py/config.pbtxt": 'backend: "python"'}
    )
    assert repo.perfwatch("init").code == 0
    found = read_toml(repo.path / "perfwatch.toml", Settings).models
    assert {name: (model.engine, model.onnx) for name, model in found.items()} == {
        "bare": ("bare.plan", None),
        "own": (None, "own.onnx"),
        "cache/net": ("cache/net", None),
        "context/net": ("context/net.onnx", None),
        "deepstream/app/net": ("deepstream/app/net.txt", None),
        "embedded_context/net": ("embedded_context/net.onnx", None),
        "triton/net": ("triton/net", None),
        "ultralytics/net": ("ultralytics/net.engine", "ultralytics/net.onnx"),
    }
