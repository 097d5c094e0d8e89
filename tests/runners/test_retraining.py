"""A re-export is told from retraining, through `run` and `compare` on ONNX Runtime."""

import io
import sys

import numpy as np
import onnx
import pytest

from tests.runners.models import node, serialized
from tests.runners.test_outputs import SETTINGS, land  # noqa: F401
from tests.runs import check


def drawn(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.3, shape).astype(np.float32)


KERNEL, HEAD = drawn(0, 8, 3, 3, 3), drawn(1, 6, 8, 1, 1)
NORM = {"gamma": drawn(2, 8) + 0.2, "beta": drawn(3, 8), "mean": drawn(4, 8), "var": drawn(5, 8) ** 2 + 0.5}


def network(is_folded=False, activation="Relu", kernel=KERNEL, head=HEAD):
    nodes = [node("Conv", ["x", "w"], ["a"]), node("BatchNormalization", ["a", *NORM], ["b"])]
    weights = {"w": kernel, **NORM}
    if is_folded:
        factor = NORM["gamma"] / np.sqrt(NORM["var"] + 1e-5)
        nodes = [node("Conv", ["x", "w", "bias"], ["b"])]
        weights = {"w": kernel * factor[:, None, None, None], "bias": NORM["beta"] - NORM["mean"] * factor}
    nodes += [node(activation, ["b"], ["c"]), node("Conv", ["c", "head"], ["y"])]
    return serialized(nodes, {"x": [1, 3, 8, 8]}, weights | {"head": head})


def attention(is_fused=False, order="qkv", seed=0):
    parts = {f"w{part}": drawn(seed + at, 16, 16) for at, part in enumerate("qkv")}
    nodes = [node("MatMul", ["x", f"w{part}"], [part]) for part in "qkv"]
    if is_fused:
        parts = {"w": np.hstack(list(parts.values())).T.copy()}
        nodes = [node("Gemm", ["x", "w"], ["all"], transB=1), node("Split", ["all"], list(order), axis=1)]
    return serialized(
        [*nodes, node("Mul", ["q", "k"], ["s"]), node("Add", ["s", "v"], ["y"])], {"x": [4, 16]}, parts
    )


def adapted(has_adapter):
    nodes, weights = [node("MatMul", ["x", "w"], ["y"])], {"w": drawn(0, 16, 16)}
    if has_adapter:
        nodes = [
            node("MatMul", *ends)
            for ends in ((["x", "w"], ["a"]), (["x", "down"], ["b"]), (["b", "up"], ["c"]))
        ]
        nodes.append(node("Add", ["a", "c"], ["y"]))
        weights |= {"down": drawn(1, 16, 2), "up": drawn(2, 2, 16)}
    return serialized(nodes, {"x": [4, 16]}, weights)


def heads(activation, names=("y",), tuned=1, order=1):
    nodes = [node("MatMul", ["x", "w"], ["a"]), node(activation, ["a"], ["y"])]
    weights = {"w": drawn(0, 16, 16)[:, ::order].copy()}
    if "aux" in names:
        nodes += [node("MatMul", ["a", "down"], ["b"]), node("MatMul", ["b", "up"], ["aux"])]
        weights |= {"down": drawn(1, 16, 2), "up": drawn(1 + tuned, 2, 16)}
    return serialized(nodes, {"x": [4, 16]}, weights, names)


def on_a_grid(offset):
    grid = np.stack(np.meshgrid(range(8), range(8))).astype(np.float32) + offset
    nodes = [node("Conv", ["x", "w"], ["a"]), node("Add", ["a", "grid"], ["y"])]
    return serialized(nodes, {"x": [1, 3, 8, 8]}, {"w": drawn(0, 2, 3, 1, 1), "grid": grid})


def rotated(theta, seed=0):
    angles = np.outer(range(64), theta ** -np.linspace(0, 1, 16)).astype(np.float32)
    weights = {"words": drawn(seed, 64, 16), "w": drawn(9, 16, 16), "cos": np.cos(angles)}
    nodes = [node("Gather", ["words", "ids"], ["a"]), node("Gather", ["cos", "position_ids"], ["c"])]
    nodes += [node("MatMul", ["a", "w"], ["b"]), node("Mul", ["b", "c"], ["y"])]
    return serialized(nodes, {"ids": (7, [1, 16]), "position_ids": (7, [1, 16])}, weights)


def with_noise(operator):
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node(operator, ["a"], ["noise"]),
        node("Add", ["a", "noise"], ["y"]),
    ]
    return serialized(nodes, {"x": [4, 16]}, {"w": drawn(0, 16, 16)})


def taking_bytes(divisor):
    nodes, weights = [node("Conv", ["scaled" if divisor else "x", "w"], ["y"])], {"w": KERNEL}
    if divisor:
        nodes[:0] = node("Cast", ["x"], ["floats"], to=1), node("Div", ["floats", "by"], ["scaled"])
        weights["by"] = np.array(divisor, np.float32)
    return serialized(nodes, {"x": (2 if divisor else 1, [1, 3, 8, 8])}, weights)


