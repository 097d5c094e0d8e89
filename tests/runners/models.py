"""Small ONNX models and jobs."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from perfwatch.runners.protocol import Job
from perfwatch.settings.machine import MachineSettings
from perfwatch.settings.model import ModelSettings

node = helper.make_node
QUICK = {"warmup_s": 0.001, "duration_s": 0.01}


def serialized(nodes, inputs, weights=None, outputs=("y",), seed=0):
    """`inputs` maps names to dimensions, or to a type and dimensions; `weights` to shapes or arrays."""
    random = np.random.default_rng(seed)
    typed = {
        name: one if isinstance(one, tuple) else (TensorProto.FLOAT, one) for name, one in inputs.items()
    }
    arrays = {
        name: one if isinstance(one, np.ndarray) else random.uniform(0.01, 0.1, one).astype(np.float32)
        for name, one in (weights or {}).items()
    }
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, *described) for name, described in typed.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def convolutions(count=1, dims=(1, 16, 16, 16), name="x", seed=0):
    """Each depth has weights of its own, as if it had been trained."""
    tensors = [name, *(f"t{at}" for at in range(count - 1)), "y"]
    nodes = [
        node("Conv", [tensors[at], f"w{at}"], [tensors[at + 1]], f"conv{at}", pads=[1] * 4)
        for at in range(count)
    ]
    weights = {f"w{at}": (16, 16 if at else dims[1], 3, 3) for at in range(count)}
    return serialized(nodes, {name: list(dims)}, weights, seed=[seed, count - 1])


def like_resnet(batch=32):
    """Has the input of the recorded ResNet-18 engines."""
    return convolutions(dims=(batch, 3, 224, 224), name="input.1")


def embedding():
    """Crashes on any token id above 4."""
    lookup = node("Gather", ["table", "ids"], ["y"], "lookup")
    return serialized([lookup], {"ids": (TensorProto.INT64, ["batch", "tokens"])}, {"table": (5, 8)})


def reshaping():
    """`size` is a shape tensor."""
    nodes = [node("Reshape", ["x", "size"], ["r"], "reshape"), node("Relu", ["r"], ["y"], "relu")]
    return serialized(nodes, {"x": [4, 6], "size": (TensorProto.INT64, [2])})


def giving_a_shape():
    return serialized([node("Shape", ["x"], ["y"], "shape")], {"x": [4, 6]})


def with_external_data(path, content):
    onnx.save(onnx.load_from_string(content), path, save_as_external_data=True, location="weights.bin")


def job_for(folder, content=None, machine=None, **settings):
    """Writes `content` as model.onnx."""
    folder = Path(folder)
    if content is not None:
        (folder / "model.onnx").write_bytes(content)
    return Job(
        name="model",
        model=msgspec.convert({"onnx": "model.onnx", **settings}, ModelSettings),
        machine=msgspec.convert(QUICK | (machine or {}), MachineSettings),
        folder=folder,
        cache_dir=folder / "cache",
    )


class Steps(list):
    """A reporter that keeps what it is told."""

    say = list.append

    def keep(self, result):
        self.kept = result

    @contextmanager
    def waiting(self, message):
        self.append(message)
        yield


def inline(task, argument, limit_s, progress):
    """Stands in for `run_isolated`, whose child spends over a second on imports."""
    steps = Steps()
    steps.say = progress
    return task(argument, steps)


class InlineChild(ExitStack):
    """Stands in for `Child`, likewise."""

    def __init__(self, limit_s, progress, environment=None):
        super().__init__()
        self._steps = Steps()
        self._steps.say = progress

    def stream(self, task, argument):
        return task(argument, self._steps)

    def host(self, make, argument):
        self._hosted = self.enter_context(make(argument, self._steps))

    def dismiss(self):
        self.close()

    def ask(self, method, *arguments):
        return getattr(self._hosted, method)(*arguments)


def taking(ms, content):
    """The model, marked with the time that a made-up machine gives it."""
    made = onnx.load_from_string(content)
    made.doc_string = f"<{ms} ms>"
    made.graph.value_info.add(name=made.doc_string)  # since a doc string alone makes it no other model
    return made.SerializeToString()
