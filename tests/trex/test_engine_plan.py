"""`EnginePlan` and the table helpers, on what TREx could not open or got wrong."""

import json
import math

import pytest

from perfwatch import trex
from perfwatch.errors import InputError

FP32 = "Row major linear FP32"


def tensor(name, dims, described=FP32):
    return {"Name": name, "Dimensions": dims, "Format/Datatype": described}


def layer(name, layer_type="ElementWise", inputs=None, outputs=None, **keys):
    inputs = [tensor("x", [1, 8])] if inputs is None else inputs
    outputs = [tensor("y", [1, 8])] if outputs is None else outputs
    return {"Name": name, "LayerType": layer_type, "Inputs": inputs, "Outputs": outputs, **keys}


def convolution(read, written, kernel, groups=1, layer_type="CaskConvolution", weight_type="Float"):
    count = read[1] * written[1] * math.prod(kernel) // groups
    return layer(
        "conv",
        layer_type,
        [tensor("x", read)],
        [tensor("y", written)],
        ParameterType="Convolution",
        Kernel=kernel,
        Stride=[1] * len(kernel),
        Dilation=[1] * len(kernel),
        Groups=groups,
        OutMaps=written[1],
        Weights={"Type": weight_type, "Count": count},
        Bias={"Type": "Float", "Count": written[1]},
    )


@pytest.fixture
def plan_of(tmp_path):
    def load(*layers, times=None, top=None, **arguments):
        graph, profile = tmp_path / "graph.json", tmp_path / "profile.json"
        graph.write_text(json.dumps({"Layers": layers, **(top or {"Bindings": ["x", "y"]})}))
        total = sum(ms for _, ms in times or ())
        rows = [
            {"name": name, "timeMs": 10 * ms, "averageMs": ms, "medianMs": ms, "percentage": 100 * ms / total}
            for name, ms in times or ()
        ]
        profile.write_text(json.dumps([{"count": 10}, *rows]))
        return trex.EnginePlan(str(graph), str(profile) if times else None, **arguments)

    return load


def test_without_a_profile_times_are_unknown(plan_of):
    plan = plan_of(convolution([1, 8, 4, 4], [1, 8, 4, 4], [1, 1]))
    assert plan.df.filter(like="latency").isna().all(axis=None)
    assert math.isnan(plan.total_runtime)
    assert trex.summary_dict(plan)["Average time"] == "unknown"
    assert trex.group_sum_attr(plan.df, "type", "latency.avg_time")["latency.avg_time"].isna().all()
    assert plan.get_layers_by_type("Convolution")["attr.compute_efficiency"].isna().all()
    plan.df.nlargest(3, "latency.pct_time")  # raises for a column that is not numeric


def test_names_alone(plan_of):
    plan = plan_of("a", "b", times=[("a", 1), ("b", 3)])
    assert plan.df["latency.pct_time"].tolist() == [25, 75]
    assert plan.df["latency.time"].tolist() == [10, 30]
    assert plan.df[["precision", "tactic", "weights_size", "total_io_size_bytes"]].isna().all(axis=None)
    assert trex.group_count(plan.df, "precision")["count"].tolist() == [2]
    assert trex.clean_for_display(plan.df)["Outputs"].tolist() == ["", ""]
    assert trex.summary_dict(plan)["Weights"] == "unknown"
    assert plan.get_layers_by_type("Convolution").empty


def test_tensorrt_11(plan_of):
    def eleven(name, dims, layout="(NHWC) Channel major format"):
        return {"Name": name, "Dimensions": dims, "Datatype": "Half", "Format": layout}

    kernel = layer(
        "conv_myl0_1",
        "correlation",
        [eleven("x", [1, 16, 8, 8])],
        [eleven("y", [1, 32, 8, 8])],
        Constants=[eleven("w", [32, 16, 3, 3], "(Linear) Row major linear format")],
    )
    bindings = [{"Name": "x", "IOMode": "Input"}, {"Name": "y", "IOMode": "Output"}]
    plan = plan_of(kernel, top={"I/O Tensors": bindings})
    row = plan.get_layers_by_type("Convolution").iloc[0]
    assert (row["subtype"], row["precision"]) == ("correlation", "FP16")
    assert [row[f"attr.{key}"] for key in ("M", "N", "K", "macs")] == [64, 32, 144, 64 * 32 * 144]
    assert plan.total_weights_size == 2 * 32 * 144
    assert trex.create_activations(row)[0][0].format == "FP16 NHWC"
    assert trex.summary_dict(plan)["Inputs"] == "x: [1, 16, 8, 8]xFP16 NHWC"