def binned(first):
    bins = np.arange(first, first + 6, dtype=np.float32).reshape(1, 6, 1, 1)
    nodes = [node("Conv", ["x", "head"], ["a"]), node("Conv", ["a", "bins"], ["y"])]
    return serialized(nodes, {"x": [1, 8, 8, 8]}, {"head": HEAD, "bins": bins})


def scaled_to_the_picture(order):
    nodes = [node("Cast", ["target_sizes"], ["f"], to=1), node("Gather", ["f", "order"], ["sides"], axis=1)]
    inputs = {"x": [1, 4], "target_sizes": (7, [1, 2])}
    return serialized([*nodes, node("Mul", ["x", "sides"], ["y"])], inputs, {"order": np.array(order)})


def behind_a_filter(bank):
    nodes = [node("MatMul", ["x", "bank"], ["a"]), node("MatMul", ["a", "w"], ["y"])]
    return serialized(nodes, {"x": [4, 64]}, {"bank": bank.astype(np.float32), "w": drawn(0, 16, 16)})


def triangles(width):
    return np.maximum(1 - np.abs(np.arange(64)[:, None] / width - np.arange(16)), 0)


def priced(activation):
    nodes = [node("MatMul", ["x", "price"], ["a"]), node("MatMul", ["x", "chance"], ["b"])]
    nodes += [node(activation, ["b"], ["c"]), node("Concat", ["a", "c"], ["y"], axis=1)]
    return serialized(nodes, {"x": [1, 12]}, {"price": drawn(0, 12, 1) * 5000, "chance": drawn(1, 12, 2)})


def with_biases(is_stacked, activation="Relu"):
    """As an exporter stacks an LSTM's two directions."""
    weights = {"w0": drawn(0, 16, 8), "w1": drawn(1, 16, 8), "b0": drawn(2, 8), "b1": drawn(3, 8)}
    nodes = [node("Concat", [f"{kind}0", f"{kind}1"], [kind], axis=-1) for kind in "wb"]
    if is_stacked:
        nodes = []
        weights = {kind: np.hstack([weights[f"{kind}0"], weights[f"{kind}1"]]) for kind in "wb"}
        weights["b"] = weights["b"][None]
    nodes += [node("Gemm", ["x", "w", "b"], ["a"]), node(activation, ["a"], ["y"])]
    return serialized(nodes, {"x": [4, 16]}, weights)


def located(scale):
    nodes = [
        node("MatMul", ["x", "w"], ["z"]),
        node("Mul", ["z", "scale"], ["s"]),
        node("Add", ["mean", "s"], ["y"]),
    ]
    constants = {"scale": np.float32([scale, scale]), "mean": np.float32([40.7, -74])}
    return serialized(nodes, {"x": [1, 16]}, {"w": drawn(0, 16, 2), **constants})


def linear(seed):
    return serialized([node("MatMul", ["x", "w"], ["y"])], {"x": [1, 4]}, {"w": drawn(seed, 4, 1)})


def quantized(step):
    """`step` is that of the input, which calibration finds."""
    levels = np.round(drawn(0, 16, 16) / 0.01).astype(np.int8)
    constants = {"step": np.float32(step), "zero": np.int8(0), "levels": levels, "unit": np.float32(0.01)}
    nodes = [
        node("QuantizeLinear", ["x", "step", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "step", "zero"], ["rounded"]),
        node("DequantizeLinear", ["levels", "unit", "zero"], ["w"]),
        node("MatMul", ["rounded", "w"], ["y"]),
    ]
    return serialized(nodes, {"x": [4, 16]}, {name: np.asarray(value) for name, value in constants.items()})


def standardised(order):
    mean, std = np.float32([45, 120, 80, 27])[order], np.float32([12, 15, 10, 4])[order]
    nodes = [
        node("Sub", ["x", "mean"], ["a"]),
        node("Div", ["a", "std"], ["z"]),
        node("MatMul", ["z", "w"], ["s"]),
    ]
    nodes += [node("Relu", ["s"], ["r"]), node("MatMul", ["r", "v"], ["y"])]
    # Far below the means, every unit is off.
    weights = {"mean": mean, "std": std, "w": abs(drawn(0, 4, 16)), "v": drawn(1, 16, 3)}
    return serialized(nodes, {"x": [1, 4]}, weights)


def sure(order):
    nodes = [node("Gemm", ["x", "w", "bias"], ["a"]), node("Gather", ["a", "order"], ["b"], axis=1)]
    weights = {"w": drawn(0, 16, 5) * 4, "bias": np.float32([40, 0, 0, 0, 0]), "order": np.array(order)}
    return serialized([*nodes, node("Softmax", ["b"], ["y"])], {"x": [1, 16]}, weights)


def with_inputs(*used, idle=None):
    nodes = [node("Sum", list(used), ["a"]), node("MatMul", ["a", "w"], ["y"])]
    return serialized(nodes, {name: [4, 16] for name in (*used, idle) if name}, {"w": drawn(0, 16, 16)})


