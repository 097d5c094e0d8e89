"""The onnxruntime backend, for real."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization import quantize_static

from perfwatch.engine.derive import derive
from perfwatch.errors import UnavailableError
from perfwatch.runners.child import bench, tasks
from perfwatch.runners.ort import runner
from tests.runners import models
from tests.runners.models import Steps, job_for, node

blocked = pytest.mark.skipif(runner.channel_block() is None, reason="ONNX Runtime has no blocked layout here")


def measure(folder, content=None, **settings):
    job = job_for(folder, content, backend="onnxruntime", **settings)
    return [derive(result.measurement) for result in tasks.measure(job, Steps())]


def test_weights_that_an_old_model_lists_as_inputs_are_not_inputs(tmp_path):
    light = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    [engine] = measure(tmp_path, light.read_bytes())
    assert engine.measurement.inputs == {"data_0": (1, 3, 224, 224)}


def test_an_integer_convolution_has_the_cost_of_its_float_node(tmp_path):
    (tmp_path / "float.onnx").write_bytes(models.convolutions(3))
    samples = iter([{"x": np.random.default_rng(0).random((1, 16, 16, 16), np.float32)}])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    quantize_static(tmp_path / "float.onnx", tmp_path / "model.onnx", reader)
    [engine] = measure(tmp_path)
    costs = [(layer.type, layer.macs) for layer in engine.layers if layer.macs]
    assert costs == [("QLinearConv", 16 * 16 * 3 * 3 * 16 * 16)] * 3


def residual(named=True):
    nodes = [
        node("Conv", ["x", "w1", "b1"], ["c1"], "conv1", pads=[1] * 4),
        node("Relu", ["c1"], ["r1"], "relu1"),
        node("Conv", ["r1", "w2"], ["c2"], "conv2", pads=[1] * 4),
        node("Add", ["c2", "r1"], ["sum"], "add"),
        node("Relu", ["sum"], ["r2"], "relu2"),
        node("PRelu", ["r2", "slope"], ["p"], "prelu"),
        node("Conv", ["p", "w3"], ["c3"], "conv3"),
        node("Flatten", ["c3"], ["flat"], "flatten"),
        node("MatMul", ["flat", "w4"], ["y"], "head"),
    ]
    for unnamed in () if named else nodes:
        unnamed.name = ""
    weights = {
        "w1": (16, 3, 3, 3),
        "b1": (16,),
        "w2": (16, 16, 3, 3),
        "slope": (16, 1, 1),
        "w3": (20, 16, 1, 1),
    }
    return models.serialized(nodes, {"x": ["batch", 3, 8, 8]}, weights | {"w4": (1280, 10)})


@pytest.mark.parametrize("named", [True, False])
def test_macs_are_the_models_although_channels_are_padded(tmp_path, named):
    [engine] = measure(tmp_path, residual(named), shapes={"x": "2x3x8x8"})
    convolution_weights = 16 * 27 + 16 * 144 + 20 * 16
    assert engine.totals.macs == 2 * (64 * convolution_weights + 12_800)
    padding = -20 % (runner.channel_block() or 1) * 16  # the engine does store it
    assert engine.totals.params == convolution_weights + padding + 16 + 16 + 12_800
    assert engine.totals.cost_coverage == pytest.approx(1)
    assert all(layer.latency_ms is not None for layer in engine.layers)
    assert (engine.input_names, engine.output_names, engine.measurement.shapes) == (("x",), ("y",), "2x3x8x8")


@blocked
def test_layers_name_their_source_nodes_and_reorders_are_reformats(tmp_path):
    [engine] = measure(tmp_path, residual())
    assert [layer.onnx_nodes or layer.type for layer in engine.layers] == [
        ("conv1", "relu1"),
        ("conv2", "add", "relu2"),
        "ReorderOutput",
        ("prelu",),
        "ReorderInput",
        ("conv3",),
        "ReorderOutput",
        ("flatten",),
        ("head",),
    ]
    first, *_ = reformats = [layer for layer in engine.layers if layer.is_reformat]
    block = runner.channel_block()
    assert len(reformats) == 3
    assert (first.inputs[0].layout, first.outputs[0].layout) == (f"NC/{block}HW{block}", "NCHW")


def test_one_model_always_gives_one_engine(tmp_path):
    nodes = [node("Conv", ["x", f"w{at}"], [f"y{at}"]) for at in range(6)]
    weights = {f"w{at}": (16, 16, 1, 1) for at in range(6)}
    content = models.serialized(nodes, {"x": [1, 16, 4, 4]}, weights, outputs=[f"y{at}" for at in range(6)])
    seen = set()
    for _ in range(5):
        [engine] = measure(tmp_path, content)
        seen.add((engine.measurement.layer_info, engine.measurement.build.engine_hash))
        shutil.rmtree(tmp_path / "cache")
    assert len(seen) == 1


def test_one_thread_is_timed_by_its_own_clock_where_that_is_fine_enough(tmp_path, monkeypatch):
    def mode(**settings):
        return measure(tmp_path, models.convolutions(), **settings)[0].measurement.mode

    assert mode(threads=2) == {"threads": "2", "clock": "wall"}
    monkeypatch.setattr(time, "thread_time_ns", time.perf_counter_ns)
    assert mode() == {"threads": "1", "clock": "thread"}
    monkeypatch.setattr(time, "thread_time_ns", lambda: time.perf_counter_ns() // 10**7 * 10**7)
    assert mode() == {"threads": "1", "clock": "wall"}


def test_token_ids_are_valid(tmp_path):
    [engine] = measure(tmp_path, models.embedding(), shapes={"ids": "2x64"})
    assert engine.layers[0].outputs[0].dims == (2, 64, 8)


def test_data_that_crashes_the_model_is_named_as_a_cause(tmp_path):
    np.save(tmp_path / "ids.npy", np.full((1, 4), 99))
    with pytest.raises(UnavailableError, match=r"cannot run the model.*`input_data`.*\n.*out of"):
        measure(tmp_path, models.embedding(), shapes={"ids": "1x4"}, input_data="ids.npy")


def test_control_flow_and_outputs_whose_size_depends_on_the_data(tmp_path):
    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
        return helper.make_graph([node(op, ["f"], [op], "choice")], op, [], [result])

    nodes = [
        node("NonZero", ["x"], ["where"]),
        node("Cast", ["where"], ["f"], to=TensorProto.FLOAT),
        node("If", ["flag"], ["y"], "choice", then_branch=branch("Neg"), else_branch=branch("Abs")),
    ]
    [engine] = measure(tmp_path, models.serialized(nodes, {"x": [4, 4], "flag": (TensorProto.BOOL, [])}))
    assert [layer.type for layer in engine.layers] == ["NonZero", "Cast", "If"]
    assert engine.measurement.inputs == {"x": (4, 4), "flag": ()}


def test_the_cached_engine_needs_none_of_the_models_files(tmp_path):
    models.with_external_data(tmp_path / "model.onnx", residual())
    job = job_for(tmp_path, backend="onnxruntime")
    [measured] = tasks.measure(job, Steps())
    (tmp_path / "weights.bin").unlink()
    [again] = tasks.measure_again(measured, Steps())
    assert again.measurement.timing != measured.measurement.timing


def test_an_unknown_operator_is_a_failed_build(tmp_path):
    content = models.serialized([node("Unheard", ["x"], ["y"])], {"x": [1]})
    with pytest.raises(UnavailableError, match=r"cannot build .*\n.*Unheard"):
        measure(tmp_path, content)
    assert list(tmp_path.glob("cache/engines/*")) == list(tmp_path.glob("cache/scratch/*")) == []


def test_costs_that_cannot_be_read_do_not_lose_the_measurement(tmp_path, monkeypatch):
    monkeypatch.setattr(bench, "read_model_graph", lambda *given, **named: 1 / 0)
    [engine] = measure(tmp_path, models.convolutions())
    assert engine.measurement.model_graph is None
    assert engine.totals.macs == 16 * 16 * 16 * 16 * 9
