"""A made-up GPU whose plugins are real shared libraries, found by the real loader.

An inference takes the product of a cost for each part of its setup, times the machine's speed that day.
"""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from perfwatch.engine.measurement import Device, Profile
from perfwatch.errors import UnavailableError
from perfwatch.runners.protocol import IN_PROCESS_PACE, Inspection, Platform, RefusedEngineError, Round
from perfwatch.runners.trtexec.program import find_trtexec
from tests.runners import models
from tests.runs import layer_info
from tests.support import require

SLOWER = 1.3
# No pair can see what new tools cost, so a quick day hides as much of it as the day is quick.
SLOWER_TOOLS = 1.8
DIMS = (1, 16, 4, 4)
_LOADER = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **names) {
    double product = 1;
    for (int at = 1; at < count; at++) {
        void *library = dlopen(names[at], RTLD_NOW);
        if (!library) return 1;
        product *= ((double (*)(void))dlsym(library, "cost"))();
    }
    printf("%f", product);
}
"""


def compile_libraries(folder):
    """`loader`, and in quick/ and slow/ a plugin, the library that it links, and one to find by its name."""
    require(shutil.which("cc"), "needs a C compiler")

    def compile_(source, *arguments):
        subprocess.run(["cc", "-xc", "-", *map(str, arguments)], input=source, text=True, check=True)

    compile_(_LOADER, "-o", folder / "loader", "-ldl")
    for name, cost in (("quick", 1), ("slow", SLOWER)):
        (into := folder / name).mkdir()
        shared = "-shared", "-fPIC", "-o"
        compile_(f"double kernel(void) {{ return {cost}; }}", *shared, into / "libkernels.so")
        compile_(f"double cost(void) {{ return {cost}; }}", *shared, into / "libbare.so")
        plugin = f"double kernel(void); double cost(void) {{ return {cost} * kernel(); }}"
        compile_(plugin, *shared, into / "libplugin.so", f"-L{into}", "-lkernels", "-Wl,-rpath,$ORIGIN")
    return folder


def model(activation="Relu", weights_cost=1.0, seed=0, comment=""):
    weights = np.random.default_rng(seed).uniform(0.01, 0.1, (16, 16, 1, 1)).astype(np.float32)
    weights[0, 0] = weights_cost
    nodes = [models.node("Conv", ["x", "w"], ["t"], "conv"), models.node(activation, ["t"], ["y"], "act")]
    made = onnx.load_from_string(models.serialized(nodes, {"x": list(DIMS)}, {"w": weights}))
    made.doc_string = made.producer_version = made.graph.node[0].doc_string = comment
    made.graph.node[1].metadata_props.add(key="stack_trace", value=comment)
    return made.SerializeToString()


class Machine:
    def __init__(self, libraries):
        self.libraries, self.speed, self.builds = libraries, 1.0, 0
        self.tools = {"TensorRT": "10.3", "driver": "550"}

    def runner(self, job, reporter):
        return _Runner(self, job)


class _Runner:
    def __init__(self, machine, job):
        self._machine = machine
        signature = ("made up", machine.tools["TensorRT"])
        self.platform = Platform(Device(name="A100"), dict(machine.tools), signature, is_gpu=False)

    def build(self, job, ranges, engine, timing_cache):
        self._machine.builds += 1
        graph = onnx.load(job.path(job.model.onnx)).graph
        cost = float(onnx.numpy_helper.to_array(graph.initializer[0])[0, 0, 0, 0])
        cost *= SLOWER if graph.node[1].op_type != "Relu" else 1
        cost *= SLOWER if job.model.optimization_level == 0 else 1
        engine.write_text(json.dumps([cost, self._machine.tools["TensorRT"], self._machine.builds]))

    @contextmanager
    def load(self, job, engine, shapes):
        cost, version, _ = json.loads(engine.read_text())
        tools = self._machine.tools
        if version != tools["TensorRT"]:
            raise RefusedEngineError("the engine is of another TensorRT.")
        cost *= SLOWER_TOOLS if tools != {"TensorRT": "10.3", "driver": "550"} else 1
        cost *= SLOWER if not job.model.cuda_graph else 1
        cost *= SLOWER if "--useManagedMemory" in job.model.trtexec_args else 1
        cost *= float(Path(find_trtexec(job.machine, job.folder)[0]).read_text().split("#")[-1])
        yield _Session(self._machine, job, cost * self._plugins_cost(job))

    def _plugins_cost(self, job):
        named = [word.removeprefix("--plugins=") for word in job.model.trtexec_args if "plugins=" in word]
        command = [self._machine.libraries / "loader", *job.plugin_paths, *named]
        done = subprocess.run(command, cwd=job.folder, env=job.environment(), capture_output=True)
        if done.returncode:
            raise UnavailableError("a plugin cannot be loaded.")
        return float(done.stdout)


class _Session:
    pace = IN_PROCESS_PACE._replace(turns=2, profiled_launches=1)
    optimization_profile, inputs, fed = 0, {"x": DIMS}, {}

    def __init__(self, machine, job, cost):
        self._ms = cost * machine.speed
        self.mode = {"cuda_graph": "on" if job.model.cuda_graph else "off"}

    def warm_up(self, seconds):
        pass

    def time(self, seconds, min_count):
        return Round([self._ms] * min_count, self._ms * min_count / 1000)

    def inspect(self):
        info = layer_info(reformats=1)
        names = tuple(layer["Name"] for layer in info["Layers"])
        mean_ms = tuple(self._ms * share for share in (0.4, 0.4, 0.2))
        return Inspection(json.dumps(info), Profile(names=names, mean_ms=mean_ms, iterations=100))

    def infer(self, feed):
        return {"y": np.arange(8, dtype=np.float32)}
