"""Edits that modellers make, told in their own words, with only the remedies that fit."""

import numpy as np
import onnx.parser
import pytest
from msgspec.structs import replace
from onnx import numpy_helper

from perfwatch.engine.derive import derive
from perfwatch.gate.experiment.remedies import remedies_for
from perfwatch.gate.explain.changes import explain_changes
from perfwatch.gate.explain.provenance import compare_provenance
from perfwatch.gate.explain.ranking import top_causes
from perfwatch.gate.verdict import Change, Check, CommitTotals, Result
from perfwatch.metrics import Totals
from perfwatch.readers.export import read_export
from perfwatch.readers.onnx.authoring import read_authoring
from perfwatch.readers.onnx.model import read_model_graph
from perfwatch.views.verdict.outline import outline_of
from tests.gate.networks import CUDA_CORES, FP32, chain, conv, pool
from tests.gate.test_explain_onnxruntime import measured
from tests.support import Repo

RELU = "[act] b = Relu(a)"
SILU = "[act] gate = Sigmoid(a) [act_mul] b = Mul(a, gate)"


def classifier(activation=RELU, window=3, padding=1):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18]>
        net (float[1, 32, 32, 32] image) => (float[1, 10] scores) {{
            [stem] a = Conv<pads = [1, 1, 1, 1]>(image, w1)
            {activation}
            [pool] c = MaxPool<kernel_shape = {[window] * 2}, strides = [2, 2], pads = {[padding] * 4}>(b)
            [body] d = Conv<pads = [1, 1, 1, 1]>(c, w2)
            [mean] e = GlobalAveragePool(d)
            [flat] f = Flatten(e)
            [head] scores = Gemm(f, w3)
        }}""")
    random = np.random.default_rng(0)
    for name, shape in {"w1": (32, 32, 3, 3), "w2": (32, 32, 3, 3), "w3": (32, 10)}.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(size=shape).astype("f"), name))
    return model


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return lambda **edits: measured(Repo(tmp_path_factory.mktemp("repo")), classifier(**edits))


@pytest.fixture(scope="module")
def original(build):
    return build()


@pytest.fixture(scope="module")
def with_silu(build):
    return build(activation=SILU)


def build_line(base, head):
    return compare_provenance(base.measurement, head.measurement)[1]


def test_silu_is_called_silu(original, with_silu):
    changes = [change for change in explain_changes(original, with_silu) if change.cause != "same_kernel"]
    assert {change.root_cause for change in changes} == {"Relu became SiLU, which is not fused"}
    assert "QuickGelu" not in repr(changes)
    assert build_line(original, with_silu) == "Changed: the model (1 Relu → SiLU)."


def test_an_operator_that_the_runtime_runs_in_steps_keeps_its_name(original, build):
    changes = explain_changes(original, build(activation="[act] b = Mish(a)"))
    roots = {change.root_cause for change in changes if change.cause != "same_kernel"}
    assert roots == {"Relu became Mish, which is not fused"}


def test_a_gelu_that_is_written_out_is_called_gelu(original, build):
    constants = " ".join(
        f"{name} = Constant<value = float {{{value}}}>()"
        for name, value in (("root", 1.4142135381698608), ("unit", 1.0), ("half", 0.5))
    )
    steps = (
        "[s1] p = Div(a, root) [s2] q = Erf(p) [s3] r = Add(q, unit) [s4] s = Mul(a, r) [s5] b = Mul(s, half)"
    )
    changes = explain_changes(original, build(activation=f"{constants} {steps}"))
    roots = {change.root_cause for change in changes if change.cause != "same_kernel"}
    assert roots == {"Relu became Gelu, which is not fused"}


def test_a_run_of_an_earlier_release_has_no_silu_and_is_the_same_all_the_same(with_silu):
    measurement = with_silu.measurement
    earlier = derive(replace(measurement, model_graph=measurement.model_graph.unlabelled()))
    for sides in ((earlier, with_silu), (with_silu, earlier)):
        assert {change.cause for change in explain_changes(*sides)} <= {"same_kernel", None}


@pytest.mark.parametrize(
    ("activation", "names"),
    [
        ("[x] gate = Sigmoid(a) [y] b = Mul(gate, a)", ["SiLU"] * 2),
        ("[x] soft = Softplus(a) [y] gate = Tanh(soft) [z] b = Mul(a, gate)", ["Mish"] * 3),
        ("[x] gate = Sigmoid(a) [y] cast = Cast<to = 1>(gate) [z] b = Mul(a, cast)", ["SiLU"] * 2),
        ("[x] gate = Sigmoid(a) [y] b = Mul(image, gate)", []),  # a gate on another tensor
    ],
)
def test_composed_activations(tmp_path, activation, names):
    onnx.save(classifier(activation), tmp_path / "m.onnx")
    assert list(read_model_graph(tmp_path / "m.onnx").authoring.activations.values()) == names


def test_attributes_that_come_from_the_training_data_are_not_kept():
    encoder = onnx.helper.make_node(
        "LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_int64s=[4111222233]
    )
    softmax = onnx.helper.make_node("Softmax", ["y"], ["z"], "softmax", axis=1)
    assert read_authoring(onnx.GraphProto(node=[encoder, softmax])).attributes == {"softmax": {"axis": "1"}}


def test_a_smaller_window_is_named_with_the_first_tensor_that_grew(original, build):
    head = build(window=2)  # (32 + 2 - 2) / 2 + 1 = 17
    grown = [change for change in explain_changes(original, head) if change.cause == "more_work"]
    assert {change.origin for change in grown} == {
        "pool changed kernel_shape from [3, 3] to [2, 2], and its output grew from 1x32x16x16 to 1x32x17x17"
    }
    assert build_line(original, head) == "Changed: the model (1 MaxPool's kernel_shape [3, 3] → [2, 2])."
    assert "dynamic_quantization" not in [remedy.key for remedy in remedies_for(head)]


def test_a_wider_window_with_the_same_output_is_more_work(original, build):
    changes = explain_changes(original, build(window=5, padding=2))
    [change] = [change for change in changes if change.cause != "same_kernel"]
    assert (change.cause, change.detail) == ("more_work", "a window of 25 elements, was 9")
    assert change.origin.startswith("pool changed kernel_shape from [3, 3] to [5, 5]")


def test_without_the_model_the_first_tensor_that_grew_is_still_named():
    base, head = (chain([conv("a"), pool("p", side=side), conv("b"), conv("c")]) for side in (16, 17))
    assert {change.origin for change in explain_changes(base, head) if change.cause == "more_work"} == {
        "the first tensor that grew is the output of p, from 1x64x16x16 to 1x64x17x17"
    }


def test_a_layer_that_grew_to_the_sum_of_two_others_is_no_fusion():
    """Without its stride, ResNet's first convolution of a stage does the work of the next two."""
    base, head = (
        chain([conv("first", channels=128, side=side), conv("second"), conv("third")]) for side in (16, 32)
    )
    assert head.layers[0].macs == base.layers[1].macs + base.layers[2].macs
    assert sorted((change.base, change.head, change.cause) for change in explain_changes(base, head)) == [
        ((name,), (name,), "more_work") for name in ("first", "second", "third")
    ]


