"""Costs follow from what fits, whatever the order and the names of a layer's tensors."""

import json
import random
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.readers.export import read_export
from tests.engine.synthetic import engine_of, layer, tensor, tensor_11, weights

WINDOWS = {"grid": (2, 16, 16, 64)}


def costs(engine):
    return [(layer.params, layer.macs) for layer in engine.layers]


def scrambled(measurement, chance):
    """The same engine, with each layer's tensors in another order and under misleading names."""
    document, names = json.loads(measurement.layer_info), {}

    def renamed(name):
        return names.setdefault(name, f"{chance.choice(['t', 'weight', 'scale', '__mye'])}{len(names)}")

    for each in document["Layers"]:
        for key in ("Inputs", "Constants"):
            chance.shuffle(each.get(key, []))
        for listed in (*each.get("Inputs", ()), *each.get("Constants", ()), *each.get("Outputs", ())):
            listed["Name"] = renamed(listed["Name"])
    document["Bindings"] = [renamed(name) for name in document.get("Bindings", ())]
    for binding in document.get("I/O Tensors", ()):
        binding["Name"] = renamed(binding["Name"])
    inputs = {renamed(name): dims for name, dims in measurement.inputs.items()}
    return derive(replace(measurement, layer_info=json.dumps(document), inputs=inputs))


@pytest.mark.parametrize(
    ("case", "macs", "params"),
    [
        ("depth-anything-trt10/fp16", 57_633_767_040, 24_114_497),
        ("depth-anything-trt10/fp32", 57_633_767_040, 24_114_497),
        ("depth-pro-trt10", 9_623_675_987_072, 947_923_362),
    ],
)
def test_real_transformers_have_their_architectures_figures(corpus, case, macs, params):
    engine = read_export([corpus / case])
    assert (engine.totals.macs, engine.totals.params, engine.totals.cost_coverage) == (macs, params, 1)
    assert not engine.all_params_known


def test_unik3d_lacks_only_what_five_kernels_hide(corpus):
    engine = read_export([corpus / "unik3d-trt10"])
    assert engine.totals.macs == pytest.approx(95_107_408_212, rel=1e-3)
    assert engine.totals.params == 34_808_962 - 4 * 384 * 256 - 256
    assert [cost for cost in costs(engine) if None in cost] == [(None, None)] * 5


@pytest.mark.parametrize(
    ("case", "shapes", "macs", "params"),
    [
        ("residual_first_gemm", None, 6_553_600, 32_768),
        ("fused_qkv_batch1", None, 4 * 50 * 96 * 96 + 2 * 50 * 50 * 96, 36_864),
        ("trt11_window_attention", WINDOWS, 9_437_184, 4 * 65 * 64 + 2 * 16 * 16),
    ],
)
def test_reported_kernels(shared, case, shapes, macs, params):
    totals = read_export([shared / "reported" / case], shapes=shapes).totals
    assert (totals.macs, totals.params, totals.cost_coverage) == (macs, params, 1)


@pytest.mark.parametrize(
    "case",
    [
        "corpus/unik3d-trt10",
        "corpus/depth-anything-trt10/fp32",
        "corpus/alexnet-trt10-rebuild/a",
        "corpus/torchvision-trt10",
        "corpus/resnet18-torchtrt-rebuild/a",
        "corpus/resnet18-a100-qat-residual",
        "reported/trt11_window_attention",
    ],
)
def test_order_and_names_change_no_cost_of_a_recorded_engine(shared, case):
    engine = read_export([shared / case], shapes=WINDOWS if "window" in case else None)
    for seed in range(3):
        assert costs(scrambled(engine.measurement, random.Random(seed))) == costs(engine)


