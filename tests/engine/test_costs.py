"""Costs from the layer info, against counts made one multiplication at a time."""

import math
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.synthetic import NHWC, engine_of, layer, step, tensor, tensor_11, weights

small = st.integers(1, 3)
axes = st.lists(
    st.fixed_dictionaries(
        {
            "size": st.integers(5, 7),
            "Kernel": small,
            "Stride": small,
            "Dilation": st.integers(1, 2),
            "PrePadding": st.integers(0, 1),
            "PostPadding": st.integers(0, 1),
        }
    ),
    min_size=1,
    max_size=3,
)


def window_starts(axis):
    last = axis["size"] + axis["PostPadding"] - 1
    starts = range(-axis["PrePadding"], last + 1, axis["Stride"])
    return [start for start in starts if start + axis["Dilation"] * (axis["Kernel"] - 1) <= last]


def connections(channels_in, channels_out, groups):
    pairs = product(range(channels_in), range(channels_out))
    return [(i, o) for i, o in pairs if i * groups // channels_in == o * groups // channels_out]


@given(axes, st.integers(1, 2), small, st.integers(1, 2), st.integers(1, 2), st.data())
def test_convolutions(axes, batch, groups, group_in, group_out, data):
    form = data.draw(st.sampled_from(["plain", "weights as input", "pooled", "transposed", "TensorRT 11"]))
    channels_in, channels_out = groups * group_in, groups * group_out
    kernel = [axis["Kernel"] for axis in axes]
    each_weight = list(product(connections(channels_in, channels_out, groups), *map(range, kernel)))
    windows = [window_starts(axis) for axis in axes]
    expected = sum(1 for _ in product(range(batch), each_weight, *windows))

    wide = [batch, channels_in, *(axis["size"] for axis in axes)]
    narrow = [batch, channels_out, *map(len, windows)]
    stored = 0 if form == "weights as input" else len(each_weight)
    keys = {key: [axis[key] for axis in axes] for key in axes[0] if key != "size"}
    keys |= {"Groups": groups, "Weights": weights(stored), "Bias": weights(channels_out)}
    if form == "pooled":
        pooled = [batch, channels_out] + [1] * len(axes)
        keys = {f"Conv{key}": value for key, value in keys.items()}
        built = layer("c", "ConvActPool", [tensor("x", wide)], [tensor("y", pooled)], **keys)
    elif form == "transposed":
        keys["ParameterType"] = "Convolution"
        built = layer("c", "CaskDeconvolutionV2", [tensor("x", narrow)], [tensor("y", wide)], **keys)
    elif form == "TensorRT 11":
        constants = [tensor_11("w", [channels_out, group_in, *kernel]), tensor_11("alpha", [1])]
        built = layer(
            "c", "correlation", [tensor_11("x", wide)], [tensor_11("y", narrow)], Constants=constants
        )
    else:
        built = layer("c", "CaskConvolution", [tensor("x", wide)], [tensor("y", narrow)], **keys)

    totals = engine_of([built]).totals
    assert (totals.macs, totals.flops) == (expected, 2 * expected)
    if form != "TensorRT 11":
        assert totals.params == stored + channels_out


@given(st.lists(small, max_size=2), *[st.integers(2, 5)] * 3, st.booleans(), st.booleans(), st.data())
def test_matrix_products(batch, rows, inner, columns, flip_left, flip_right, data):
    form = data.draw(st.sampled_from(["activations", "under Inputs", "under Constants", "unlisted"]))
    left = tensor("x", [*batch, *((inner, rows) if flip_left else (rows, inner))], "Half")
    right = tensor("__mye1_dconst", (columns, inner) if flip_right else (inner, columns), "Half")
    extras = [tensor("__mye2_alpha", [1], "Float"), tensor("bias_constantHalf", [1, columns], "Half")]
    result = [tensor("y", [*batch, rows, columns], "Half")]
    built, params = {
        "activations": (layer("m", "CaskGemmMatrixMultiply", [left, right], result), 0),
        "under Inputs": (layer("m", "gemm", [left, right, *extras], result), (inner + 1) * columns),
        "under Constants": (
            layer("m", "gemm", [left], result, Constants=[right, *extras]),
            (inner + 1) * columns,
        ),
        "unlisted": (layer("m", "gemm", [left], result), inner * columns),
    }[form]

    engine = engine_of([built])
    assert engine.totals.macs == sum(1 for _ in product(*map(range, (*batch, rows, inner, columns))))
    assert engine.totals.params == params
    assert engine.all_params_known == (form != "unlisted")


@given(small, st.integers(2, 5), st.integers(2, 5), st.integers(6, 7), st.integers(6, 7), st.booleans())
def test_fused_attention(heads, queries, keys, depth, value_depth, masked):
    mask = [tensor_11("mask", [1, 1, queries, keys], "Bool")] if masked else []
    inputs = [tensor_11("x", [heads, queries, depth]), tensor_11("k", [heads, depth, keys]), *mask]
    inputs.append(tensor_11("v", [heads, keys, value_depth]))
    built = layer("_gemm_mha_v2_myl0_3", "kgen", inputs, [tensor_11("y", [heads, queries, value_depth])])
    (attention,) = engine_of([built]).layers
    pairs = list(product(range(heads), range(queries), range(keys)))
    assert attention.kind == "attention"
    assert attention.macs == len([*product(pairs, range(depth)), *product(pairs, range(value_depth))])


def test_fully_connected_layer():
    keys = {"Weights": weights(5120), "Bias": weights(10)}
    built = layer(
        "fc", "CublasFullyConnected", [tensor("x", [4, 8, 8, 8])], [tensor("y", [4, 10, 1, 1])], **keys
    )
    assert (engine_of([built]).totals.params, engine_of([built]).totals.macs) == (5130, 4 * 5120)


def test_stacked_qkv_weights():
    constants = [tensor_11("w", [3, 96, 96]), tensor_11("a", [1], "Float"), tensor_11("b", [3, 1, 96])]
    built = layer(
        "qkv", "gemm", [tensor_11("x", [49, 96])], [tensor_11("y", [3, 49, 96])], Constants=constants
    )
    totals = engine_of([built]).totals
    assert (totals.params, totals.macs) == (288 * 96 + 288, 49 * 96 * 288)


def test_quantisation_scales_are_not_parameters():
    per_channel = [
        tensor_11(name, [1, 64, 1, 1], dtype)
        for name, dtype in zip("abc", ["Float", "Float", "Half"], strict=True)
    ]
    constants = [tensor_11("w", [64, 32, 3, 3], "FP8", NHWC), *per_channel]
    built = layer(
        "c",
        "correlation",
        [tensor_11("x", [1, 32, 8, 8])],
        [tensor_11("y", [1, 64, 8, 8])],
        Constants=constants,
    )
    assert engine_of([built]).totals.params == 64 * 32 * 9 + 64


def test_a_shared_constant_counts_once_but_is_read_twice():
    def tied(name, source, target):
        return layer(
            name,
            "gemm",
            [tensor_11(source, [2, 8])],
            [tensor_11(target, [2, 8])],
            Constants=[tensor_11("w", [8, 8])],
        )

    engine = engine_of([tied("a", "x", "h"), tied("b", "h", "y")])
    assert [(layer.params, layer.weight_bytes) for layer in engine.layers] == [(64, 128), (0, 128)]


def test_bytes_moved_include_padding_residual_and_weights():
    nhwc8 = "Channel major FP16 format where channel % 8 == 0"
    inputs = [tensor("x", [1, 3, 4, 4], nhwc8), tensor("skip", [1, 9, 4, 4], nhwc8)]
    keys = {"Kernel": [1, 1], "Weights": weights(27, "Int8"), "Bias": weights(9)}
    (built,) = engine_of(
        [layer("c", "CaskConvolution", inputs, [tensor("y", [1, 9, 4, 4], nhwc8)], **keys)]
    ).layers
    assert built.bytes_moved == (8 + 16 + 16) * 16 * 2 + 27 + 9 * 4


@pytest.mark.parametrize("layer_type", ["PluginV3", "Myelin", "DLA", "custom_layer", "NewInTensorRT12"])
def test_hidden_work_is_unknown_and_lowers_the_coverage(layer_type):
    known = step("c", "CaskConvolution", "x", "h", Kernel=[1, 1], Weights=weights(64))
    layers = [known, step("p", layer_type, "h", "y", NewKey=[1])]
    by_time, by_count = engine_of(layers, [("c", 1.0), ("p", 3.0)]), engine_of(layers)
    assert (by_time.layers[1].macs, by_time.layers[1].params) == (None, None)
    assert by_time.layers[1].exported["NewKey"] == [1]
    assert (by_time.totals.macs, by_time.totals.cost_coverage, by_count.totals.cost_coverage) == (
        1024,
        0.25,
        0.5,
    )
    assert any("--onnx" in hint for hint in by_time.hints)


def test_totals_are_unknown_rather_than_zero():
    totals = engine_of([step("r", "Reformat", "x", "h"), step("p", "Myelin", "h", "y")]).totals
    assert (totals.params, totals.macs, totals.flops) == (None, None, None)


def test_a_size_past_belief_is_unknown():
    huge = step(
        "c", "CaskConvolution", "x", "y", dims=[2**40] * 4, Kernel=[1, 1], Weights=weights(math.factorial(9))
    )
    assert engine_of([huge]).totals.macs is None


def totals_of(*layers):
    totals = engine_of(list(layers)).totals
    return totals.params, totals.macs


@pytest.mark.parametrize(
    ("layer_type", "keys", "positions"),
    [
        ("CaskConvolution", {"Weights": weights(54)}, 6 * 6),
        ("CaskConvolution", {"Kernel": [3, 3]}, 6 * 6),
        ("Novel", {"ParameterType": "Deconvolution", "Kernel": [3, 3], "Weights": weights(54)}, 8 * 8),
    ],
)
def test_a_convolution_with_few_keys(layer_type, keys, positions):
    ends = [tensor("x", [1, 3, 8, 8])], [tensor("y", [1, 2, 6, 6])]
    assert totals_of(layer("c", layer_type, *ends, **keys)) == (54, 54 * positions)


def test_a_bias_is_not_taken_for_a_filter_that_arrives_as_an_input():
    read = [tensor_11("x", [1, 4, 8, 8]), tensor_11("w", [6, 4, 4, 4])]
    keys = {"Outputs": [tensor_11("y", [1, 6, 2, 2])], "Constants": [tensor_11("b", [1, 6, 1, 1])]}
    assert totals_of(layer("c", "correlation", read, **keys)) == (6, 384 * 4)
    assert totals_of(layer("c", "correlation", read[:1], **keys))[1] is None


def test_a_matrix_that_nothing_writes_is_a_weight_whatever_its_name():
    read = [tensor("x", [6, 8]), tensor("onnx::MatMul_7", [1, 8, 5])]
    assert totals_of(layer("m", "gemm", read, [tensor("y", [2, 3, 5])])) == (40, 6 * 40)


@pytest.mark.parametrize(
    ("name", "layer_type"),
    [("k_myl0_1", "kgen"), ("__myl_MatmAdd_myl0_1", "kgen"), ("a", "BitLinear"), ("a", "FusedNormLinear")],
)
def test_a_layer_that_may_multiply_has_no_known_cost(name, layer_type):
    assert totals_of(step(name, layer_type, "x", "y")) == (None, None)


def test_fused_attention_is_known_by_its_name_under_any_tactic():
    read = [tensor_11("q", [6, 5, 4]), tensor_11("k", [6, 4, 7]), tensor_11("v", [6, 7, 3])]
    fused = layer("_gemm_mha_v2_myl0_3", "kgen", read, [tensor_11("y", [6, 5, 3])], TacticName="sm80_x")
    assert totals_of(fused) == (0, 6 * 5 * 7 * (4 + 3))


@pytest.mark.parametrize(
    ("read", "written", "keys", "macs"),
    [
        ([2, 30], [2, 10], {"Kernel": [1, 1], "Weights": weights(300)}, 2 * 300),
        ([2, 3, 10], [2, 4, 8], {"Kernel": [3, 1], "Weights": weights(36)}, 2 * 8 * 36),
        ([2, 3, 10], [2, 4, 8], {"Kernel": [3, 1], "Weights": weights(36), "OutMaps": 4}, 2 * 8 * 36),
        ([2, 6, 8], [2, 4, 8], {"Kernel": [3, 1], "Weights": weights(12)}, 4 * 8 * 12),
    ],
    ids=["product", "1D", "1D with OutMaps", "implicit batch"],
)
def test_a_kernel_with_more_axes_than_its_tensors_show(read, written, keys, macs):
    assert (
        totals_of(layer("c", "CaskConvolution", [tensor("x", read)], [tensor("y", written)], **keys))[1]
        == macs
    )


@pytest.mark.parametrize(
    ("layer_type", "read", "written", "precision"),
    [
        ("fusion", ["Float", "Half"], "Float", "FP16"),
        ("CaskConvolution", ["Half", "Int8"], "Half", "INT8"),
        ("kgen", ["Int64", "Half"], "Float", "FP16"),
        ("Gather", ["Int64"], "Half", "FP16"),
        ("Gather", ["Int64"], "Int64", "INT64"),
        ("DynamicQuantizeMatMul", ["Float"], "Float", "INT8"),
        ("MatMulIntegerToFloat", ["UInt8", "Float"], "Float", "INT8"),
    ],
)
def test_precision_is_that_of_the_work_not_of_a_residual_or_an_index(layer_type, read, written, precision):
    inputs = [tensor(f"x{at}", [4, 8], dtype) for at, dtype in enumerate(read)]
    name = "__myl_FcAdd_myl0_0" if layer_type == "fusion" else "a"
    built = layer(name, layer_type, inputs, [tensor("y", [4, 8], written)])
    assert engine_of([built]).layers[0].precision == precision