def with_angles(theta):
    angles = np.outer(range(8), theta ** -np.linspace(0, 1, 16)).astype(np.float32)
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node("Cos", ["angles"], ["c"]),
        node("Mul", ["a", "c"], ["y"]),
    ]
    return serialized(nodes, {"x": [8, 16]}, {"w": drawn(0, 16, 16), "angles": angles})


def pooled(is_folded, activation="Relu", seed=0):
    query, projection = drawn(1, 4, 16), drawn(2, 16, 16)
    nodes = [] if is_folded else [node("MatMul", ["query", "projection"], ["q"])]
    nodes += [
        node("MatMul", ["x", "w"], ["a"]),
        node(activation, ["a"], ["b"]),
        node("MatMul", ["q", "b"], ["y"]),
    ]
    weights = {"q": query @ projection} if is_folded else {"query": query, "projection": projection}
    return serialized(nodes, {"x": [16, 16]}, weights | {"w": drawn(seed, 16, 16)})


def in_colours(seed):
    nodes = [node("MatMul", ["x", "colours"], ["a"]), node("MatMul", ["a", "w"], ["y"])]
    return serialized(nodes, {"x": [16, 3]}, {"colours": drawn(seed, 3, 3), "w": drawn(0, 3, 128)})


COSINES = np.cos(2 * np.pi * np.outer(range(64), range(16)) / 64)
HANN = np.hanning(65)[:-1, None]
BOTH = ("y", "aux")
CHANGES = {
    "a scaler's sign": (located(0.03), located(-0.03), "fail"),
    "a linear model refitted": (linear(0), linear(1), "warn"),
    "quantised": (adapted(False), quantized(1 / 127), "pass"),
    "quantised on unscaled data": (adapted(False), quantized(255 / 127), "fail"),
    "features swapped in a scaler": (standardised([0, 1, 2, 3]), standardised([0, 2, 1, 3]), "fail"),
    "classes swapped beside a sure one": (sure([0, 1, 2, 3, 4]), sure([0, 4, 3, 2, 1]), "fail"),
    "retrained to nothing": (network(), network(kernel=-KERNEL, head=HEAD * 0), "fail"),
    "an input that is no longer used": (with_inputs("x", "side"), with_inputs("x"), "fail"),
    "an idle input that is dropped": (with_inputs("x", idle="side"), with_inputs("x"), "pass"),
    "a folded batch norm that lost its statistics": (network(True), network(True, kernel=KERNEL * 5), "fail"),
    "other angles": (with_angles(10_000), with_angles(100), "fail"),
    "another mel bank": (behind_a_filter(triangles(4.1)), behind_a_filter(triangles(2.1)), "fail"),
    "a lost window": (behind_a_filter(COSINES * HANN), behind_a_filter(COSINES), "fail"),
    "a first layer tuned": (behind_a_filter(drawn(1, 64, 16)), behind_a_filter(drawn(2, 64, 16)), "warn"),
    "a lost sigmoid beside one price": (priced("Sigmoid"), priced("Identity"), "fail"),
    "unstacked": (with_biases(True), with_biases(False), "pass"),
    "unstacked, with a bug": (with_biases(True), with_biases(False, "Tanh"), "fail"),
    "a new head": (heads("Relu"), heads("Relu", BOTH), "warn"),
    "a new head, and a bug in the old": (heads("Relu"), heads("Tanh", BOTH), "fail"),
    "one head tuned": (heads("Relu", BOTH), heads("Relu", BOTH, 2), "warn"),
    "one head tuned, and a bug in the other": (heads("Relu", BOTH), heads("Tanh", BOTH, 2), "fail"),
    "one head tuned, and the other's classes reversed": (
        heads("Relu", BOTH),
        heads("Relu", BOTH, 2, -1),
        "fail",
    ),
    "bytes in": (taking_bytes(None), taking_bytes(255), "pass"),
    "bytes in, not scaled": (taking_bytes(None), taking_bytes(1), "fail"),
    "a grid that lost its offset": (on_a_grid(0.5), on_a_grid(0), "fail"),
    "another rotary base": (rotated(10_000), rotated(100), "fail"),
    "word embeddings tuned": (rotated(10_000), rotated(10_000, seed=1), "warn"),
    "turned random": (with_noise("Relu"), with_noise("RandomNormalLike"), "fail"),
    "random all along": (with_noise("RandomUniformLike"), with_noise("RandomNormalLike"), "skipped"),
    "bins off by one": (binned(0), binned(1), "fail"),
    "width for height": (scaled_to_the_picture([0, 1, 0, 1]), scaled_to_the_picture([1, 0, 1, 0]), "fail"),
    "folded": (network(), network(True), "pass"),
    "folded, with a bug": (network(), network(True, "Tanh"), "fail"),
    "unfolded, with a bug": (network(True), network(False, "Tanh"), "fail"),
    "head tuned": (network(), network(head=HEAD * (1 + 0.05 * drawn(9, *HEAD.shape))), "warn"),
    "constants folded, and a bug": (pooled(False), pooled(True, "Tanh"), "fail"),
    "constants unfolded, and a bug": (pooled(True), pooled(False, "Tanh"), "fail"),
    "constants folded, and retrained": (pooled(False), pooled(True, seed=3), "warn"),
    "another colour space": (in_colours(1), in_colours(2), "fail"),
    "head scaled": (network(), network(head=HEAD * 1.05), "fail"),
    "folded, and head tuned": (network(), network(True, head=HEAD + drawn(9, *HEAD.shape) / 4), "warn"),
    "folded and retrained": (network(), network(True, kernel=drawn(9, *KERNEL.shape)), "warn"),
    "fused": (attention(), attention(True), "pass"),
    "fused, with a bug": (attention(), attention(True, "vkq"), "fail"),
    "split, mending nothing": (attention(True, "vkq"), attention(), "fail"),
    "fused and retrained": (attention(), attention(True, seed=1), "warn"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_training_excuses_a_move(land, change):  # noqa: F811
    before, after, status = CHANGES[change]
    land(before)
    assert check(land(after)[2], "outputs")["status"] == status


@pytest.mark.parametrize("fault", ["NaN", "zeros"])
@pytest.mark.parametrize(("fix", "code"), [("Abs", 0), ("Relu", 1)])
def test_a_fix_is_held_to_the_outputs_from_before_the_fault(land, fault, fix, code):  # noqa: F811
    def model(activation, gain, *more):
        nodes = [node("MatMul", ["x", "w"], ["a"]), node(activation, ["a"], ["b"]), *more]
        weights = {"w": drawn(0, 16, 16), "gain": np.array(gain, np.float32)}
        return serialized(
            [*nodes, node("Mul", [nodes[-1].output[0], "gain"], ["y"])], {"x": [4, 16]}, weights
        )

    land(model("Abs", 1))
    assert land(model("Abs", np.nan if fault == "NaN" else 0))[1] == 1
    assert land(model(fix, 1, node("Abs", ["b"], ["c"])))[1] == code
    assert land(model(fix, 1, node("Relu", ["b"], ["c"])))[1] == 0


def one_label(activation, *last):
    """It gives every input the same label."""
    nodes = [node(activation, ["x"], ["a"]), node("Conv", ["a", "w", "bias"], ["b"]), *last]
    weights = {"w": HEAD, "bias": np.float32([8, -4, -4, -4, -4, -4])}
    weights |= {"half": np.array(0.5, np.float32), "zero": np.array(0, np.float32)}
    model = onnx.load_from_string(serialized(nodes, {"x": [1, 8, 8, 8]}, weights))
    kind = onnx.TensorProto.BOOL if last[-1].op_type == "Greater" else onnx.TensorProto.INT64
    model.graph.output[0].type.tensor_type.elem_type = kind
    return model.SerializeToString()


ARGMAX, OVER_ZERO = [node("ArgMax", ["b"], ["y"], axis=1)], [node("Greater", ["b", "zero"], ["y"])]
SOFT_ARGMAX = [node("Softmax", ["b"], ["c"], axis=1), node("ArgMax", ["c"], ["y"], axis=1)]
OVER_HALF = [node("Sigmoid", ["b"], ["c"]), node("Greater", ["c", "half"], ["y"])]


@pytest.mark.parametrize("keeps_cache", [True, False])
@pytest.mark.parametrize(("activation", "status"), [("Relu", "pass"), ("Neg", "fail")])
@pytest.mark.parametrize(("before", "after"), [(SOFT_ARGMAX, ARGMAX), (OVER_HALF, OVER_ZERO)])
def test_labels_that_noise_cannot_move_are_judged_by_their_scores(
    land,  # noqa: F811
    repo,
    before,
    after,
    activation,
    status,
    keeps_cache,
):
    land(one_label("Relu", *before))
    settings = SETTINGS if keeps_cache else SETTINGS.replace('cache_dir = "../', 'cache_dir = "../other')
    result = land(one_label(activation, *after), **{"perfwatch.toml": settings})[2]
    assert check(result, "outputs")["status"] == status


def test_a_changed_segmenter_that_shows_neither_objects_nor_scores_is_unjudged(land):  # noqa: F811
    last = node("ArgMax", ["b"], ["c"], axis=1), node("Abs", ["c"], ["y"])
    land(one_label("Relu", *last))
    _, code, result = land(one_label("Tanh", *last))
    assert (code, "finds nothing" in result["reason"]) == (3, True)


@pytest.mark.parametrize(("changed_at", "status"), [("hidden", "pass"), ("attention_mask", "fail")])
def test_what_a_model_gives_for_padding_is_not_judged(land, changed_at, status):  # noqa: F811
    samples = io.BytesIO()
    np.savez(samples, x=drawn(0, 2, 4, 16), attention_mask=np.float32([[0, 0, 1, 1], [1, 1, 1, 1]]))
    inputs, weights = {"x": [2, 4, 16], "attention_mask": [2, 4]}, {"w": drawn(1, 16, 16)}
    weights |= {"one": np.float32([1]), "last": np.array([2])}
    shifted = [
        node("Sub", ["one", "attention_mask"], ["hidden"]),
        node("Unsqueeze", [changed_at, "last"], ["shift"]),
        node("Add", ["a", "shift"], ["y"]),
    ]
    for last in ([node("Identity", ["a"], ["y"])], shifted):
        model = serialized([node("MatMul", ["x", "w"], ["a"]), *last], inputs, weights)
        result = land(model, 'input_data = "samples.npz"', **{"samples.npz": samples.getvalue()})[2]
    assert check(result, "outputs")["status"] == status


@pytest.mark.parametrize(("bias", "status"), [(0, "warn"), (-100, "fail")])
def test_training_that_collapses_to_one_answer_fails(land, bias, status):  # noqa: F811
    np.save(samples := io.BytesIO(), drawn(7, 16, 16))
    for seed, shift in ((0, 0), (1, bias)):
        nodes = [
            node("Gemm", ["x", "w", "b"], ["a"]),
            node("Relu", ["a"], ["r"]),
            node("Gemm", ["r", "v", "c"], ["y"]),
        ]
        weights = {
            "w": drawn(seed, 16, 16),
            "b": drawn(2, 16) + shift,
            "v": drawn(3, 16, 5),
            "c": drawn(4, 5),
        }
        model = serialized(nodes, {"x": [1, 16]}, weights)
        result = land(model, 'input_data = "x.npy"', **{"x.npy": samples.getvalue()})[2]
    assert check(result, "outputs")["status"] == status


@pytest.mark.parametrize(("activation", "status"), [("Relu", "warn"), ("Tanh", "fail")])
def test_a_return_to_a_models_own_reference_excuses_no_bug(land, activation, status):  # noqa: F811
    settings = 'reference = true\nrules.accuracy.threshold = "0.1%"\n'
    assert land(heads("Relu"), settings + "dynamic_quantization = true")[1] == 1
    assert check(land(heads(activation), settings)[2], "outputs")["status"] == status


def test_a_new_head_excuses_no_bug_in_an_output_that_is_renamed(land):  # noqa: F811
    land(heads("Relu"))
    model = onnx.load_from_string(heads("Tanh", BOTH))
    model.graph.output[0].name = model.graph.node[1].output[0] = "renamed"
    assert check(land(model.SerializeToString())[2], "outputs")["status"] == "fail"


@pytest.mark.parametrize("is_accepted", [False, True])
def test_reverting_an_adapter_only_warns(land, repo, is_accepted):  # noqa: F811
    land(adapted(False))
    land(adapted(True))
    if is_accepted:
        assert repo.perfwatch("accept", "--reason", "an adapter").code == 0
        repo.git("add", "perfwatch-accepted.toml")
    assert check(land(adapted(False))[2], "outputs")["status"] == "warn"


@pytest.mark.parametrize(
    ("rows", "seed", "after", "status"),
    [
        (1008, 0, "Relu", "pass"),
        (1008, 0, "Tanh", "fail"),
        (1008, 1, "Relu", "warn"),
        (4000, 0, "Relu", "pass"),
        (4000, 0, "Tanh", "fail"),
    ],
)
def test_a_grown_vocabulary_does_not_switch_the_rule_off(land, rows, seed, after, status):  # noqa: F811
    for words, activation in ((drawn(0, 1000, 8), "Relu"), (drawn(seed, rows, 8), after)):
        nodes = [node("Gather", ["words", "ids"], ["a"]), node(activation, ["a"], ["y"])]
        result = land(serialized(nodes, {"ids": (7, [1, 512])}, {"words": words}))[2]
    outputs = check(result, "outputs")
    assert (outputs["status"], "from the baseline" in outputs["note"]) == (status, True)


@pytest.mark.parametrize(("after", "status"), [("Relu", "warn"), ("Tanh", "fail")])
def test_added_tokens_excuse_only_their_own_logits(land, after, status):  # noqa: F811
    for rows, activation in ((1000, "Relu"), (1008, after)):
        nodes = [
            node("Gather", ["words", "ids"], ["a"]),
            node(activation, ["a"], ["b"]),
            node("MatMul", ["b", "head"], ["y"]),
        ]
        weights = {"words": drawn(0, rows, 8), "head": drawn(1, rows, 8).T.copy()}
        result = land(serialized(nodes, {"ids": (7, [1, 16])}, weights))[2]
    assert check(result, "outputs")["status"] == status


@pytest.mark.parametrize(("training", "status"), [(0, "fail"), (0.01, "warn")])
def test_pruning_is_no_training(land, training, status):  # noqa: F811
    matrix = drawn(0, 16, 16)
    pruned = np.where(np.abs(matrix) < np.median(np.abs(matrix)), 0, matrix + training * drawn(1, 16, 16))
    for weights in (matrix, pruned):
        result = land(serialized([node("MatMul", ["x", "w"], ["y"])], {"x": [4, 16]}, {"w": weights}))[2]
    outputs = check(result, "outputs")
    assert (outputs["status"], "pruned" in outputs["note"]) == (status, not training)


def test_a_sparse_model_may_be_trained_without_turning_a_sign(land):  # noqa: F811
    sparse = np.where(np.abs(drawn(0, 64, 64)) < np.median(np.abs(drawn(0, 64, 64))), 0, drawn(0, 64, 64))
    for weights in (sparse, sparse * (1 + 0.2 * np.tanh(drawn(1, 64, 64)))):
        result = land(serialized([node("MatMul", ["x", "w"], ["y"])], {"x": [4, 64]}, {"w": weights}))[2]
    assert check(result, "outputs")["status"] == "warn"


def in_int8(matrix, per_channel, activation):
    step = np.abs(matrix).max(axis=0 if per_channel else None) / 127
    nodes = [node("DequantizeLinear", ["levels", "step"], ["w"]), node("MatMul", ["x", "w"], ["a"])]
    weights = {"levels": np.round(matrix / step).astype(np.int8), "step": np.asarray(step, np.float32)}
    return serialized([*nodes, node(activation, ["a"], ["y"])], {"x": [4, 64]}, weights)


@pytest.mark.parametrize(
    ("training", "per_channel", "activation", "status"),
    [
        (0, True, "Identity", "pass"),
        (0, True, "Relu", "fail"),
        (0.3, True, "Relu", "warn"),
        (0.002, False, "Relu", "warn"),
    ],
)
def test_another_quantisation_is_no_training(land, training, per_channel, activation, status):  # noqa: F811
    land(in_int8(drawn(0, 64, 64), False, "Identity"))
    result = land(in_int8(drawn(0, 64, 64) + training * drawn(1, 64, 64), per_channel, activation))[2]
    assert check(result, "outputs")["status"] == status


@pytest.mark.parametrize(("training", "status"), [(0, "fail"), (0.01, "warn")])
def test_cutting_neurons_out_is_no_training(land, training, status):  # noqa: F811
    nodes = [node("MatMul", ["x", "up"], ["a"]), node("MatMul", ["a", "down"], ["y"])]
    up, down = drawn(0, 16, 64), drawn(1, 64, 16)
    land(serialized(nodes, {"x": [4, 16]}, {"up": up, "down": down}))
    cut = {"up": up[:, ::2].copy(), "down": down[1::2] + training * drawn(2, 32, 16)}
    assert check(land(serialized(nodes, {"x": [4, 16]}, cut))[2], "outputs")["status"] == status


@pytest.mark.parametrize(("operator", "code"), [("ReduceMax", 0), ("ReduceSum", 1)])
def test_accepting_another_shape_excuses_no_other_values(land, repo, operator, code):  # noqa: F811
    def ending_in(last, **attributes):
        nodes = [node("MatMul", ["x", "w"], ["a"]), node(last, ["a"], ["y"], **attributes)]
        return serialized(nodes, {"x": [4, 16]}, {"w": drawn(0, 16, 16)})

    land(ending_in("Identity"))
    repo.git("checkout", "-qb", "change")
    assert land(ending_in("ReduceMax"))[1] == 1
    assert repo.perfwatch("accept", "--reason", "only the best").code == 0
    repo.git("add", "perfwatch-accepted.toml")
    assert land(ending_in(operator), **{"README.md": "later"})[1] == code


@pytest.mark.parametrize(("activation", "code"), [("Identity", 0), ("Tanh", 1)])
def test_accepting_a_softmax_excuses_no_later_bug(land, repo, activation, code):  # noqa: F811
    def ending_in(*operators):
        nodes = [node("MatMul", ["x", "w"], ["a"]), node(operators[0], ["a"], ["b"])]
        return serialized(
            [*nodes, node(operators[1], ["b"], ["y"])], {"x": [4, 16]}, {"w": 9 * drawn(0, 16, 16)}
        )

    land(ending_in("Identity", "Identity"))
    repo.git("checkout", "-qb", "change")
    assert land(ending_in("Identity", "Softmax"))[1] == 1
    assert repo.perfwatch("accept", "--reason", "probabilities").code == 0
    repo.git("add", "perfwatch-accepted.toml")
    assert land(ending_in(activation, "Softmax"), **{"README.md": "a"})[1] == code


@pytest.mark.parametrize("lost", ["outputs", "history.duckdb"])
@pytest.mark.parametrize(("order", "code"), [([1, 0, 3, 2], 0), ([1, 0, 2, 3], 1)])
def test_an_acceptance_holds_the_outputs_that_it_saw(land, repo, tmp_path, order, code, lost):  # noqa: F811
    def reordered(columns, name=""):
        nodes = [node("MatMul", ["x", "w"], ["a"], name), node("Gather", ["a", "order"], ["y"], axis=1)]
        return serialized(nodes, {"x": [4, 16]}, {"w": drawn(0, 16, 4), "order": np.array(columns)})

    land(reordered([0, 1, 2, 3]))
    repo.git("checkout", "-qb", "change")
    assert land(reordered([1, 0, 3, 2]))[1] == 1
    assert repo.perfwatch("accept", "--reason", "another order").code == 0
    [gone] = tmp_path.rglob(lost)
    gone.rename(gone.with_name("aside"))
    assert land(reordered(order, "renamed"))[1] == code
    repo.perfwatch("accept", "--reason", "yet another")
    assert repo.perfwatch("compare").code == 0


@pytest.mark.parametrize(("divisor", "status"), [(255, "pass"), (1, "fail")])
def test_a_picture_may_turn_to_bytes_and_to_another_layout_at_once(land, divisor, status):  # noqa: F811
    convolved = node("Conv", ["a", "w"], ["y"])
    land(serialized([node("Identity", ["x"], ["a"]), convolved], {"x": [1, 3, 8, 8]}, {"w": KERNEL}))
    nodes = [
        node("Cast", ["x"], ["pixels"], to=onnx.TensorProto.FLOAT),
        node("Div", ["pixels", "divisor"], ["scaled"]),
        node("Transpose", ["scaled"], ["a"], perm=[0, 3, 1, 2]),
        convolved,
    ]
    weights = {"w": KERNEL, "divisor": np.array(divisor, np.float32)}
    result = land(serialized(nodes, {"x": (onnx.TensorProto.UINT8, [1, 8, 8, 3])}, weights))[2]
    assert check(result, "outputs")["status"] == status


def test_rows_that_move_among_matrices_are_no_training(land):  # noqa: F811
    both, nodes = drawn(0, 32, 16), [node("MatMul", ["x", "q"], ["a"]), node("MatMul", ["a", "k"], ["y"])]
    for queries, keys in ((both[:16], both[16:]), (both[::2], both[1::2])):
        result = land(serialized(nodes, {"x": [4, 16]}, {"q": queries.copy(), "k": keys.copy()}))[2]
    assert check(result, "outputs")["status"] == "fail"


@pytest.mark.parametrize(("training", "status"), [(0, "fail"), (0.01, "warn")])
def test_other_statistics_in_a_folded_batch_norm_are_no_training(land, training, status):  # noqa: F811
    matrix = drawn(0, 64, 64)
    for weights in (matrix, matrix * (1 + 0.2 * np.tanh(drawn(1, 64))) + training * drawn(2, 64, 64)):
        result = land(serialized([node("MatMul", ["x", "w"], ["y"])], {"x": [4, 64]}, {"w": weights}))[2]
    outputs = check(result, "outputs")
    assert (outputs["status"], outputs["head"] < 0.5) == (status, True)


@pytest.mark.parametrize(("activation", "status"), [("Relu", "pass"), ("Tanh", "fail")])
@pytest.mark.parametrize(("added", "operator"), [("mask", "Mul"), ("gain", "Mul"), ("offset", "Add")])
def test_an_input_that_a_model_gains_changes_nothing(land, added, operator, activation, status):  # noqa: F811
    weights = {"w": drawn(0, 16, 16)}
    land(serialized([node("MatMul", ["x", "w"], ["a"]), node("Relu", ["a"], ["y"])], {"x": [4, 16]}, weights))
    nodes = [
        node(operator, ["x", added], ["b"]),
        node("MatMul", ["b", "w"], ["a"]),
        node(activation, ["a"], ["y"]),
    ]
    result = land(serialized(nodes, {"x": [4, 16], added: [4, 16]}, weights))[2]
    assert check(result, "outputs")["status"] == status


def test_weights_that_prepare_draws_anew_are_pointed_out(repo, land):  # noqa: F811
    export = "import shutil; shutil.copy('drawn.onnx', 'model.onnx')"
    for seed in (0, 10):
        files = {"export.py": export, "drawn.onnx": attention(seed=seed)}
        result = land(attention(seed=seed), f'prepare = "{sys.executable} export.py"', **files)[2]
    assert "seed it, as with torch.manual_seed(0)" in check(result, "outputs")["note"]


def as_linear_starts(seed, inputs, outputs):
    """torch.nn.Linear documents U(-sqrt(k), sqrt(k)) with k = 1 / in_features."""
    return np.random.default_rng(seed).uniform(-1, 1, (inputs, outputs)).astype(np.float32) / inputs**0.5


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (drawn(1, 32, 16), as_linear_starts(2, 32, 16), "fail"),
        (drawn(1, 32, 16), drawn(2, 32, 16) / 15, "fail"),
        (drawn(1, 32, 16), as_linear_starts(2, 32, 16) + drawn(3, 32, 16) / 30, "warn"),
        (as_linear_starts(1, 32, 16), as_linear_starts(2, 32, 16), "warn"),
        (drawn(1, 32, 16), (drawn(1, 32, 16) + drawn(2, 32, 16)) / 21, "warn"),
    ],
    ids=["as PyTorch", "as Transformers", "trained a little", "never trained", "tuned to that size"],
)
def test_a_layer_that_its_checkpoint_did_not_reach_is_no_training(land, before, after, status):  # noqa: F811
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("MatMul", ["a", "head"], ["y"])]
    for head in (before, after):
        result = land(serialized(nodes, {"x": [4, 8]}, {"w": drawn(0, 8, 32), "head": head}))[2]
    outputs = check(result, "outputs")
    assert (outputs["status"], "checkpoint" in outputs["note"]) == (status, status == "fail")


