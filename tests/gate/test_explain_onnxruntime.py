"""Explanations of engines that ONNX Runtime really built and profiled."""

from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_static

from perfwatch.gate.explain.changes import explain_changes
from perfwatch.gate.explain.lint import lint
from perfwatch.gate.explain.model_changes import describe_model_changes
from perfwatch.gate.explain.provenance import compare_provenance
from perfwatch.gate.explain.ranking import repeats
from perfwatch.runners.ort.runner import channel_block
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.measure.models import measure_models
from perfwatch.usecases.workspace import Workspace
from tests.gate.networks import assert_accounts_for_everything
from tests.support import Repo, require


def model(*operators):
    """A chain whose nodes are numbered as an exporter would."""
    nodes, weights = [], []
    for number, operator in enumerate(operators):
        inputs, attributes = [f"t{number}"], {}
        if operator.startswith("Conv"):
            operator, side = "Conv", int(operator[4:])
            inputs.append(f"w{number}")
            weights.append(
                numpy_helper.from_array(np.full((32, 32, side, side), 0.01 + number, "f"), inputs[1])
            )
            attributes["pads"] = [side // 2] * 4
        nodes.append(
            helper.make_node(operator, inputs, [f"t{number + 1}"], f"{operator}_{number}", **attributes)
        )
    first, last = (
        helper.make_tensor_value_info(f"t{at}", TensorProto.FLOAT, [1, 32, 16, 16]) for at in (0, len(nodes))
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def measured(repo, content, shapes=None, table=""):
    settings = f"[runner]\nwarmup_s = 0.01\nduration_s = 0.05\n{table}"
    repo.commit(files={"perfwatch.toml": settings})
    onnx.save(content, repo.path / "m.onnx")
    request = Request(onnx=repo.path / "m.onnx", backend="onnxruntime", shapes=shapes)
    [outcome] = measure_models(Workspace.discover(cwd=repo.path), request)
    assert outcome.failure is None
    return outcome.runs[0].engine


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    return [
        measured(Repo(tmp_path_factory.mktemp("repo")), model(*operators.split()))
        for operators in ("Conv3 Relu Conv3 Relu Conv3 Relu", "Conv3 Relu Conv3 Softplus Relu Conv5 Relu")
    ]


def test_a_new_operator_splits_a_fusion_and_a_wider_kernel_is_more_work(engines):
    changes = explain_changes(*engines)
    assert_accounts_for_everything(*engines, changes)
    assert {(change.base, change.head, change.cause) for change in changes} >= {
        (("Conv_0 + Relu_1",), ("Conv_0 + Relu_1",), "same_kernel"),
        (("Conv_2 + Relu_3",), ("Conv_2", "Relu_4"), "fusion_lost"),
        ((), ("Softplus_3",), "layer_added"),
        (("Conv_4 + Relu_5",), ("Conv_5 + Relu_6",), "more_work"),
    }
    _, summary = compare_provenance(*(engine.measurement for engine in engines))
    assert summary == "Changed: the model (added 1 Softplus)."


def test_reorders_are_reformats_with_advice_for_onnx_runtime(engines):
    require(channel_block(), "ONNX Runtime has no blocked layout for this CPU")
    changes, findings = explain_changes(*engines), lint(engines[1])
    added = [change for change in changes if change.cause == "reformat_added"]
    assert sorted(change.head[0].split()[0] for change in added) == ["ReorderInput", "ReorderOutput"]
    assert [finding.rule for finding in findings] == ["reformat"] * 4
    assert all("NCHWc" in finding.advice for finding in findings)
    assert {change.root_cause for change in added} == {"a new Softplus breaks the fused Conv + Relu"}
    assert not any(
        "--" in (finding.advice or "") or "TensorRT" in (finding.advice or "")
        for finding in (*changes, *findings)
    )


def test_a_convolution_that_leaves_the_blocked_layout_runs_another_kernel(engines, repo):
    require(channel_block(), "ONNX Runtime has no blocked layout for this CPU")
    table = '[models.m]\nonnx = "m.onnx"\ngraph_optimization_level = "extended"'
    plain = measured(repo, model(*["Conv3", "Relu"] * 3), table=table)
    causes = Counter(change.cause for change in explain_changes(engines[0], plain))
    assert causes == {"tactic": 3, "reformat_removed": 2}


def graph_changes(base, head):
    return describe_model_changes(base.measurement.model_graph, head.measurement.model_graph)


@pytest.mark.parametrize(("operator", "headline"), [("Softplus", ", which is not fused"), ("Tanh", "")])
def test_a_replaced_activation(engines, repo, operator, headline):
    head = measured(repo, model(*["Conv3", operator] * 3))
    changes = explain_changes(engines[0], head)
    assert {change.root_cause for change in changes if change.cause != "same_kernel"} == {
        f"Relu became {operator}{headline}"
    }
    assert graph_changes(engines[0], head) == [f"3 Relu → {operator}"]


@pytest.fixture(scope="module")
def measure_minilm(minilm, tmp_path_factory):
    """With `steps` (an operator, its other inputs, its attributes) behind each node of the type `after`."""

    def measure(name="model.onnx", after=None, steps=()):
        content = onnx.load(minilm(name))
        nodes = content.graph.node
        for at in reversed([at for at, node in enumerate(nodes) if node.op_type == after]):
            module, result = nodes[at].name.rpartition("/")[0], nodes[at].output[0]
            tensors = [*(f"{result}_{step}" for step in range(len(steps))), result]
            nodes[at].output[0] = tensors[0]
            for step, (op, inputs, attributes) in enumerate(steps):
                reads, label = [tensors[step], *inputs], f"{module}/{op}_{step + 9}"
                nodes.insert(
                    at + step + 1, helper.make_node(op, reads, [tensors[step + 1]], label, **attributes)
                )
        content.graph.initializer.append(numpy_helper.from_array(np.float32(-1), "low"))
        shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 16))
        return measured(Repo(tmp_path_factory.mktemp("repo")), content, shapes)

    return measure