def test_times_are_joined_by_name(plan_of):
    plan = plan_of(layer("a"), layer("b"), times=[("b", 3), ("a", 1)])
    assert plan.df["latency.avg_time"].tolist() == [1, 3]
    with pytest.raises(InputError):
        plan_of(layer("a"), layer("b"), times=[("c", 3), ("d", 1)])


def test_rows_left_out_and_time_on_them(plan_of):
    idle = [layer(kind, kind) for kind in ("NoOp", "Constant", "shape_call", "signal", "wait")]
    assert plan_of(*idle, layer("a")).df["Name"].tolist() == ["a"]
    with pytest.warns(UserWarning, match=r"took 1\.0000 ms"):
        plan_of(idle[0], layer("a"), times=[("NoOp", 1), ("a", 3)])


def test_repeated_names_become_unique(plan_of):
    plan = plan_of(*map(layer, ["a", "a", "a_2", "a", "b\x1ec\x1fd"]))
    assert plan.df["Name"].tolist() == ["a", "a_3", "a_2", "a_4", "b+c+d"]


def test_one_optimisation_profile_at_a_time(plan_of):
    layers = [layer("a"), layer("a [profile 1]"), layer("a [profile 10]")]
    assert plan_of(*layers).df["Name"].tolist() == ["a"]
    assert plan_of(*layers, profile_id=1).df["Name"].tolist() == ["a [profile 1]"]
    with pytest.raises(InputError, match="profile_id"):
        plan_of(*layers, profile_id=2)


@pytest.mark.parametrize(
    ("exported", "layer_type", "gemm"),
    [
        (convolution([2, 32, 5, 5], [2, 32, 5, 5], [3, 3], groups=32), "Convolution", [50, 32, 9]),
        (convolution([1, 4, 6, 6, 6], [1, 8, 4, 4, 4], [3, 3, 3]), "Convolution", [64, 8, 108]),
        (
            convolution([1, 4, 5, 5], [1, 8, 6, 6], [2, 2], layer_type="CaskDeconvolutionV2"),
            "Deconvolution",
            [25, 8, 16],
        ),
    ],
    ids=["depthwise", "3-D", "deconvolution"],
)
def test_the_equivalent_gemm_does_the_same_work(plan_of, exported, layer_type, gemm):
    row = plan_of(exported).get_layers_by_type(layer_type).iloc[0]
    assert [row["attr.M"], row["attr.N"], row["attr.K"]] == gemm
    assert row["attr.macs"] == math.prod(gemm)


@pytest.mark.parametrize(("weight_type", "size"), [("BFloat16", 128), ("FP8", 64), ("Int4", 32)])
def test_newer_weight_types_have_a_size(plan_of, weight_type, size):
    plan = plan_of(convolution([1, 8, 4, 4], [1, 8, 4, 4], [1, 1], weight_type=weight_type))
    assert plan.total_weights_size == size


def test_a_dynamic_shape_makes_totals_a_lower_bound(plan_of):
    plan = plan_of(convolution([-1, 8, 4, 4], [-1, 8, 4, 4], [1, 1]), layer("fixed"))
    assert plan.df["total_io_size_bytes"].isna().tolist() == [True, False]
    assert trex.summary_dict(plan)["Activations"].startswith("at least")
    row = plan.get_layers_by_type("Convolution").iloc[0]
    assert math.isnan(row["attr.macs"])
    assert trex.create_activations(row)[0][0].size_bytes is None


def test_matrix_products_have_macs(corpus):
    products = trex.EnginePlan(corpus / "alexnet-trt10-rebuild" / "a").get_layers_by_type("gemm")
    assert products["attr.macs"].tolist() == [9216 * 4096, 4096 * 4096, 4096 * 1000]
    # At a batch of one, each FP16 weight is read for a single multiply.
    assert products["attr.arithmetic_intensity"].tolist() == pytest.approx([0.5] * 3, rel=0.01)


def test_each_type_has_its_own_attributes(corpus):
    plan = trex.EnginePlan(corpus / "resnet18-a100-qat")
    assert trex.group_count(plan.get_layers_by_type("Reformat"), "attr.origin").values.tolist() == [
        ["QDQ", 10],
        ["REFORMAT", 2],
    ]
    assert plan.get_layers_by_type("Pooling")["attr.window_size"].tolist() == [[3, 3], [7, 7]]


