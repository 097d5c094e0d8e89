import tracemalloc
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.model_costs import node_costs
from perfwatch.errors import InputError
from perfwatch.readers.export import read_export
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.onnx.model import read_model_graph
from tests.engine.synthetic import layer, layer_info, tensor, tensor_11
from tests.support import require

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_MACS = {
    "bvlc_alexnet": 654_560_384,
    "inception_v1": 1_431_556_352,
    "squeezenet": 349_151_936,
    "resnet50": 4_089_184_256,
    "shufflenet": 124_664_528,
    "vgg19": 19_632_062_464,
}
TORCHVISION_PARAMS = {"resnet50": 25_557_032, "vgg19": 143_667_240, "squeezenet": 1_235_496}


@pytest.fixture
def save(tmp_path):
    """Write a graph in ONNX's text syntax. A weight is its dimensions, or an array."""

    def save(text, opset=18, **weights):
        model = parser.parse_model(
            f'<ir_version: 9, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]> g {text}'
        )
        for name, value in weights.items():
            array = np.ones(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        for node in model.graph.node:
            node.name = f"/m.0/{node.output[0]}"
        onnx.save(model, tmp_path / "model")
        return tmp_path / "model"

    return save


def costs(path, **shapes):
    totals = read_export([path], shapes=shapes).totals
    return totals.params, totals.macs


@pytest.mark.parametrize("name", LIGHT_MACS)
def test_the_onnx_packages_models(name):
    params, macs = costs(LIGHT / f"light_{name}.onnx")
    assert macs == LIGHT_MACS[name]
    assert params == TORCHVISION_PARAMS.get(name, params)


@pytest.mark.parametrize("name", ["model.onnx", "model_quantized.onnx"])
def test_minilm(name, minilm):
    path = minilm(name)
    shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 128))
    # The published 22,713,216 parameters include a pooler, which this export lacks.
    assert costs(path, **shapes) == (22_713_216 - 384 * 385, 1_434_451_968)


def test_shapes_computed_inside_the_graph(save):
    path = save(
        """(float[B,S,8] x) => (float y) {
            s = Shape(x)  lead = Slice(s, zero, two)  t = Concat<axis=0>(lead, heads)
            ones = ConstantOfShape<value=int64[1] {1}>(four)  open = Equal(t, minus)
            kept = Where(open, ones, t)
            h = Reshape(x, t)  e = Expand(h, kept)  y = MatMul(e, w)
        }""",
        zero=[0],
        two=[2],
        four=[4],
        minus=[-1],
        heads=[2, -1],
        w=(4, 5),
    )
    assert costs(path, x=(3, 7, 8)) == (20, 3 * 7 * 2 * 4 * 5)
    open_shapes = read_export([path])
    assert (open_shapes.totals.params, open_shapes.totals.macs) == (20, None)
    assert "--shapes x:" in open_shapes.hints[0]


INT8 = {
    "s": np.float32(1),
    "z": np.int8(0),
    "w": np.ones((6, 2, 3, 3), np.int8),
    "m": np.ones((8, 5), np.int8),
}


