import gzip
import json
import shutil
from itertools import combinations

import pytest

from perfwatch.errors import InputError
from perfwatch.readers.export import read_export
from tests.engine.synthetic import layer, layer_info, log_text, profile_text, step, tensor_11

LAYERS = [step("a", "Reformat", "x", "h"), step("b", "Scale", "h", "y")]
ROWS = [("a", 1.0), ("b", 3.0)]


@pytest.fixture
def read(tmp_path):
    def read(shapes=None, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text, encoding="utf-8")
        return read_export([tmp_path], shapes=shapes)

    return read


@pytest.fixture
def fp16(corpus):
    return {
        path.name.removeprefix("resnet.onnx.engine."): path
        for path in (corpus / "resnet18-a100-fp16").iterdir()
    }


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: (text + "\n").replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["byte-order mark", "PowerShell", "gzip"],
)
def test_names_order_and_encoding_change_nothing(fp16, tmp_path, rewrite):
    for number, path in enumerate(sorted(fp16.values(), reverse=True)):
        (tmp_path / str(number)).write_bytes(rewrite(path.read_text()))
    clean = read_export(sorted(fp16.values())).measurement
    assert read_export([tmp_path]).measurement == clean
    assert read_export(sorted(tmp_path.iterdir(), reverse=True)).measurement == clean


def test_any_subset_gives_what_it_can_and_names_the_flag_for_the_rest(fp16):
    gives = {
        "graph.json": ("macs", "--exportLayerInfo"),
        "profile.json": ("layer_sum_ms", "--exportProfile"),
        "timing.json": ("latency_ms", "--exportTimes"),
    }
    whole = read_export([fp16[name] for name in gives]).totals
    for subset in (*combinations(gives, 1), *combinations(gives, 2)):
        engine = read_export([fp16[name] for name in subset])
        for name, (total, flag) in gives.items():
            assert getattr(engine.totals, total) == (getattr(whole, total) if name in subset else None)
            assert (flag in " ".join(engine.hints)) == (name not in subset)


def test_metadata_alone_agrees_with_the_exports(fp16):
    metadata = read_export([fp16["profile.metadata.json"]]).measurement
    exports = read_export([fp16["graph.json"], fp16["timing.json"]]).measurement
    assert metadata.inputs == exports.inputs
    assert metadata.timing.median_ms == pytest.approx(exports.timing.median_ms, rel=1e-5)
    assert read_export([fp16["metadata.json"]]).measurement.device.name == metadata.device.name


