import pytest

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.model_graph import ModelGraph, ModelWeight, Node
from perfwatch.gate.explain.model_changes import describe_model_changes
from perfwatch.gate.explain.provenance import compare_provenance


def graph(operators, opset=17, dtype="FP32"):
    nodes = [Node(f"n{at}", op, ((1, 8),), ((1, 8),)) for at, op in enumerate(operators.split())]
    return ModelGraph(
        nodes=tuple(nodes), weights=(ModelWeight((8, 8), dtype), ModelWeight((), "FP32")), opset=opset
    )


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (graph("Conv Relu Conv Relu Gemm"), []),
        (graph("Conv Softplus Conv Softplus Gemm"), ["2 Relu → Softplus"]),
        (graph("Conv Relu Cast Cast Conv Relu Gemm"), ["added 2 Cast"]),
        (graph("Conv Conv Relu Gemm Softmax"), ["added 1 Softmax", "removed 1 Relu"]),
        (graph("Conv Relu Conv Relu Gemm Abs Neg Exp Log"), ["added 1 Abs, 1 Neg, 1 Exp and 1 more"]),
        (graph("Conv Relu Conv Relu Gemm", 18, "FP16"), ["weights FP32 → FP16", "opset 17 → 18"]),
        (graph("Conv Relu Conv Relu Gemm", None), []),
    ],
)
def test_operators_added_removed_and_retyped(head, expected):
    assert describe_model_changes(graph("Conv Relu Conv Relu Gemm"), head) == expected


def test_the_verdict_says_so_though_the_files_were_not_hashed():
    base, head = (Measurement(model_graph=graph(operators)) for operators in ("Conv Relu", "Conv Softplus"))
    assert compare_provenance(base, head)[1] == "Changed: the model (1 Relu → Softplus)."
