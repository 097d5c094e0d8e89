import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Measurement, Timing
from perfwatch.engine.model_graph import ModelGraph, ModelWeight, Node
from perfwatch.gate.explain.changes import explain_changes
from perfwatch.readers.export import read_export
from tests.gate.networks import (
    CUDA_CORES,
    FP16,
    FP32,
    INT8,
    NHWC8,
    TENSOR_CORES,
    Step,
    anonymous,
    assert_accounts_for_everything,
    chain,
    conv,
    engine_of,
    generated,
    pointwise,
    pool,
    reformat,
)

FAMILIES = {
    "resnet": ["resnet18-a100-*", "resnet18-torchtrt-rebuild/*", "torchvision-trt10"],
    "alexnet": ["alexnet-trt10-rebuild/*"],
    "controlnet": ["controlnet-trt8-commits/*"],
    "mnist": ["mnist-trt10-rebuild/*/*.log", "mnist-names-only-trt8/**/modelInformation.log"],
    "logs": ["sparsedrive-trt85-logs/*", "centerpoint-trt82-log", "nano-trt80-logs/fast*", "inspector-*"],
}


def explain(corpus, *paths):
    return explain_changes(*(read_export([corpus / path]) for path in paths))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_real_pair_is_accounted_for(corpus, family):
    engines = [read_export([path]) for pattern in FAMILIES[family] for path in sorted(corpus.glob(pattern))]
    assert len(engines) > 1
    for base, head in itertools.product(engines, repeat=2):
        if base.layers or head.layers:
            assert_accounts_for_everything(base, head, explain_changes(base, head))


@pytest.mark.parametrize("renamed", [False, True])
def test_why_qat_is_slower_than_qat_residual(corpus, renamed):
    base, head = (read_export([corpus / f"resnet18-a100-{build}"]) for build in ("qat-residual", "qat"))
    changes = explain_changes(*((anonymous(base, 1), anonymous(head, 2)) if renamed else (base, head)))
    assert sum(change.delta_ms for change in changes) == pytest.approx(0.3645, abs=5e-5)
    stem = changes[0]
    assert (stem.cause, stem.base_positions, stem.head_positions) == ("fusion_lost", (1,), (1, 2))
    assert stem.delta_ms == pytest.approx(0.224, abs=5e-4)
    assert "skip connections" in stem.advice
    added = {
        head.layers[change.head_positions[0]].name: change
        for change in changes
        if change.cause == "reformat_added"
    }
    between_blocks = [added[f"QuantizeLinear_{number}"] for number in (40, 65, 101, 126, 162, 187, 223)]
    assert sum(change.delta_ms for change in between_blocks) == pytest.approx(0.136, abs=5e-4)
    assert all(
        "FP16 NC/32HW32 to INT8 NC/32HW32 (stand-alone Q/DQ)" in change.detail for change in between_blocks
    )
    for behind_the_stem in ("Reformatting CopyNode for Output Tensor 0 to MaxPool_12", "QuantizeLinear_15"):
        assert "lost fusion" in added[behind_the_stem].advice
    assert len(added) == 10


def test_a_rebuild_changes_only_tactics(corpus):
    changes = explain(corpus, "alexnet-trt10-rebuild/a", "alexnet-trt10-rebuild/b")
    assert all(change.base == change.head for change in changes)
    assert Counter(change.cause for change in changes) == {"tactic": 3, "same_kernel": 10, None: 1}


def test_a_new_exporter_and_precision_add_and_remove_no_layer(corpus):
    changes = explain(corpus, "controlnet-trt8-commits/a", "controlnet-trt8-commits/b")
    causes = Counter(change.cause for change in changes)
    assert causes["layer_added"] == causes["layer_removed"] == causes["fusion_lost"] == 0
    assert causes["reformat_added"] - causes["reformat_removed"] == (69 + 14) - (53 + 4)
    assert ("Conv_81", "PWN(PWN(Sigmoid_82), Mul_83)") in [
        change.base for change in changes if change.cause == "fusion_gained"
    ]


def test_names_alone_give_no_kernel_a_cause(corpus):
    changes = explain(corpus, *(f"mnist-names-only-trt8/{in_}modelInformation.log" for in_ in ("", "trt86/")))
    assert [change.cause for change in changes] == ["reformat_added"] * 5 + ["reformat_removed"] * 2 + [
        None
    ] * 10


FIRST, LAST = conv("first", 1), conv("last", 5)


