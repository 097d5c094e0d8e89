"""Synthetic TensorRT 11 engines, whose dynamic dimensions stay -1."""

from tests.engine.synthetic import NHWC, engine_of, layer, tensor, tensor_11, weights


def kernel(name, layer_type, source, target, constants=()):
    constants = [tensor_11(f"{name}_{index}", dims) for index, dims in enumerate(constants)]
    return layer(
        name, layer_type, [tensor_11(*source)], [tensor_11(*target, "Half", NHWC)], Constants=constants
    )


STEM = [
    kernel("__myl_CastReplConc_myl0_1", "kgen", ("x", [-1, 3, 8, 8]), ("a", [-1, 4, 8, 8])),
    kernel(
        "conv_myl0_2",
        "correlation",
        ("a", [-1, 4, 8, 8]),
        ("b", [-1, 96, 2, 2]),
        [[96, 4, 4, 4], [1, 96, 1, 1]],
    ),
]


def macs(layers, batch=8):
    return [layer.macs for layer in engine_of(layers, inputs={"x": (batch, 3, 8, 8)}).layers]


def test_the_batch_reaches_convolutions_and_products_through_views():
    tokens = kernel("__myl_TranResh_myl0_3", "kgen", ("b", [-1, 96, 2, 2]), ("c", [4, -1, 96]))
    product = kernel("fc_myl0_4", "gemm", ("c", [-1, 96]), ("y", [-1, 10]), [[96, 10]])
    assert macs([*STEM, tokens, product]) == [0, 8 * 4 * 96 * 64, 0, 8 * 4 * 96 * 10]


def test_without_shapes_the_macs_are_unknown_and_the_rest_is_known():
    engine = engine_of(STEM)
    assert (engine.totals.macs, engine.totals.params, engine.totals.reformat_count) == (None, 96 * 65, 1)
    assert any("--shapes" in hint for hint in engine.hints)


def test_a_slice_of_channels_and_a_concatenation_keep_the_batch():
    half = kernel("c1_myl0_3", "correlation", ("b", [-1, 48, 2, 2]), ("c", [-1, 8, 2, 2]), [[8, 48, 1, 1]])
    joined = kernel(
        "c2_myl0_4", "correlation", ("unwritten", [-1, 104, 2, 2]), ("y", [-1, 8, 2, 2]), [[8, 104, 1, 1]]
    )
    assert macs([*STEM, half, joined])[2:] == [8 * 4 * 8 * 48, 8 * 4 * 8 * 104]


def test_a_dimension_with_two_readings_stays_unknown():
    windows = kernel("__myl_SlicReshTran_myl0_3", "kgen", ("b", [-1, 96, 2, 2]), ("c", [-1, 2, 96]))
    product = kernel("fc_myl0_4", "gemm", ("c", [-1, 96]), ("y", [-1, 10]), [[96, 10]])
    assert macs([*STEM, windows, product])[-1] is None


def test_a_part_of_fused_qkv_is_not_taken_for_the_whole():
    fused = kernel("qkv_myl0_3", "gemm", ("b", [-1, 96]), ("c", [3, -1, 96]), [[3, 96, 96]])
    views = [tensor_11("c", dims) for dims in ([-1, 4, 32], [-1, 32, 4], [-1, 4, 32])]
    attention = layer("_gemm_mha_v2_myl0_4", "kgen", views, [tensor_11("y", [-1, 4, 32])])
    assert macs([*STEM, fused, attention])[2:] == [32 * 96 * 288, 2 * 32 * 4 * 96]


def test_dynamic_height_and_width_follow_the_convolutions_geometry():
    keys = {
        "Kernel": [3, 3],
        "Stride": [2, 2],
        "PrePadding": [1, 1],
        "PostPadding": [1, 1],
        "Weights": weights(432),
    }
    conv = layer(
        "c", "CaskConvolution", [tensor("x", [-1, 3, -1, -1])], [tensor("y", [-1, 16, -1, -1])], **keys
    )
    assert macs([conv], batch=2) == [2 * 4 * 4 * 432]


def test_int8_images_in_blocks_of_channels():
    blocked = "(NC/32HW32) Thirty-two wide channel vectorized format"

    def image(name, channels, size):
        return tensor_11(name, [-1, channels, size, size], "Int8", blocked)

    def split(name, blocks, size):
        strides = [blocks * 32 * size**2, 32 * size**2, 1, 32 * size, 32]
        return tensor_11(name, [-1, blocks, 32, size, size], "Int8", blocked) | {"Strides": strides}

    source, nodes = tensor_11("x", [-1, 3, 8, 8], "Float"), ["x_QuantizeLinear", "x_cast_to_fp16"]
    stored = [tensor_11("w", [64, 32, 3, 3], "Int8")]
    layers = [
        layer("__myl_CastMulMinMaxRounReplConcResh_myl0_1", "kgen", [source], [split("a", 1, 8)], nodes),
        layer("conv_myl0_2", "correlation", [image("a", 32, 8)], [image("b", 64, 4)], Constants=stored),
        layer("__myl_Silu_myl0_3", "kgen", [split("b", 2, 4)], [split("y", 2, 4)]),
    ]
    engine = engine_of(layers, inputs={"x": (5, 3, 8, 8)})
    assert engine.totals.macs == 5 * 4 * 4 * 64 * 32 * 9
    assert [layer.kind for layer in engine.layers] == ["reformat", "convolution", "other"]
    assert engine.layers[2].bytes_moved == 2 * 5 * 64 * 4 * 4