@pytest.mark.parametrize(
    ("text", "weights", "params", "macs"),
    [
        (
            "(float[2,4,8,8] x) => (float y) {y = Conv<group=2, strides=[2,2]>(x, w, b)}",
            {"w": (6, 2, 3, 3), "b": (6,)},
            114,
            2 * 9 * 108,
        ),
        (
            "(float[1,4,9] x) => (float y) {y = Conv<dilations=[3]>(x, w, b)}",
            {"w": (1, 4, 3), "b": (1,)},
            13,
            3 * 12,
        ),
        (
            "(float[1,4,5,5] x) => (float y) {y = ConvTranspose<group=2, strides=[2,2]>(x, w)}",
            {"w": (4, 3, 2, 2)},
            48,
            25 * 48,
        ),
        ("(float[8,3] x) => (float y) {y = Gemm<transA=1, transB=1>(x, w)}", {"w": (5, 8)}, 40, 3 * 40),
        ("(float[2,1,3,4] x, float[5,4,6] k) => (float y) {y = MatMul(x, k)}", {}, 0, 10 * 3 * 4 * 6),
        ("(float[3,4] x, float[4] k) => (float y) {y = MatMul(x, k)}", {}, 0, 12),
        ("(int8[1,2,5,5] x) => (int8 y) {y = QLinearConv(x, s, z, w, s, z, s, z)}", INT8, 108, 9 * 108),
        ("(int8[1,2,5,5] x) => (int32 y) {y = ConvInteger(x, w, z, z)}", INT8, 108, 9 * 108),
        ("(int8[3,8] x) => (int8 y) {y = QLinearMatMul(x, s, z, m, s, z, s, z)}", INT8, 40, 120),
        (
            "(float[3,8] x) => (float y) {q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) "
            "v = DequantizeLinear(m, each) y = MatMul(d, v)}",
            INT8 | {"each": (5,)},
            40,
            120,
        ),
        (
            "(float[3,8] x) => (float y) {h = MatMul(x, w) t = Transpose(w) y = MatMul(h, t)}",
            {"w": (8, 5)},
            40,
            240,
        ),
        (
            "(float[7,2,4] x) => (float y) {y = LSTM<hidden_size=3>(x, w, r)}",
            {"w": (1, 12, 4), "r": (1, 12, 3)},
            84,
            14 * 84,
        ),
        ("(float[1,2,4,4] x) => (float y) {y = Resize(x, , up)}", {"up": (4,)}, 0, 0),
        (
            "(float[2,5,8] x) => (float y) {h = com.microsoft.Attention<num_heads=2>(x, w) "
            "g = com.microsoft.Gelu(h) y = com.microsoft.FusedMatMul<transB=1>(g, v)}",
            {"w": (8, 24), "v": (3, 8)},
            192 + 24,
            10 * 192 + 2 * 10 * 5 * 8 + 10 * 24,
        ),
        (
            "(float[2,5,8] x, float[2,7,8] k) => (float y) "
            "{y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, k)}",
            {},
            0,
            2 * 10 * 7 * 8,
        ),
        (
            "(float[3,32] x) => (float y) "
            "{y = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=32>(x, w, s)}",
            {"w": np.ones((4, 1, 16), np.uint8), "s": (4,)},
            128,
            3 * 128,
        ),
    ],
)
def test_operators(save, text, weights, params, macs):
    assert costs(save(text.replace("float y", "float[] y"), **weights)) == (params, macs)


@pytest.mark.parametrize(
    ("inputs", "call", "macs"),
    [
        (
            "float[2,4,5,8] q, float[2,2,7,8] k, float[2,2,7,6] v",
            "y = Attention(q, k, v)",
            2 * 4 * 5 * 7 * 14,
        ),
        (
            "float[2,5,32] q, float[2,7,16] k",
            "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k)",
            2 * 4 * 5 * 7 * 16,
        ),
        ("float[1,4,1,8] q, float[1,4,9,8] p", "y, a, b = Attention(q, q, q, , p, p)", 4 * 10 * 16),
    ],
)
def test_attention(save, inputs, call, macs):
    require(onnx.defs.has("Attention"), "needs onnx 1.18")
    assert costs(save(f"({inputs}) => (float[] y) {{{call}}}", opset=23))[1] == macs


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("bhid,bhjd->bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ik,...kj", (2, 3, 4, 5), (1, 3, 5, 6)),
        ("i, j -> ij", (3,), (4,)),
    ],
)
def test_einsum_against_numpy(save, equation, left, right):
    path = save(f'(float{list(left)} x) => (float[] y) {{y = Einsum<equation="{equation}">(x, w)}}', w=right)
    assert costs(path)[1] == np.einsum(equation, np.ones(left), np.ones(right)).sum()  # a 1 for each product


def test_einsum_chains_and_leaves_out_elementwise_work(save):
    path = save(
        """(float[2,3] x) => (float[] y) {
            h = Einsum<equation="ij,ij->ij">(x, x)  y = Einsum<equation="ij,jk,kl->il">(h, a, b)
        }""",
        a=(3, 4),
        b=(4, 5),
    )
    assert costs(path)[1] == 2 * 3 * 4 + 2 * 4 * 5


def test_shapes_pass_a_node_that_leaves_an_input_out(save):
    text = "(float[1,2,4,4] x) => (float[] y) {h = Resize(x, , up)  y = Conv(h, w)}"
    assert costs(save(text, up=np.float32([1, 1, 2, 2]), w=(3, 2, 1, 1))) == (6, 64 * 6)