def test_a_layer_that_grew_is_not_slower_for_its_narrower_type():
    base = chain([conv("a", ms=0.1)], format=FP32)
    head = chain([conv("a", channels=512, ms=0.3)])
    [change] = explain_changes(base, head)
    assert (change.cause, change.root_cause) == ("more_work", None)
    assert "runs in FP16, was FP32" in change.detail


def fitting_keys(base, head):
    first = top_causes(explain_changes(base, head))[0]
    return [remedy.key for remedy in remedies_for(head) if remedy.fits(first)]


def test_a_longer_search_is_for_another_tactic_and_not_for_another_type(corpus):
    base = chain([conv("a"), conv("b"), conv("c")])
    other_tactic = chain([conv("a"), conv("b", tactic="sm80_other_tensor16x8x16", ms=1), conv("c")])
    in_fp32 = chain([conv("a", format=FP32), conv("b", tactic=CUDA_CORES, ms=1), conv("c")])
    transformer = [read_export([corpus / "depth-anything-trt10" / side]) for side in ("fp16", "fp32")]
    assert fitting_keys(base, other_tactic) == ["optimization_level"]
    assert "optimization_level" not in fitting_keys(base, in_fp32) + fitting_keys(*transformer)


def outline(verdict, *changes):
    side = CommitTotals(commit=None, totals=Totals(layer_sum_ms=1.0))
    check = Check(rule="layer_latency", status="warn" if verdict == "pass" else "fail")
    return outline_of(
        Result(model=None, gpu=None, verdict=verdict, base=side, head=side, checks=(check,), changes=changes)
    )


def added(delta_ms, advice):
    return Change(base=(), head=("x",), delta_ms=delta_ms, cause="layer_added", advice=advice)


@pytest.mark.parametrize(
    ("verdict", "delta_ms", "advice"),
    [("pass", 0.005, []), ("pass", 0.04, ["Drop it."]), ("fail", 0.005, ["Drop it."])],
)
def test_a_pass_gives_no_advice_for_next_to_nothing(verdict, delta_ms, advice):
    assert outline(verdict, added(delta_ms, "Drop it.")).advice == advice


def test_causes_that_differ_only_in_case_are_one():
    found = outline("fail", added(0.2, "Drop the Gelu."), added(0.1, "Drop the gelu."))
    assert ([cause.label for cause in found.causes], found.advice) == (
        ["layer added (2)"],
        ["Drop the Gelu."],
    )