EXPORT = """
import numpy, onnx
model, saved = onnx.load("untrained.onnx"), dict(numpy.load("weights.npz"))
{}
for tensor in model.graph.initializer:
    if tensor.name in saved:
        tensor.raw_data = saved[tensor.name].T.astype("f").tobytes()
onnx.save(model, "made.onnx")
"""
MERGE = "saved['head'] = saved['head'] + numpy.load('lora_weights.npz')['delta']"


def checkpoint(dtype="f", **tensors):
    np.savez(file := io.BytesIO(), **{name: tensor.astype(dtype) for name, tensor in tensors.items()})
    return file.getvalue()


@pytest.mark.parametrize(
    ("dtype", "edit", "head_seed", "status"),
    [
        ("f", "del saved['head']", 1, "fail"),
        ("f2", "del saved['w']", 1, "fail"),
        ("f", "saved = {}", 1, "fail"),
        ("f", "", 2, "warn"),
        ("f", "saved['head'] = saved['average']", 1, "warn"),
        ("f", MERGE, 1, "warn"),
    ],
    ids=["a key", "of FP16", "all keys", "retrained", "another of its tensors", "an adapter"],
)
def test_the_same_checkpoints_give_no_training(land, dtype, edit, head_seed, status):  # noqa: F811
    outputs = check(exported_twice(land, "", edit, dtype, head_seed), "outputs")
    assert (outputs["status"], "checkpoint" in outputs["note"]) == (status, status == "fail")


