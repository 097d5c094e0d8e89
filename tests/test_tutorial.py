"""The tutorial is followed to the letter, in a shell, and must print what it shows.

The tests have no PyTorch, so a stand-in for its export script writes the graph that PyTorch 2.13 does.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
# Like the figures, these differ between machines: the CPU, whether INT8 wins, and the slowest layer.
OF_THE_MACHINE = {"AMD", "EPYC", "best", "node_linear", "node_linear_1"}
IDS_AND_NOISE = r"\b[0-9a-f]{7,}\b|; too noisy.*"
EXPORT = """
import numpy as np
import onnx.parser

HIDDEN = 512

model = onnx.parser.parse_model('''
    <ir_version: 10, opset_import: ["": 20]>
    main_graph (float[1, 128, 256] tokens) => (float[1, 128, 256] features) {
        [node_linear] linear = MatMul(tokens, val_0)
        [node_relu] relu = Relu(linear)
        [node_linear_1] features = MatMul(relu, val_1)
    }
''')
random = np.random.default_rng(0)
for name, shape in {"val_0": (256, HIDDEN), "val_1": (HIDDEN, 256)}.items():
    weight = random.uniform(-1, 1, shape) / shape[0] ** 0.5
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
onnx.save(model, "encoder.onnx")
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)


def steps():
    """Each command, and the output shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks("console")), re.MULTILINE)


def words(text):
    return set(re.findall(r"\b[A-Za-z_]+\b", re.sub(IDS_AND_NOISE, "", text))) - OF_THE_MACHINE


def test_the_tutorial(tmp_path):
    (tmp_path / "export.py").write_text(EXPORT)
    assert "\nHIDDEN = 512\n" in blocks("python")[0]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "COLUMNS": "400", "GIT_AUTHOR_NAME": "you"}
    verdicts = []
    for command, shown in steps():
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
        said = f"{command}\n{done.stdout}{done.stderr}"
        assert done.returncode == (1 if shown.startswith("FAIL") else 0), said
        assert bool(shown) == bool(done.stdout), said
        if "Best:" not in done.stdout:  # a CPU on which INT8 is no quicker
            shown = shown.partition("Best:")[0]
        assert words(shown) - words(done.stdout) == set(), said
        if command == "perfwatch compare":
            verdicts.append(done.stdout.split()[0])
    assert verdicts == ["NEW", "FAIL", "FAIL", "PASS"]