def test_functions_count_at_each_calls_shapes(save):
    path = save(
        """(float[3,8] x) => (float[] y) {h = local.Dense<flip=0>(x, w)  y = local.Dense<flip=1>(h, w)}
        <domain: "local", opset_import: ["": 18]>
        Dense<flip>(a, b, bias) => (c) {c = Gemm<transB: int = @flip>(a, b, bias)}""",
        w=(8, 5),
    )
    assert costs(path) == (40, 240)


@pytest.mark.parametrize(("condition", "macs"), [({"c": True}, 120), ({"c": False}, 48), ({}, None)])
def test_a_branch_counts_only_when_it_is_certain(save, condition, macs):
    path = save(
        """(float[3,8] x, bool c) => (float[] y) {y = If(c) <
            then_branch = t () => (float[] p) {p = MatMul(x, w)},
            else_branch = e () => (float[] q) {q = MatMul(x, v)}
        >}""",
        w=(8, 5),
        v=(8, 2),
        **condition,
    )
    assert costs(path)[1] == macs


def test_a_custom_operator_makes_the_total_a_lower_bound(save):
    text = "(float[3,8] x) => (float[] y) <float[3,8] h> {h = local.Mystery(x)  y = MatMul(h, w)}"
    totals = read_export([save(text, w=(8, 5))]).totals
    assert (totals.macs, totals.cost_coverage) == (120, 0.5)


def test_external_data_need_not_be_there(save, tmp_path):
    path = save(
        "(float[3,8,8] x) => (float[] y) {h = Reshape(x, flat) y = MatMul(h, w)}", flat=[3, -1], w=(64, 500)
    )
    onnx.save(
        onnx.load_model_from_string(path.read_bytes()),
        path,
        save_as_external_data=True,
        all_tensors_to_one_file=False,
        size_threshold=0,
    )
    (tmp_path / "w").unlink()
    assert costs(path) == (32_000, 96_000)


def test_weights_are_not_loaded(tmp_path):
    weight = numpy_helper.from_array(np.ones((2048, 2048), np.float32), "w")
    nodes = [
        helper.make_node("Constant", [], ["c"], value=weight),
        helper.make_node("MatMul", ["w", "c"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes, "g", [], [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)], [weight]
    )
    onnx.save(helper.make_model(graph), tmp_path / "m.onnx")
    tracemalloc.start()
    try:
        model = load_without_weights(tmp_path / "m.onnx")
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert model.ByteSize() < 1000
    assert costs(tmp_path / "m.onnx") == (2 * 2048**2, 2048**3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ((LIGHT / "light_resnet50.onnx").read_bytes()[:40_000], "cut off"),
    ],
    ids=["empty", "page", "pointer", "cut"],
)
def test_a_bad_model_is_refused(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=f"m.onnx: .*{cause}"):
        read_export([tmp_path / "m.onnx"])