@pytest.fixture(scope="module")
def in_fp32(measure_minilm):
    return measure_minilm()


def test_minilm_from_int8_to_fp32(measure_minilm, in_fp32):
    in_int8 = measure_minilm("model_quantized.onnx")
    changes = explain_changes(in_int8, in_fp32)
    roots = Counter(change.root_cause for change in changes if change.cause in ("fusion_lost", "precision"))
    assert list(roots) == ["the transformer runs in FP32 instead of INT8, so fewer operators are fused"]
    assert roots.total() >= 6 * 6  # linear layers
    assert "36 MatMulInteger → MatMul" in graph_changes(in_int8, in_fp32)


def test_minilm_with_a_clip_in_its_gelu(measure_minilm, in_fp32):
    changes = explain_changes(in_fp32, measure_minilm(after="Erf", steps=[("Clip", ["low"], {})]))
    lost = [change for change in changes if change.cause == "fusion_lost"]
    assert {change.root_cause for change in lost} == {"a new Clip breaks the fused Gelu"}
    assert repeats([change.block for change in lost]) == 6
    assert not any("machine" in (change.advice or "") for change in changes)


def test_minilm_with_twelve_casts(measure_minilm, in_fp32):
    there_and_back = [("Cast", [], {"to": to}) for to in (TensorProto.FLOAT16, TensorProto.FLOAT)]
    head = measure_minilm(after="Softmax", steps=there_and_back)
    assert (in_fp32.totals.reformat_count, head.totals.reformat_count) == (0, 12)
    added = [change for change in explain_changes(in_fp32, head) if change.cause != "same_kernel"]
    assert [(change.cause, change.operator) for change in added] == [("reformat_added", "Cast")] * 12


@pytest.mark.parametrize(("between", "found"), [("Softplus", 1), ("Relu", 0)])
def test_an_operator_that_quantization_left_in_float_is_a_finding(repo, tmp_path, between, found):
    batches = iter([{"t0": np.ones((1, 32, 16, 16), "f")}])
    onnx.save(model("Conv3", between, "Conv3"), tmp_path / "float.onnx")
    reader = SimpleNamespace(get_next=partial(next, batches, None))
    quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", reader)
    findings = lint(measured(repo, onnx.load(tmp_path / "int8.onnx")))
    named = [(finding.rule, len(finding.layers), between in finding.advice) for finding in findings]
    assert named == [("standalone_qdq", 3, True)] * found