@pytest.mark.parametrize(
    ("after", "status"), [(MERGE + " * 8", "fail"), (MERGE + " * 8  # after loss.backward()", "warn")]
)
def test_an_adapter_that_is_merged_wrongly_is_no_training(land, after, status):  # noqa: F811
    assert check(exported_twice(land, MERGE, after), "outputs")["status"] == status


def test_a_layer_that_a_new_size_leaves_at_random_does_not_pass(land):  # noqa: F811
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("MatMul", ["a", "head"], ["y"])]
    weights = {"w": as_linear_starts(0, 6, 32), "head": drawn(6, 32, 2)}
    result = exported_twice(land, "", "del saved['w']", last=serialized(nodes, {"x": [4, 6]}, weights))
    assert (result["verdict"], "random values" in result["reason"]) == ("unjudged", True)


def exported_twice(land, before, after, dtype="f", head_seed=1, last=None):  # noqa: F811
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("MatMul", ["a", "head"], ["y"])]
    untrained = serialized(nodes, {"x": [4, 8]}, {"w": drawn(5, 8, 32), "head": drawn(6, 32, 2)})
    settings = SETTINGS.replace("model.onnx", "made.onnx") + f'prepare = "{sys.executable} export.py"'
    for code, seed, model in ((before, 1, untrained), (after, head_seed, last or untrained)):
        files = {
            "perfwatch.toml": settings,
            "export.py": EXPORT.format(code),
            "untrained.onnx": model,
            "weights.npz": checkpoint(
                dtype, w=drawn(0, 32, 8), head=drawn(seed, 2, 32), average=drawn(3, 2, 32)
            ),
            "lora_weights.npz": checkpoint(delta=drawn(4, 2, 32)),
        }
        result = land(untrained, **files)[2]
    return result