class TestWithAnEngine:
    @pytest.fixture
    def read(self, save, tmp_path):
        model = save(
            "(float[B,3] x) => (float[] y) {a = MatMul(x, u) r = Relu(a) b = MatMul(r, v) y = MatMul(b, w)}",
            u=(3, 8),
            v=(8, 16),
            w=(16, 4),
        )

        def read(layers):
            (tmp_path / "layers.json").write_text(layer_info(layers))
            return read_export([tmp_path / "layers.json"], onnx=model, shapes={"x": (2, 3)})

        return read

    TOTAL = 2 * (24 + 128 + 64)

    def test_each_node_goes_once_to_the_layer_that_multiplies(self, read):
        padded = tensor_11("p", [2, 4])
        engine = read(
            [
                layer("__myl_CastReplConc_myl0_1", "kgen", [tensor_11("x", [-1, 3])], [padded], ["/m.0/a"]),
                layer("g_myl0_2", "gemm", [padded], [tensor_11("a", [2, 8])], ["/m.0/a", "/m.0/r"]),
                layer(
                    "{ForeignNode[/m.0/b.../m.0/y]}", "Myelin", [tensor("a", [2, 8])], [tensor("y", [2, 4])]
                ),
            ]
        )
        assert [(layer.params, layer.macs) for layer in engine.layers] == [(0, 0), (24, 48), (192, 384)]
        assert (engine.totals.macs, engine.totals.params, engine.totals.cost_coverage) == (self.TOTAL, 216, 1)
        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(engine.measurement), type=Measurement)
        assert derive(stored).layers == engine.layers

    @pytest.mark.parametrize(
        ("name", "before"),
        list(
            product(
                ["/m.0/r + /m.0/b", "/m_0/b_myl3_1", "PWN(/m.0/r, PWN(/m.0/b))", "x || /m.0/b"], [True, False]
            )
        ),
    )
    def test_names_attribute_costs_too_and_the_unattributed_still_count(self, read, name, before):
        others = ["Reformatting CopyNode for Input Tensor 0 to /m.0/r + /m.0/b", "/m.0/b_1"]
        engine = read([*others, name] if before else [name, *others])
        assert {layer.name: layer.macs for layer in engine.layers if layer.macs} == {name: 256}
        assert (engine.totals.macs, engine.totals.cost_coverage) == (self.TOTAL, 1)

    def test_a_model_that_no_layer_names_is_pointed_out(self, read):
        assert any("No layer names" in hint for hint in read(["other"]).hints)

    def test_a_model_of_other_shapes_is_refused(self, corpus):
        with pytest.raises(InputError, match=r"not this engine's model.*32x3x224x224"):
            read_export([corpus / "resnet18-a100-fp16"], onnx=LIGHT / "light_resnet50.onnx")

    @pytest.mark.parametrize(
        ("shapes", "cause"), [({"z": (1,)}, "no input 'z'"), ({"x": (2, 4)}, "cannot be 2x4")]
    )
    def test_shapes_must_fit_the_model(self, read, tmp_path, shapes, cause):
        with pytest.raises(InputError, match=cause):
            read_export([tmp_path / "model"], shapes=shapes)


def test_a_plugin_with_no_domain_has_no_known_cost(save):
    assert costs(save("(float[3,4] x) => (y) { y = DCNv2(x, w) }", w=(4, 4))) == (16, None)


def test_a_norm_from_before_its_opset_keeps_its_shape(save):
    text = "(float[3,4] x) => (y) { n = LayerNormalization(x, g) y = MatMul(n, w) }"
    assert costs(save(text, opset=13, g=(4,), w=(4, 5))) == (24, 60)


def test_a_dequantised_bias_is_a_parameter(save):
    text = "(float[3,4] x) => (y) { p = MatMul(x, w) d = DequantizeLinear(b, s) y = Add(p, d) }"
    assert costs(save(text, w=(4, 5), b=np.ones(5, np.int32), s=np.float32(1))) == (25, 60)


def test_attentions_mask_is_no_parameter(save):
    text = "(float[1,2,5,8] x) => (y) { y = Attention(x, x, x, mask) }"
    assert costs(save(text, opset=23, mask=(5, 5))) == (0, 2 * 5 * 5 * 16)


@pytest.mark.parametrize("name", ["/m_0/y_myl0", "/m_0/y_0x1f", "k\x1e[ONNX Layer: /m.0/y]"])
def test_an_engine_with_no_bindings_gives_the_batch_and_attributes_by_name(save, tmp_path, name):
    model = save("(float[N,4] x) => (y) { y = MatMul(x, w) }", w=(4, 5))
    export = tmp_path / "layers.json"
    export.write_text(layer_info([layer(name, "Myelin", [tensor("x", [3, 4])], [tensor("y", [3, 5])])], ()))
    engine = read_export([export], onnx=model)
    assert (engine.totals.macs, engine.layers[0].macs) == (60, 60)


@pytest.mark.parametrize(
    ("case", "shapes", "macs", "params"),
    [
        ("dynamic_quantize_costs", {"batch": (2,)}, 245_760, 12_448),
        ("grouped_query_attention", {}, 196_608, 12_288),
    ],
)
def test_reported_models(shared, case, shapes, macs, params):
    totals = read_export([shared / f"reported/{case}/model.onnx"], shapes=shapes).totals
    assert (totals.macs, totals.params, totals.cost_coverage) == (macs, params, 1)