def test_cleaning(plan_of):
    two = [tensor("x", [1, 8]), tensor("w", [1, 8], "BFloat16")]
    plan = plan_of(layer("a", inputs=two, outputs=two[::-1]), layer("sink", outputs=[]))
    shown = trex.clean_for_display(plan.df)
    assert list(shown.columns[:4]) == ["Name", "type", "Inputs", "Outputs"]
    assert {"subtype", "precision", "total_io_size_bytes"}.isdisjoint(shown.columns)
    assert shown[["Inputs", "Outputs"]].values.tolist() == [["FP32 NCHW, BF16", "BF16"], ["FP32 NCHW", ""]]
    trex.clean_df(plan.df, inplace=False)
    assert plan.df["Inputs"][0] == two
    trex.clean_df(trex.clean_df(plan.df, inplace=True), inplace=True)
    assert plan.df["Inputs"][0] == "FP32 NCHW, BF16"
    with pytest.raises(ValueError, match="cleaned"):
        trex.create_activations(plan.df.iloc[0])
    assert plan.get_layers_by_type("ElementWise")["Inputs"][0] == two


def test_summary_prints_the_metadata_files(corpus, capsys):
    stem = corpus / "resnet18-a100-qat" / "resnet-qat.onnx.engine"
    parts = ("graph", "profile", "profile.metadata", "build.metadata")
    trex.EnginePlan(*(f"{stem}.{part}.json" for part in parts)).summary()
    lines = capsys.readouterr().out.splitlines()
    for line in ("Layers: 35", "SMs: 108.0", "Precision: FP32+FP16+INT8", "Throughput: 1130.01"):
        assert f"\t{line}" in lines
    early = trex.EnginePlan(f"{stem}.graph.json", None, f"{stem}.metadata.json")
    assert early.device_properties["MULTIPROCESSOR_COUNT"] == 108
    assert trex.EnginePlan(stem.parent).performance_summary["GPU Compute Time"][3] == pytest.approx(0.882568)


def test_wrong_paths_are_not_ignored(plan_of, tmp_path):
    with pytest.warns(UserWarning, match=r"absent\.json"):
        plan_of(layer("a"), profiling_metadata_file=tmp_path / "absent.json")
    (tmp_path / "cut.json").write_text("{")
    with pytest.raises(InputError, match=r"cut\.json"):
        plan_of(layer("a"), build_metadata_file=tmp_path / "cut.json")
    with pytest.raises(InputError, match=r"absent\.json"):
        trex.EnginePlan(tmp_path / "graph.json", tmp_path / "absent.json")


@pytest.mark.filterwarnings("ignore:.*no-ops and constants took")
@pytest.mark.parametrize(
    "case",
    [
        "controlnet-trt8-commits/b",
        "inspector-reindented-trt10",
        "mnist-names-only-trt8/modelInformation.log",
        "mnist-trt10-rebuild/a/model-trained-exportLayerInfo.log",
        "centerpoint-trt82-log",
        "sparsedrive-trt85-logs/motion_inference.log",
    ],
)
def test_every_type_of_a_real_export_has_a_table(corpus, case):
    plan = trex.EnginePlan(corpus / case)
    tables = [trex.clean_for_display(plan.get_layers_by_type(each)) for each in plan.df["type"].unique()]
    assert sum(map(len, tables)) == int(trex.summary_dict(plan)["Layers"]) > 0
    assert plan.df["Name"].is_unique


def test_dynamic_dimensions_take_the_size_that_was_measured(plan_of):
    only_shape = {"MinShape": [3, 8, 4, 4], "OptShape": [3, 8, 4, 4], "MaxShape": [3, 8, 4, 4]}
    bindings = [{"Name": "x", "IOMode": "Input", "Dimensions": [-1, 8, 4, 4], "ProfileInfo": [only_shape]}]
    plan = plan_of(convolution([-1, 8, 4, 4], [-1, 8, 4, 4], [1, 1]), top={"I/O Tensors": bindings})
    inputs, outputs = trex.create_activations(plan.df.iloc[0])
    assert inputs[0].shape == outputs[0].shape == [3, 8, 4, 4]
    assert inputs[0].size_bytes + outputs[0].size_bytes == plan.total_act_size == 2 * 3 * 8 * 16 * 4


def test_times_alone_are_no_plan(corpus):
    with pytest.raises(InputError, match="lists no layers"):
        trex.EnginePlan(corpus / "alexnet-trt10-rebuild" / "a" / "alexnet_fp16.timing.json")


def test_a_layer_that_lists_no_tensors_has_no_size(plan_of):
    plan = plan_of(layer("a", inputs=[], outputs=[]))
    assert plan.df[["total_io_size_bytes", "total_footprint_bytes"]].isna().all(axis=None)
