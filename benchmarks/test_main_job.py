"""The job that most teams have: a PyTorch model in an editable install, no history and an empty cache.

It needs BENCH_VENV: an environment with pip, PyTorch, onnxscript and perfwatch's wheel.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.runs import check
from tests.support import Repo

RESNET_18 = """
from torch import nn

Activation = nn.ReLU


def convolution(inputs, outputs, size, stride):
    unbiased = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(unbiased, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3, 1)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.activation = Activation()

    def forward(self, x):
        return self.activation(self.second(self.activation(self.first(x))) + self.shortcut(x))


def resnet18():
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem = convolution(3, 64, 7, 2), Activation(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
"""
FILES = {
    "src/ourmodels/__init__.py": RESNET_18,
    "pyproject.toml": '[project]\nname = "ourmodels"\nversion = "1"\n',
    "tools/export.py": (
        "import torch, ourmodels\ntorch.manual_seed(0)\n"
        "torch.onnx.export(ourmodels.resnet18().eval(), (torch.zeros(1, 3, 224, 224),), 'resnet.onnx')\n"
    ),
    "perfwatch.toml": (
        '[models.resnet]\nonnx = "resnet.onnx"\nprepare = "python tools/export.py"\nbackend = "onnxruntime"\n'
    ),
    ".gitignore": "resnet.onnx*\n*.egg-info\n__pycache__\n",
}


@pytest.mark.skipif("BENCH_VENV" not in os.environ, reason="needs BENCH_VENV")
def test_a_comment_passes_and_a_slower_activation_fails(show, scratch):
    repo, programs = Repo(scratch / "main-job"), Path(os.environ["BENCH_VENV"], "bin")
    repo.git("config", "user.name", "benchmarks")
    repo.git("config", "user.email", "benchmarks@perfwatch.invalid")
    repo.commit("ResNet-18", FILES)

    def call(*command, **variables):
        variables |= {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
        done = subprocess.run(
            command, cwd=repo.path, env=os.environ | variables, capture_output=True, text=True
        )
        print(done.stderr, "" if "json" in command else done.stdout, sep="")
        return done

    def pull_request(name, source):
        repo.git("switch", "-qc", name, "main")
        repo.commit(name, {"src/ourmodels/__init__.py": source})
        job = {
            "CI": "true",
            "GITHUB_EVENT_NAME": "pull_request",
            "PERFWATCH_DB": str(scratch / f"{name}.duckdb"),
        }
        job["PERFWATCH_CACHE_DIR"] = str(scratch / f"{name}-cache")
        builds = call("perfwatch", "run", **job).stderr.count("building with")
        call("perfwatch", "compare", **job)
        return builds, json.loads(call("perfwatch", "compare", "--format", "json", **job).stdout)["results"][
            0
        ]

    assert call("python", "-m", "pip", "install", "--quiet", "--editable", ".").returncode == 0
    try:
        builds, commented = pull_request("comment", "# Moves every line down.\n" + RESNET_18)
        _, swapped = pull_request("mish", RESNET_18.replace("nn.ReLU", "nn.Mish"))
    finally:
        call("python", "-m", "pip", "uninstall", "--quiet", "--yes", "ourmodels")
    show("a comment in a PyTorch model: builds, with its baseline's", builds, None, 1, "")
    show("  it does not pass", commented["verdict"] != "pass", None, 0, "of 1")
    is_caught = check(swapped, "latency")["status"] == "fail" and "Mish" in str(
        swapped["changes"][0]["root_cause"]
    )
    show("  Mish for ReLU is not caught, with that cause", not is_caught, None, 0, "of 1")
