"""What TREx itself printed for five ResNets comes out the same, but for the differences in docs/trex.md."""

import json
import math
from pathlib import Path

import pytest

from perfwatch import trex

CASES = ("fp32", "fp16", "qat", "qat-residual", "qat-residual-qgap")
# ResNet-18's published figures, at a batch of 32.
WEIGHTS, MACS = 11_678_912, 58_050_347_008
FIRST_CONVOLUTION_WEIGHTS = 64 * 3 * 7 * 7
ONE_IMAGE_CHANNEL = 32 * 224 * 224
# What TREx's sizes miss. Each of these tensors is written once and read once.
PADDING_BYTES = {
    "fp32": 0,
    "fp16": 2 * ONE_IMAGE_CHANNEL * 2,  # the image's 3 channels take 4 in NHWC4
    "qat": 2 * ONE_IMAGE_CHANNEL,  # and in NC/4HW4
    "qat-residual": 0,  # the image stays linear
    "qat-residual-qgap": 0,
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def recorded(shared, case):
    return json.loads((shared / "trex-values.json").read_text())[case]


@pytest.fixture(scope="module")
def plan(corpus, case, recorded):
    folder = corpus / f"resnet18-a100-{case}"
    return trex.EnginePlan(*(folder / Path(recorded[file]).name for file in ("graph", "profile")))


def as_dict(table):
    return dict(table.itertuples(index=False))


def test_rows_and_columns(plan, recorded):
    assert plan.name == Path(recorded["graph"]).name
    assert len(plan.df) == recorded["len_df"]
    assert list(plan.df.columns) == recorded["columns"]


def test_groups(plan, recorded):
    assert as_dict(trex.group_count(plan.df, "type")) == recorded["count_by_type"]
    assert as_dict(trex.group_count(plan.df, "precision")) == recorded["count_by_precision"]
    times = trex.group_sum_attr(plan.df, grouping_attr="type", reduced_attr="latency.avg_time")
    assert as_dict(times) == pytest.approx(recorded["avg_time_by_type"], rel=1e-12)


def test_slowest_layers(plan, recorded):
    top = plan.df.nlargest(3, "latency.pct_time")
    assert top[list(recorded["top3"][0])].to_dict("records") == recorded["top3"]
    line = f"top3 latency: {top['latency.avg_time'].sum():.6f} ms ({top['latency.pct_time'].sum():.2f}%)"
    assert line == recorded["top3_printed"]


def test_times_equal_the_profile_file(plan, recorded, corpus, case):
    rows = json.loads((corpus / f"resnet18-a100-{case}" / Path(recorded["profile"]).name).read_text())[1:]
    by_name = {row["name"]: row for row in rows}
    keys = {"time": "timeMs", "avg_time": "averageMs", "median_time": "medianMs", "pct_time": "percentage"}
    for column, key in keys.items():
        expected = [by_name[name][key] for name in plan.df["Name"]]
        # trtexec works the share out in single precision, so its sixth digit may differ.
        assert plan.df[f"latency.{column}"].tolist() == pytest.approx(
            expected, rel=1e-5 if key == "percentage" else 0
        )


def test_sums_differ_by_padding_and_the_fused_convolution(plan, recorded, case):
    fused_weights = FIRST_CONVOLUTION_WEIGHTS * recorded["count_by_type"].get("ConvActPool", 0)
    missed = {
        "total_io_size_bytes": PADDING_BYTES[case],
        "weights_size": fused_weights,
        "total_footprint_bytes": PADDING_BYTES[case] + fused_weights,
    }
    expected = {column: value + missed.get(column, 0) for column, value in recorded["sums"].items()}
    assert plan.df["latency.pct_time"].sum() == pytest.approx(expected.pop("latency.pct_time"), abs=1e-4)
    assert {column: plan.df[column].sum() for column in expected} == pytest.approx(expected, rel=1e-12)
    assert plan.total_weights_size == WEIGHTS * {"fp32": 4, "fp16": 2}.get(case, 1)


def test_convolutions(plan, recorded):
    convolutions = plan.get_layers_by_type("Convolution")
    assert len(convolutions) == recorded["n_convolutions"]
    assert sorted(convolutions.columns) == recorded["conv_columns_sorted"]
    assert convolutions["latency.avg_time"].median() == pytest.approx(
        recorded["convolutions_median_avg_time"]
    )
    assert convolutions["attr.macs"].sum() == recorded["conv_macs_sum"]
    assert recorded["conv_macs_sum"] + plan.get_layers_by_type("ConvActPool")["attr.macs"].sum() == MACS
    product = convolutions["attr.M"] * convolutions["attr.N"] * convolutions["attr.K"]
    assert product.tolist() == convolutions["attr.macs"].tolist()


def test_first_convolution(plan, recorded, case):
    convolutions = plan.get_layers_by_type("Convolution")
    row, expected = convolutions.iloc[0], dict(recorded["first_conv"])
    tensor = dict(expected.pop("input"))
    if case in ("fp16", "qat"):  # it reads the padded image
        padding = tensor["size_bytes"] // 3
        moved = expected["attr.macs"] / expected["attr.arithmetic_intensity"]
        tensor["size_bytes"] += padding
        expected["attr.arithmetic_intensity"] *= moved / (moved + padding)
        expected["attr.memory_efficiency"] *= (moved + padding) / moved
    first_input = trex.create_activations(row)[0][0]
    assert {key: getattr(first_input, key) for key in tensor} == tensor
    assert trex.clean_df(convolutions.copy(), inplace=True).iloc[0]["Inputs"] == expected.pop(
        "clean_df_Inputs"
    )
    assert row["Name"] == expected.pop("Name")
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-12)


def test_a_fused_residual_counts_as_traffic(plan):
    convolutions = plan.get_layers_by_type("Convolution")
    row = next(row for _, row in convolutions.iterrows() if row["Inputs"][1:] and row["attr.N"] == 64)
    element_bytes = {"FP32": 4, "FP16": 2, "INT8": 1}
    inputs, outputs = trex.create_activations(row)
    moved = sum(math.prod(tensor.shape) * element_bytes[tensor.precision] for tensor in inputs + outputs)
    moved += 64 * 64 * 3 * 3 * element_bytes[row["precision"]]
    assert row["attr.arithmetic_intensity"] == pytest.approx(row["attr.macs"] / moved)


def test_summary(plan, recorded, case):
    activations = (recorded["sums"]["total_io_size_bytes"] + PADDING_BYTES[case]) / 2**20
    assert trex.summary_dict(plan) == recorded["summary_dict"] | {"Activations": f"{activations:.1f} MB"}


def test_the_documented_query_finds_the_reformat_linters_rows(plan, recorded):
    found = plan.df.query("type == 'Reformat' and precision != output_precision")
    assert len(found) == recorded["lint_rows"]["ReformatLinter"]


def test_tactics_add_up_to_the_published_table(shared, corpus):
    rows = json.loads((shared / "trex-values.json").read_text())["fp32"]["group_tactics"]["rows"]
    layers = trex.EnginePlan(corpus / "resnet18-a100-fp32").df
    layers["tactic"] = [name.partition("_0x")[0] for name in layers["tactic"]]
    assert as_dict(trex.group_count(layers, "tactic")) == {row["tactic"]: row["count"] for row in rows}
    shares = as_dict(trex.group_sum_attr(layers, "tactic", "latency.pct_time"))
    assert shares == pytest.approx({row["tactic"]: row["latency %"] for row in rows}, rel=1e-5)