@st.composite
def layers_with_macs(draw):
    """Few sizes, so that dimensions often coincide."""
    batch, rows, inner, columns = (draw(st.sampled_from([2, 3, 4, 8])) for _ in range(4))
    x, y = tensor("x", [batch, rows, inner]), tensor("y", [batch, rows, columns])
    skip, bias = y | {"Name": "skip"}, tensor("b", [1, columns])
    matrix, product = tensor("w", [inner, columns]), batch * rows * inner * columns
    keys, values = tensor("k", [batch, inner, columns]), tensor("v", [batch, columns, inner])
    attended, mask = x | {"Name": "y"}, tensor("skip", [1, rows, columns])
    wide, narrow = tensor("x", [batch, inner, 2 * rows, 2]), tensor("y", [batch, columns, rows, 1])
    images = [wide, narrow | {"Name": "skip"}]
    described = {"Kernel": [2, 2], "Stride": [2, 2], "Weights": weights(0), "Bias": weights(0)}
    computed = [tensor("k", [columns, inner, 2, 2]), tensor("v", [columns])]
    transposed = [narrow | {"Name": "x"}, wide | {"Name": "skip"}], [wide | {"Name": "y"}]
    forms = [
        (layer("__myl_FcAdd_myl0_0", "fusion", [x, skip], [y]), product),
        (layer("m", "gemm", [x, skip], [y], Constants=[matrix, bias]), product),
        (layer("m", "gemm", [x, matrix, tensor("alpha", [1]), bias], [y]), product),
        (layer("m", "gemm", [x, keys], [y]), product),
        (layer("_gemm_mha_v2_myl0_0", "kgen", [x, keys, mask, values], [attended]), 2 * product),
        (layer("c", "CaskConvolution", images + computed, [narrow], **described), 4 * product),
        (
            layer(
                "c", "CaskDeconvolutionV2", *transposed, Kernel=[2, 2], Weights=weights(4 * inner * columns)
            ),
            4 * product,
        ),
    ]
    return deepcopy(draw(st.sampled_from(forms)))


@given(layers_with_macs(), st.randoms(use_true_random=False))
def test_order_and_names_change_no_cost_and_a_known_one_is_right(drawn, chance):
    built, macs = drawn
    engine = engine_of([built], bindings=("x", "skip", "k", "v", "y"))
    assert engine.layers[0].macs in (macs, None)
    assert costs(scrambled(engine.measurement, chance)) == costs(engine)


def fused(*shapes, name="__myl_FcAdd_myl0_0"):
    *read, written = shapes
    names = [f"in{at}" for at in range(len(read))]
    built = layer(name, "fusion", map(tensor, names, read), [tensor("y", written)])
    return costs(engine_of([built], bindings=(*names, "y")))[0]


def test_readings_that_differ_leave_the_cost_unknown():
    assert fused([10, 6], [10, 7], [10, 5]) == (None, None)


def test_readings_may_agree_on_the_macs_alone():
    """The second input is a residual beside a hidden weight, or the other operand."""
    assert fused([8, 8], [8, 5], [8, 5]) == (None, 8 * 8 * 5)
    assert fused([8, 8], [8, 5], [8, 5], name="__myl_Fc_myl0_0") == (0, 8 * 8 * 5)


def test_cross_attention_with_as_many_queries_as_a_head_is_wide():
    read = [tensor("v", [8, 77, 64]), tensor("k", [8, 64, 77]), tensor("q", [8, 64, 64])]
    built = layer("_gemm_mha_v2_myl0_0", "kgen", read, [tensor("y", [8, 64, 64])])
    assert engine_of([built]).totals.macs == 2 * 8 * 64 * 77 * 64


@pytest.mark.parametrize("order", ["qkv", "vkq", "kvq"])
def test_dynamic_cross_attention_takes_its_rows_from_the_queries(order):
    listed = {"q": [-1, -1, 32], "k": [-1, 32, -1], "v": [-1, -1, 32]}
    read = [tensor_11(name, listed[name]) for name in order]
    built = layer("_gemm_mha_v2_myl0_0", "kgen", read, [tensor_11("y", [-1, -1, 32])], Constants=[])
    engine = engine_of([built], inputs={"q": (4, 10, 32), "k": (4, 32, 7), "v": (4, 7, 32)})
    assert engine.totals.macs == 2 * 4 * 10 * 7 * 32


def test_a_lone_vector_beside_quantised_weights_may_be_their_scales():
    constants = [tensor_11("w", [8, 5], "Int8"), tensor_11("c", [1, 5], "Float")]
    engine = engine_of(
        [layer("m", "gemm", [tensor_11("x", [2, 8])], [tensor_11("y", [2, 5])], Constants=constants)]
    )
    assert (engine.totals.params, engine.all_params_known) == (40, False)