def test_a_folders_other_files_are_passed_over(read, tmp_path):
    (tmp_path / "model.engine").write_bytes(b"ptrt\0\0\0\0")
    (tmp_path / "older").mkdir()
    others = {"config_json": '{"lr": 1}', "README_md": "&&&& FAILED", "stderr_txt": ""}
    assert read(g=layer_info(LAYERS), copy=layer_info(LAYERS), **others).totals.layers == 2


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"p_json": ""}, "p.json: it is empty"),
        ({"times": ""}, "times: it is empty"),
        ({"t_json": "[\n]\n"}, "t.json: it is empty"),
        ({"p_json": '[\n  { "cou'}, "p.json: it is cut off"),
        ({"p": profile_text(ROWS)[:-2]}, "p: it is cut off"),
        ({"p": profile_text(ROWS)[:-30]}, "p: it is cut off"),
        ({"p": profile_text([])}, "p: the profile has no rows"),
        ({"p": profile_text(ROWS) * 2}, "p: more follows"),
        ({"p": profile_text(ROWS).replace('"averageMs" : 3', '"averageMs" : nan')}, "p: row 2"),
        ({"p": profile_text(ROWS).replace('"averageMs" : 3', '"averageMs" : -3')}, "p: row 2"),
        ({"p": profile_text([("a", 1.0), ("c", 1.0)])}, "g and .*p: .*different builds"),
        ({"p": profile_text(ROWS), "q": profile_text([("a", 1.0), ("b", 4.0)])}, "p and .*q: two engines"),
        ({"t": '[{"computeMs": 1}, {"computeMs": nan}]'}, "t: .*not a number"),
        ({"t": '[{"computeMs": 0}]'}, "t: .*must be positive"),
        ({"h": layer_info(LAYERS[:1])}, "g and .*h: two engines"),
        ({"g": layer_info(LAYERS)[:200]}, "g: it is cut off"),
        ({"g": layer_info([])}, "g: its list of layers is empty"),
        ({"g": layer_info([{"LayerType": "Scale"}])}, "g: layer 1 .*lacks a name"),
        ({"g": '{"Layers": [{"Name": "a", "K": ' + "[" * 200 + "]" * 200 + "}]}"}, "g: .*nested too deeply"),
        (
            {"g": '{"Layers": [{"Name": "a", "K": ' + "[[]," * 200 + "1" + "]" * 200 + "}]}"},
            "g: .*nested too deeply",
        ),
        ({"g": '{"Layers": ' + "[" * 100_000}, "g: .*nested too deeply"),
        ({"g": '{"Layers": [' + '"",' * 1_000_000 + '""]}'}, "g: .*over the limit of 1,000,000"),
        ({"g": '{"Layers": [' + "{}," * 6_000_000 + "{}]}"}, "g: .*too large"),
        ({"p_json": "version https://git-lfs.github.com/spec/v1\n"}, "p.json: .*git lfs pull"),
        ({"l": log_text("Input binding for x with dimensions 2x8x4x4 is created.")}, "different runs"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(read, files, cause):
    with pytest.raises(InputError, match=cause):
        read(**({"g": layer_info(LAYERS)} | files))


@pytest.mark.parametrize("with_layers", [True, False])
def test_a_profile_with_rows_taken_out_is_refused(fp16, tmp_path, with_layers):
    (tmp_path / "p.json").write_text(json.dumps(json.loads(fp16["profile.json"].read_text())[:-6]))
    if with_layers:
        shutil.copy(fp16["graph.json"], tmp_path)
    with pytest.raises(InputError, match="has lost rows"):
        read_export([tmp_path])


@pytest.mark.parametrize(
    "name", ['say "hi"', "dir\\new", "dir\\q", "a\x1eb", "tab\there", 'x", "timeMs" : 1', "nan", "[[["]
)
def test_names_that_trtexec_does_not_escape(read, name):
    rows = [(name, 1.0), ("b", 3.0)]
    assert [layer.name for layer in read(p=profile_text(rows)).layers] == [name, "b"]
    engine = read(g=layer_info([step(name, "Scale", "x", "h"), LAYERS[1]]))
    assert [(layer.name, layer.latency_ms) for layer in engine.layers] == rows


@pytest.mark.parametrize("name", ['say "hi"', "dir\\q", "a\x1eb"])
def test_invalid_layer_info_is_stored_as_valid_json(read, name):
    text = layer_info([step("NAME", "Scale", "x", "y", nodes=["m[0]", "n"], Alpha="ALPHA")])
    engine = read(g=text.replace("NAME", name).replace("\\u001f", "\x1f").replace('"ALPHA"', "-nan"))
    assert json.loads(engine.measurement.layer_info)["Layers"][0]["Name"] == name
    assert engine.layers[0].onnx_nodes == ("m[0]", "n")


def test_half_a_surrogate_pair_is_replaced(read):
    assert read(p='[{"name": "a\\ud800", "averageMs": 1}]').layers[0].name == "a?"


def test_an_engine_file_is_told_from_its_exports(tmp_path):
    (tmp_path / "m.plan").write_bytes(b"ptrt\0\0\0\0")
    with pytest.raises(InputError, match=r"m.plan: .*--loadEngine"):
        read_export([tmp_path / "m.plan"])


def test_brackets_in_names_are_no_nesting(read):
    assert read(g=layer_info(["[" * 500])).totals.layers == 1


def test_a_nan_percentage_is_harmless(read):
    text = profile_text(ROWS).replace('"percentage" : 25', '"percentage" : -nan(ind)')
    assert read(g=layer_info(LAYERS), p=text).totals.layer_sum_ms == 4


def test_tensorrt_7_profile_and_times(read):
    profile = '[{"count": 2}, {"name": "a to nvm", "timeMs": 3, "averageMs": 1.5, "percentage": 100}]'
    engine = read(
        p=profile, t='[{"startInMs": 0, "inMs": 9, "computeMs": 1.25, "outMs": 9, "endToEndMs": 20}]'
    )
    assert (engine.totals.reformat_ms, engine.totals.latency_ms) == (1.5, 1.25)
    assert engine.measurement.profile.median_ms is None


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(layer_info(LAYERS)),
        json.dumps(LAYERS),
        "\n".join(json.dumps(layer, indent=2) for layer in LAYERS),
        json.dumps({"Layers": LAYERS}),
    ],
    ids=["dumped twice", "bare list", "layer by layer", "no bindings"],
)
def test_the_python_inspectors_forms(read, text):
    assert [(layer.name, layer.type) for layer in read(g=text).layers] == [("a", "Reformat"), ("b", "Scale")]