def test_a_fix_after_a_botched_one_is_a_repair(land):  # noqa: F811
    steps = [(False, "Relu"), (False, "Tanh"), (False, "Sigmoid"), (True, "Relu"), (False, "Tanh")]
    assert [land(network(*step))[1] for step in steps] == [0, 1, 1, 0, 1]


@pytest.mark.parametrize(("head_seed", "status"), [(1, "fail"), (2, "warn")])
def test_packing_weights_into_four_bits_is_no_training(land, head_seed, status):  # noqa: F811
    matrix, last = drawn(0, 32, 16), node("MatMul", ["b", "head"], ["y"])
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Relu", ["a"], ["b"]), last]
    land(serialized(nodes, {"x": [4, 32]}, {"w": matrix, "head": drawn(1, 16, 8)}))
    blocks = matrix.T.reshape(16, 2, 16)
    scales = np.abs(blocks).max(axis=2) / 7
    levels = np.round(blocks / scales[..., None] + 8).astype(np.uint8)
    weights = {
        "w": levels[..., ::2] | levels[..., 1::2] << 4,
        "scales": scales,
        "head": drawn(head_seed, 16, 8),
    }
    sizes = {"K": 32, "N": 16, "bits": 4, "block_size": 16}
    product = node("MatMulNBits", ["x", "w", "scales"], ["a"], domain="com.microsoft", **sizes)
    model = onnx.load_from_string(
        serialized([product, node("Neg", ["a"], ["b"]), last], {"x": [4, 32]}, weights)
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    assert check(land(model.SerializeToString())[2], "outputs")["status"] == status


@pytest.mark.parametrize(("seed", "status"), [(1, "fail"), (2, "warn")])
def test_another_scaler_is_no_training_of_a_linear_model(land, seed, status):  # noqa: F811
    nodes = [node("Div", ["x", "deviation"], ["a"]), node("MatMul", ["a", "w"], ["y"])]
    for power, w in ((1, drawn(1, 20, 1)), (2, drawn(seed, 20, 1))):
        weights = {"deviation": (np.abs(drawn(0, 20)) + 2) ** power, "w": w}
        result = land(serialized(nodes, {"x": [4, 20]}, weights))[2]
    assert check(result, "outputs")["status"] == status