@pytest.mark.parametrize(
    "quantised",
    [
        "q = TRT_FP8QuantizeLinear(x, s)  h = TRT_FP8DequantizeLinear(q, s)",
        "q = local.TRT_INT4QuantizeLinear(x, s)  h = local.TRT_INT4DequantizeLinear(q, s)",
        "q, b = TRT_MXFP8DynamicQuantize(x)  h = TRT_MXFP8DequantizeLinear(q, b)",
        "q, b = TRT_FP4DynamicQuantize<axis=-1, block_size=16>(x, s)  h = DequantizeLinear(q, b)",
        "q, b = TRT_DynamicQuantize<block_shape=[1, 16]>(x)  h = TRT_BlockDequantize(q, b)",
        "q = TRT_BlockQuantize(x, s)  h = TRT_BlockDequantize(q, s)",
    ],
)
def test_tensorrts_quantisers_keep_shapes_and_weights(save, quantised):
    """The operators are those of onnx-tensorrt's onnxOpImporters.cpp, and Model Optimizer's placeholder."""
    text = f"(float[3,32] x) => (y) {{ {quantised}  v = TRT_FP4QDQ<block_size=16>(w)  y = MatMul(h, v) }}"
    totals = read_export([save(text, w=(32, 5), s=(3, 2))]).totals
    assert (totals.macs, totals.params, totals.cost_coverage) == (3 * 32 * 5, 32 * 5, 1)


GROUPED = "<num_heads=4, kv_num_heads=2>"
SELF, PROJECTED = 2 * 5 * 5 * 32, 5 * 32 * 96


@pytest.mark.parametrize(
    ("inputs", "call", "macs"),
    [
        ("float[1,5,64] q", f"GroupQueryAttention{GROUPED}(q)", SELF),
        ("float[1,5,64] q, float[1,2,7,8] p", f"GroupQueryAttention{GROUPED}(q, , , p, p)", 2 * 5 * 12 * 32),
        (
            "float[1,5,64] q, float[1,2,99,8] p",
            f"GroupQueryAttention{GROUPED}(q, , , p, p, n, n, w, w)",
            2 * 5 * 9 * 32,
        ),
        ("float[1,5,4,3,8] q", "MultiHeadAttention<num_heads=4>(q)", SELF),
        ("float[1,5,32] q, float[1,7,4,2,8] k", "MultiHeadAttention<num_heads=4>(q, k)", 2 * 5 * 7 * 32),
        (
            "float[1,5,96] q, float[1,4,99,8] p",
            "DecoderMaskedMultiHeadAttention(q, , , , , p, p, n)",
            2 * 5 * 14 * 32,
        ),
        (
            "float[1,5,96] q, float[1,4,99,8] p, int32[1] m",
            "DecoderMaskedMultiHeadAttention(q, , , , , p, p, m)",
            None,
        ),
        ("float[1,5,32] q", "Attention<num_heads=4>(q, w)", SELF + PROJECTED),
        ("uint8[1,5,32] q, float s", "QAttention<num_heads=4>(q, w, s, s, s)", SELF + PROJECTED),
        ("float[1,5,32] q", "DecoderMaskedSelfAttention<num_heads=4>(q, w)", SELF + PROJECTED),
        ("float[1,5,32] q, float[32,32] m", "QOrderedAttention(q, n, n, n, n, m, m, m)", SELF + PROJECTED),
        ("float[1,5,32] q, float[1,5,16] k", "TRT_QuantizedAttention(q, k, k)", SELF),
        # The data decide what these attend to.
        ("float[5,32] q", "PackedAttention<num_heads=4>(q, w)", None),
        ("float[5,4,3,8] q", "PackedMultiHeadAttention<num_heads=4>(q)", None),
        ("float[5,64] q", f"PagedAttention{GROUPED}(q)", None),
        ("float[1,5,64] q", f"SparseAttention{GROUPED}(q)", None),
        ("float[1,5,32] q", "LongformerAttention(q, w)", None),
        ("float[5,1,32] q", "DecoderAttention(q, q)", None),
        ("float[1,5,32] q, float[1,5,16] k", "LinearAttention<q_num_heads=4, kv_num_heads=2>(q, k, k)", None),
    ],
)
def test_foreign_attention_and_the_product_after_it(save, inputs, call, macs):
    """Shapes are as in the operators' schemas: 5 tokens, and 4 heads of 8."""
    text = f"({inputs}) => (y) {{ a = com.microsoft.{call}  y = MatMul(a, out) }}"
    path = save(text, w=(32, 96), out=(32, 3), n=np.int32(9))
    assert [cost.macs for cost in node_costs(read_model_graph(path))] == [macs, 5 * 32 * 3]