def test_the_profiles_names_select_the_optimisation_profile(read):
    second = [step("a [profile 1]", "Scale", "x [profile 1]", "y [profile 1]", dims=(4, 8, 4, 4))]
    measurement = read(g=layer_info(LAYERS + second), p=profile_text([("a [profile 1]", 1.0)])).measurement
    assert (measurement.optimization_profile, measurement.inputs) == (1, {"x": (4, 8, 4, 4)})


def tensorrt_11(low):
    source, target = tensor_11("x", [-1, 3, 8, 8]), tensor_11("y", [-1, 16, 8, 8])
    limits = [{"MinShape": [low, 3, 8, 8], "OptShape": [4, 3, 8, 8], "MaxShape": [4, 3, 8, 8]}]
    tensors = [source | {"IOMode": "Input", "ProfileInfo": limits}, target | {"IOMode": "Output"}]
    conv = layer("c_myl0_1", "correlation", [source], [target], Constants=[tensor_11("w", [16, 3, 1, 1])])
    return json.dumps({"Layers": [conv], "I/O Tensors": tensors, "Engine Metadata": {}})


def test_tensorrt_11_takes_dynamic_shapes_from_wherever_they_are(read):
    macs = 4 * 64 * 48
    assert read(g=tensorrt_11(low=4)).totals.macs == macs
    unknown = read(g=tensorrt_11(low=1))
    assert (unknown.totals.macs, unknown.measurement.shapes) == (None, None)
    assert read(shapes={"x": (4, 3, 8, 8)}).totals.macs == macs
    assert (
        read(
            log=log_text("Input binding for x with dimensions 4x3x8x8 and type fp16 is created.")
        ).totals.macs
        == macs
    )


@pytest.mark.parametrize(
    ("shapes", "cause"), [({"z": (1,)}, "no input 'z'"), ({"x": (2, 8, 4, 4)}, "cannot be 2x8x4x4")]
)
def test_shapes_must_fit_the_engine(read, shapes, cause):
    with pytest.raises(InputError, match=cause):
        read(g=layer_info(LAYERS), shapes=shapes)


@pytest.mark.parametrize(("times", "measured"), [((1.0, 0.0), 0), ((0.0, 2.0), 1), ((1.0, 2.0), 0)])
def test_rows_of_every_optimisation_profile(read, times, measured):
    names = ["b", "b [profile 1]"]
    engine = read(
        layers=layer_info([step(name, "Scale", "x", "y") for name in names]),
        profile=profile_text(list(zip(names, times, strict=True))),
    )
    assert [(layer.name, layer.latency_ms) for layer in engine.layers] == [(names[measured], times[measured])]
    assert engine.totals.layer_sum_ms == times[measured]


@pytest.mark.parametrize(
    ("written", "percentage", "name"),
    [('a"b\\c', "50", 'a"b\\c'), ('a\\"b', "-nan", 'a"b'), ("a", "10", "a")],
    ids=["unescaped", "escaped", "placeholder percentages"],
)
def test_a_profile_that_a_script_rewrote(read, written, percentage, name):
    row = f'{{"name": "{written}", "timeMs": 4, "averageMs": 2, "percentage": {percentage}}}'
    profile = read(profile=f'[{row}, {row}, {{"count": 2}}]').measurement.profile
    assert (profile.names, profile.mean_ms, profile.iterations) == ((name, name), (2, 2), 2)


def test_the_inspectors_answers_under_titles(read):
    text = "".join(f"--- Layer {at} ---\n{json.dumps(each, indent=2)}\n" for at, each in enumerate(LAYERS))
    assert [layer.exported for layer in read(info=text).layers] == LAYERS
    with pytest.raises(InputError, match="cut off"):
        read(info=text[:-9])
