"""`providers`, with OpenVINO's: a real provider that splits graphs, and needs no GPU."""

import os
import subprocess

import onnx
import pytest
from onnx import helper

import perfwatch
from tests.runners.fixtures import installed
from tests.runners.models import node, serialized
from tests.runs import check
from tests.support import PERFWATCH, ROOT

SETTINGS = """
[runner]
warmup_s = 0.01
duration_s = 0.05
[models.served]
onnx = "model.onnx"
backend = "onnxruntime"
rules.latency.level = "off"
providers = ["{provider}ExecutionProvider", "CPUExecutionProvider"]
provider_options.{provider}ExecutionProvider.device_type = "{device}"
"""


def model(middle):
    nodes = [
        node("Conv", ["x", "w"], ["c"], "first", pads=[1] * 4),
        node("Relu", ["c"], ["a"]),
        middle,
        node("Conv", ["b", "w"], ["y"], "last", pads=[1] * 4),
    ]
    made = onnx.load_from_string(serialized(nodes, {"x": [1, 16, 32, 32]}, {"w": (16, 16, 3, 3)}))
    made.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return made.SerializeToString()


WHOLE = model(node("Relu", ["a"], ["b"]))
SPLIT = model(node("Binarizer", ["a"], ["b"], "mask", domain="ai.onnx.ml"))


def with_openvino(repo, *arguments):
    path = os.pathsep.join(map(str, (installed("onnxruntime-openvino"), ROOT)))
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.run(
        [*PERFWATCH, *arguments], cwd=repo.path, env=environment, capture_output=True, text=True
    )


def test_an_operator_that_falls_out_is_named_with_its_cost(repo, monkeypatch):
    for content in (WHOLE, SPLIT):
        settings = SETTINGS.format(provider="OpenVINO", device="CPU")
        repo.commit(files={"perfwatch.toml": settings, "model.onnx": content})
        done = with_openvino(repo, "run")
        assert done.returncode == 0, done.stderr
    [result] = repo.perfwatch("compare", "--format", "json").json["results"]
    fallback, totals = check(result, "fallback"), result["head"]["totals"]
    assert (fallback["status"], fallback["base"], fallback["head"], totals["partitions"]) == ("fail", 0, 1, 2)
    assert fallback["note"].startswith("Binarizer (mask) runs on CPU for 0.")
    assert fallback["note"].endswith("; 2 partitions, was 1")
    assert 0 < totals["fallback_ms"] < totals["layer_sum_ms"]
    monkeypatch.chdir(repo.path)
    assert [[layer.name, list(layer.onnx_nodes)] for layer in perfwatch.load_run().layers] == [
        ["OpenVINO partition 1", ["first", "node_of_a"]],
        ["mask", ["mask"]],
        ["OpenVINO partition 2", ["last"]],
    ]
    assert {change["root_cause"] for change in result["changes"]} == {"Binarizer fell out of OpenVINO"}
    assert repo.perfwatch("accept", "--reason", "a mask").code == 0
    assert repo.perfwatch("compare").code == 0


@pytest.mark.parametrize(
    ("provider", "device", "cause"),
    [("Tensorrt", "CPU", "has no TensorrtExecutionProvider"), ("OpenVINO", "NPU", "did not start")],
)
def test_a_provider_that_is_missing_never_falls_back_to_the_cpu(repo, provider, device, cause):
    settings = SETTINGS.format(provider=provider, device=device)
    repo.commit(files={"perfwatch.toml": settings, "model.onnx": WHOLE})
    done = with_openvino(repo, "run")
    assert (done.returncode, cause in done.stderr) == (3, True), done.stderr