@pytest.mark.parametrize(
    ("was", "now", "cause", "mirror", "detail"),
    [
        (
            [conv("Conv_1 + Relu_2")],
            [conv("Conv_1"), pointwise("Relu_2", ms=1)],
            "fusion_lost",
            "fusion_gained",
            "now 2 layers: Conv_1, Relu_2",
        ),
        (
            [],
            [reformat("copy", FP16, ms=1)],
            "reformat_added",
            "reformat_removed",
            "converts FP16 NHWC8 to FP16 NCHW (layout boundary) between first and last",
        ),
        (
            [conv("c")],
            [conv("c", tactic=CUDA_CORES, format=FP32, ms=1)],
            "precision",
            "precision",
            f"writes FP32, was FP16; uses no Tensor Cores: {CUDA_CORES}",
        ),
        (
            [conv("c")],
            [conv("c", tactic=CUDA_CORES, ms=1)],
            "tensor_cores_lost",
            "tactic",
            f"uses no Tensor Cores: {CUDA_CORES}",
        ),
        (
            [conv("c")],
            [conv("c", tactic="never_seen", ms=1)],
            "tactic",
            "tactic",
            f"runs never_seen, was {TENSOR_CORES}",
        ),
        (
            [conv("c", tactic="a_big_z")],
            [conv("c", tactic="a_small_z", ms=1)],
            "tactic",
            "tactic",
            "runs …small…, was …big…",
        ),
        (
            [conv("c")],
            [conv("c", 7, "other", ms=1)],
            "more_work",
            "less_work",
            "205,520,896 MACs, was 37,748,736",
        ),
        ([conv("c")], [conv("d", 7, ms=1)], "more_work", "less_work", "205,520,896 MACs, was 37,748,736"),
        ([], [pool("p", ms=1)], "layer_added", "layer_removed", "a layer of type CaskPooling"),
        ([conv("c")], [conv("c", ms=1)], "same_kernel", "same_kernel", None),
        (
            [Step("m", "Myelin")],
            [Step("m", "Myelin", ms=1)],
            None,
            None,
            "TensorRT does not list the kernels inside this subgraph",
        ),
        (
            [Step("r", "NoOp", ms=0)],
            [Step("r", "Shuffle", ms=1)],
            "tactic",
            "tactic",
            "runs Shuffle, was NoOp",
        ),
    ],
)
def test_each_cause_and_its_mirror(was, now, cause, mirror, detail):
    base, head = chain([FIRST, *was, LAST]), chain([FIRST, *now, LAST])
    slower, faster = explain_changes(base, head)[0], explain_changes(head, base)[-1]
    assert (slower.cause, slower.detail) == (cause, detail)
    assert bool(slower.advice) == bool(cause)
    assert (faster.cause, faster.advice, faster.base, faster.head) == (mirror, None, slower.head, slower.base)


@pytest.mark.parametrize(
    ("steps", "why", "advice"),
    [
        (
            [reformat("r", FP16), FIRST, LAST],
            "(network input format) between the network's input and first",
            "--inputIOFormats",
        ),
        (
            [FIRST, LAST, reformat("r", FP32)],
            "(network output format) between last and the network's output",
            "--outputIOFormats",
        ),
        (
            [FIRST, reformat("r", INT8, "QDQ"), LAST],
            "(stand-alone Q/DQ) between first and last",
            "Quantize every",
        ),
        (
            [FIRST, reformat("r", FP32), Step("n", "NoOp"), LAST],
            "(precision boundary) between first and last",
            "Run convolution in FP16 again",
        ),
        (
            [FIRST, reformat("r", FP16), Step("p", "PluginV2"), LAST],
            "(plugin's format) between first and p",
            "supportsFormatCombination",
        ),
        (
            [FIRST, reformat("r", FP16), Step("{a,b}", "DLA"), LAST],
            "(DLA boundary) between first and {a,b}",
            "fall back to the GPU",
        ),
        ([FIRST, reformat("r", NHWC8, "SLICE"), LAST], "copies FP16 NHWC8 (slice", "Slice and concatenate"),
    ],
)
def test_a_new_reformat_says_why_it_is_there(steps, why, advice):
    [added] = [step for step in explain_changes(chain([FIRST, LAST]), chain(steps)) if step.head == ("r",)]
    assert added.cause == "reformat_added"
    assert why in added.detail
    assert advice in added.advice


