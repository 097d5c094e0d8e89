import pytest

from perfwatch.engine.attention import unfused_attentions
from perfwatch.readers.export import read_export
from tests.engine.synthetic import engine_of, layer, tensor

ROWS, SCORES, HEADS = [4, 50, 1], [4, 50, 50], [4, 50, 16]
FIRST = layer("qk", "gemm", [tensor("q", HEADS), tensor("k", [4, 16, 50])], [tensor("s", SCORES)])
SECOND = layer("pv", "gemm", [tensor("v", HEADS), tensor("p", SCORES)], [tensor("y", HEADS)])


def between(name, layer_type="kgen", read="s", wrote="p"):
    return layer(name, layer_type, [tensor(read, SCORES)], [tensor(wrote, SCORES)])


@pytest.mark.parametrize(
    ("case", "count"),
    [("depth-anything-trt10/fp32", 12), ("depth-anything-trt10/fp16", 0), ("unik3d-trt10", 0)],
)
def test_real_transformers(corpus, case, count):
    layers = read_export([corpus / case]).layers
    found = unfused_attentions(layers)
    assert [[layers[at].type for at in block] for block in found] == [["gemm", "kgen", "gemm"]] * count


@pytest.mark.parametrize(
    "middle",
    [
        [between("__myl_MaxSubExpSumDivMul_myl0_1")],
        [between("mask", "ElementWise", wrote="m"), between("soft", "CudaSoftMax", read="m")],
        [
            layer("__myl_MaxrSubExpSum_myl0_1", "kgen", [tensor("s", SCORES)], [tensor("sum", ROWS)]),
            layer("__myl_DivMul_myl0_2", "kgen", [tensor("sum", ROWS)], [tensor("p", SCORES)]),
        ],
    ],
)
def test_a_softmax_in_any_form(middle):
    layers = engine_of([FIRST, *middle, SECOND]).layers
    assert unfused_attentions(layers) == [tuple(range(len(layers)))]


def test_it_takes_a_softmax_and_two_products_of_activations():
    softmax = between("__myl_MaxSubExpSumDivMul_myl0_1")
    linear = FIRST | {"Inputs": FIRST["Inputs"][:1], "Constants": FIRST["Inputs"][1:]}
    for layers in (
        [FIRST, between("attention/__myl_Relu"), SECOND],
        [linear, softmax, SECOND],
        [FIRST, softmax],
    ):
        assert unfused_attentions(engine_of(layers).layers) == []
