"""Fixtures for the stand-ins, which the tests of the commands use too."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.runners.standins import machine
from tests.runners.standins.world import UUID, World
from tests.support import ROOT, require

STANDINS = Path(__file__).parent / "standins"
_SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
    createNvOnnxParser_INTERNAL createNvOnnxParserRefitter_INTERNAL getBuilderPluginRegistry getPluginRegistry
    getNvOnnxParserVersion initLibNvInferPlugins _ZN11nvuffparser15createUffParserEv
    _ZN11nvuffparser8FieldMapC1EPKcPKvNS_9FieldTypeEi _ZN14nvcaffeparser117createCaffeParserEv
    _ZN14nvcaffeparser123shutdownProtobufLibraryEv"""


def installed(name):
    folder = ROOT / ".tools" / name
    if name == "tensorrt-8" and sys.version_info >= (3, 12):
        pytest.skip("TensorRT 8.6 has no wheel for this Python")
    require(folder.is_dir(), f"needs {name}: run ci/install-tensorrt-bindings")
    return folder


def compile_library(path, symbols):
    """A shared library whose functions all return null."""
    require(shutil.which("cc"), "needs a C compiler")
    source = "".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in symbols)
    command = ["cc", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def worker(initializer=None, *arguments):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer, arguments)


class Machines:
    """A process with the stand-ins for each major version of TensorRT, started on first use."""

    def __init__(self, folder):
        self._folder, self._workers = folder, {}

    def _parts(self, major):
        bindings, libraries = installed(f"tensorrt-{major}"), self._folder / str(major)
        if not libraries.exists():
            libraries.mkdir()
            for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser", "nvparsers"):
                compile_library(libraries / f"lib{name}.so.{major}", _SYMBOLS.split())
        return str(bindings), str(libraries)

    def call(self, major, function, *arguments):
        if major not in self._workers:
            self._workers[major] = worker(machine.install, *self._parts(major))
        return self._workers[major].submit(function, *arguments).result()

    def measure(self, job, major=10, **described):
        """The measurements, the steps told, and the machine afterwards."""
        results, steps, after = self.call(major, machine.perform, "measure", job, World(**described))
        return [result.measurement for result in results], steps, after

    def environment(self, major=10, **described):
        """For commands, whose child processes then find the stand-ins."""
        return {
            "PYTHONPATH": os.pathsep.join((str(STANDINS / "site"), str(ROOT))),
            machine.VARIABLE: json.dumps([*self._parts(major), described]),
        }

    def close(self):
        for worker in self._workers.values():
            worker.shutdown()


@pytest.fixture(scope="session")
def machines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machines")
    made = Machines(folder)
    yield made
    made.close()


@pytest.fixture(scope="session", autouse=True)
def _own_temporary_folder(tmp_path_factory):
    """The stand-in GPU's lock is kept there, so that parallel tests do not wait for each other."""
    folder = str(tmp_path_factory.mktemp("tmp"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


class Trtexec:
    def __init__(self, folder, corpus):
        folder.mkdir()
        self._corpus, self._calls, self._setup = corpus, folder / "calls", folder / "setup.json"
        self.command = [sys.executable, "-I", "-S", str(STANDINS / "trtexec.py"), str(self._setup)]
        self.set()

    def set(self, major=10, case="fp16", **changes):
        defaults = {"gpu": World.gpu, "uuid": UUID, "capturable": True, "build_error": None, "ending": None}
        recording = str(self._corpus / f"resnet18-a100-{case}")
        setup = defaults | {"major": major, "recording": recording, "calls": str(self._calls)} | changes
        self._setup.write_text(json.dumps(setup))
        self._calls.write_text("")

    def calls(self, flag):
        """Those since `set` that had this flag."""
        calls = map(json.loads, self._calls.read_text().splitlines())
        return [call for call in calls if any(word.partition("=")[0] == flag for word in call["words"])]


@pytest.fixture
def trtexec(tmp_path, corpus):
    return Trtexec(tmp_path / "trtexec", corpus)