def test_tensorrt_11_with_a_cast_between_its_kernels():
    image, linear = [1, 64, 8, 8], ("Float", "(Linear) Row major linear format")

    def correlation(name, read, wrote, *nodes):
        weights = [(f"{wrote}.weight", [64, 3, 3, 64])]
        return generated(name, "correlation", [(read, image)], [(wrote, image)], weights, nodes, TENSOR_CORES)

    def conversion(name):
        return generated(name, "kgen", [("x", image, *linear)], [("h", image)])

    base = [
        conversion("__myl_CastReplConc_myl0_1"),
        correlation("/a/Conv_myl0_2", "h", "a", "/a/Conv", "/a/Relu"),
        correlation("/b/Conv_myl0_3", "a", "y", "/b/Conv"),
    ]
    head = [
        conversion("__myl_CastReplConc_myl2_0"),
        correlation("/a/Conv_myl2_1", "h", "a", "/a/Conv"),
        generated("__myl_Relu_myl2_2", "kgen", [("a", image)], [("r", image)], nodes=["/a/Relu"]),
        correlation("/b/Conv_myl2_3", "r", "b", "/b/Conv"),
        generated("__myl_TranCast_myl2_4", "kgen", [("b", image)], [("y", image, *linear)]),
    ]
    ends = [{"Name": "x", "IOMode": "Input"}, {"Name": "y", "IOMode": "Output"}]
    changes = explain_changes(*(engine_of({"Layers": side, "I/O Tensors": ends}) for side in (base, head)))
    assert [(change.cause, change.base_positions, change.head_positions) for change in changes] == [
        ("fusion_lost", (1,), (1, 2)),
        ("reformat_added", (), (4,)),
        ("same_kernel", (0,), (0,)),
        ("same_kernel", (2,), (3,)),
    ]
    assert changes[1].detail.startswith("converts FP16 NHWC to FP32 NCHW (network output format)")


def test_a_run_without_layers_adds_and_removes_none():
    bare, engine = derive(Measurement(timing=Timing(median_ms=1))), chain([FIRST, LAST])
    [change] = explain_changes(bare, engine)
    assert (change.base, change.head, change.delta_ms, change.cause) == ((), ("first", "last"), None, None)
    assert explain_changes(bare, bare) == ()


def test_unrelated_names_are_one_group_without_a_cause():
    base, head = (
        engine_of({"Layers": ["one", "two"]}, [1, 1]),
        engine_of({"Layers": ["x", "y", "z"]}, [1, 1, 1]),
    )
    assert [(change.delta_ms, change.cause) for change in explain_changes(base, head)] == [(1, None)]


names = st.sampled_from(["Conv_1", "Conv_1 + Relu_2", "Relu_2", "a.weight + Conv_3", "PWN(Add_4)", "x", ""])
common = {"ms": st.integers(0, 50).map(lambda tenths: tenths / 10), "side": st.sampled_from([None, 8, 16])}
steps = st.one_of(
    st.builds(conv, names, st.sampled_from([1, 3]), activation=st.sampled_from(["NONE", "RELU"]), **common),
    st.builds(pointwise, names, **common),
    st.builds(pool, names, **common),
    st.builds(reformat, names, st.sampled_from([FP32, NHWC8, INT8]), ms=common["ms"]),
    st.tuples(names, st.sampled_from(["NoOp", "Constant", "Myelin", "PluginV2"]), common["ms"]).map(
        lambda given: Step(*given)
    ),
)
engines = st.one_of(
    st.builds(chain, st.lists(steps, min_size=1, max_size=16), timed=st.booleans()),
    st.lists(names, min_size=1, max_size=8).map(lambda some: engine_of({"Layers": some}, [1] * len(some))),
)


@given(engines, engines)
def test_any_two_engines_are_accounted_for(base, head):
    changes = explain_changes(base, head)
    assert_accounts_for_everything(base, head, changes)
    causes = Counter(change.cause for change in changes)
    growth = head.totals.reformat_count - base.totals.reformat_count
    assert causes["reformat_added"] - causes["reformat_removed"] == growth


@given(st.lists(steps, min_size=1, max_size=16))
def test_renaming_changes_nothing(some):
    engine = chain(some)
    changes = explain_changes(engine, anonymous(engine, 0))
    pairs = sorted((change.base_positions, change.head_positions) for change in changes)
    assert pairs == [((position,), (position,)) for position in range(len(some))]
    assert {change.cause for change in changes} <= {"same_kernel", None}


def test_counting_one_side_on_its_model_changes_no_work():
    padded = chain([conv("stem")], channels=8)
    node = Node(
        "stem", "Conv", inputs=((1, 3, 32, 32), (8, 3, 3, 3)), outputs=((1, 8, 32, 32),), weights=((1, 0),)
    )
    graph = ModelGraph(nodes=(node,), weights=(ModelWeight((8, 3, 3, 3), "FP16"),))
    counted = derive(replace(padded.measurement, model_graph=graph))
    assert (counted.layers[0].macs, padded.layers[0].macs) == (8 * 3 * 9 * 1024, 8 * 8 * 9 * 1024)
    for sides in ((padded, counted), (counted, padded)):
        assert [change.cause for change in explain_changes(*sides)] == ["same_kernel"]
