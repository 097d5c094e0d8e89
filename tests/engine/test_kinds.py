import pytest

from tests.engine.synthetic import engine_of, layer, step, tensor


@pytest.mark.parametrize(
    ("name", "layer_type", "kind"),
    [
        ("QuantizeLinear_2", "Reformat", "reformat"),
        ("Cast_68", "MyelinReformat", "reformat"),
        ("Reformatting CopyNode for Input Tensor 0 to Conv_5", "NoOp", "noop"),
        ("Reformatting CopyNode by name alone", "ElementWise", "other"),
        ("__myl_CastReplConc_myl0_1", "kgen", "reformat"),
        ("__myl_Move_myl0_1", "kgen", "reformat"),
        ("__myl_ResTra_0x1f", "kgen", "reformat"),
        ("__myl_bb1_3_TranResh_myl2_7", "kgen", "reformat"),
        ("__myl_SiluMulCast_myl0_3", "kgen", "other"),
        ("__myl_ReshTranReshEtc_myl0_3", "kgen", "other"),
        ("__myl_Fc_myl0_14", "fusion", "matmul"),
        ("__mye1_0_myl0_0", "shape_call", "noop"),
        ("[trainStation1]", "TrainStation", "other"),
        ("{a,b,c}", "DLA", "opaque"),
        ("nms", "PluginV2", "plugin"),
        ("n", "ReorderInput", "reformat"),
        ("n", "ReorderOutput", "reformat"),
        ("n", "Transpose", "other"),
        ("n", "FusedConv", "convolution"),
        ("n", "ConvTranspose", "deconvolution"),
        ("n", "FusedMatMul", "matmul"),
        ("n", "GlobalAveragePool", "pooling"),
        ("n", "MultiHeadAttention", "attention"),
    ],
)
def test_the_type_decides(name, layer_type, kind):
    assert engine_of([step(name, layer_type, "x", "y")]).layers[0].kind == kind


def test_a_generated_resize_is_no_reshape():
    resize = layer("__myl_Res_myl1_0", "kgen", [tensor("x", [1, 8, 4, 4])], [tensor("y", [1, 8, 8, 8])])
    assert engine_of([resize]).totals.reformat_count == 0


def test_a_cast_of_a_shape_is_no_reformat():
    cast = layer("cast_hvar^1i64_myl0_7", "cast", [tensor("a", [1], "Int64")], [tensor("b", [1], "Int64")])
    assert engine_of([cast]).layers[0].kind == "noop"


def test_a_generated_quantise_is_a_reformat_only_when_it_stands_alone():
    alone = step("__myl_MulMinMaxRounCast_myl0_1", "kgen", "x", "h", nodes=["x_QuantizeLinear"])
    fused = step("__myl_SiluMulCast_myl0_2", "kgen", "h", "y", nodes=["/act/Mul", "h_QuantizeLinear"])
    assert [layer.is_reformat for layer in engine_of([alone, fused]).layers] == [True, False]


def test_names_decide_only_without_types_and_then_zero_time_is_none():
    rows = [
        ("Reformatting CopyNode for Input Tensor 0 to a", 0.25),
        ("Reformatting CopyNode for Output Tensor 0 to a", 0.0),
        ("conv input reformatter 0", 0.5),
        ("data to nvm", 1.0),
        ("{conv,relu,pool}", 8.0),
        ("prob from nvm", 2.0),
    ]
    names = [name for name, _ in rows]
    timed = engine_of(names, rows).totals
    assert (timed.reformat_count, timed.reformat_ms) == (4, 3.75)
    assert engine_of(names).totals.reformat_count == 5
    assert (timed.params, timed.macs, timed.cost_coverage) == (None, None, 0)


@pytest.mark.parametrize(
    ("reads", "writes", "is_reformat"),
    [("Float", "Half", True), ("Double", "Float", True), ("Int64", "Float", False), ("Float", "Bool", False)],
)
def test_a_cast_between_float_types_is_a_reformat(reads, writes, is_reformat):
    cast = layer("/Cast", "Cast", [tensor("a", [4, 8], reads)], [tensor("b", [4, 8], writes)])
    assert engine_of([cast]).layers[0].is_reformat is is_reformat


def test_a_kernel_that_reads_nothing_is_no_reformat():
    fill = layer("__myl_Repl_myl0_1", "kgen", [], [tensor("zeros", [64, 32])])
    assert engine_of([fill]).totals.reformat_count == 0
