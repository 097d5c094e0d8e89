"""The commands, settings and Python in the docs are run, in a repository that has what they mention."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from onnx import TensorProto

from perfwatch.cli.main import COMMANDS
from perfwatch.settings.accepted import AcceptedFile
from perfwatch.settings.machine import MachineSettings
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.project import Settings
from perfwatch.settings.toml import parse_toml
from tests.history.s3_server import aws_environment, free_ports
from tests.runners.models import convolutions, node, serialized
from tests.support import ROOT, Repo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The first pattern that fits gives a command's exit code, and all others exit 0.
EXIT_CODES = {
    r"--backend onnxruntime": 0,
    r"^perfwatch (run|try|bisect|doctor|process)\b|s3://": 3,  # with no GPU or bucket, they say so
    r"^perfwatch (compare|diff)\b": 1,  # the second recording is a regression
}
# Exit 3 has many causes. Only these may stop a command of the docs.
LACKS = r"no GPU was found|trtexec was not found|fails above: GPU|Could not connect to the endpoint"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
RECORDINGS = {"qat-residual": ("qat-residual", "old"), "qat": ("qat", "new", "build", "out", "exports")}


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    found = [
        (page.name, block) for page in PAGES for block in pattern.findall(page.read_text(encoding="utf-8"))
    ]
    return [
        pytest.param(block, id=f"{name}-{at}")
        for at, (name, block) in enumerate(found)
        if language != "sh" or commands_in(block)
        if "import torch" not in block  # the tests have no PyTorch
    ]


def commands_in(block):
    return [line for line in block.splitlines() if line.startswith("perfwatch ")]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, corpus):
    repo = Repo(tmp_path_factory.mktemp("docs") / "repo")
    settings = '[models.resnet]\nonnx = "model.onnx"\n[runner]\nduration_s = 0.05\nwarmup_s = 0.01'
    repo.commit(files={"perfwatch.toml": settings, "model.onnx": model_for("")})
    for case, names in RECORDINGS.items():
        for name in names:
            shutil.copytree(
                corpus / f"resnet18-a100-{case}", repo.path / name, copy_function=shutil.copyfile
            ).chmod(0o755)
        repo.commit(case)
        assert repo.perfwatch("ingest", case, "--model", "resnet").code == 0
    for kind in ("graph", "profile"):
        shutil.copyfile(next(repo.path.glob(f"qat/*.engine.{kind}.json")), repo.path / f"model.{kind}.json")
    (repo.path / "backfill.csv").write_text(blocks("csv")[0].values[0])
    (repo.path / "nightly.csv").write_text("series,index,latency_ms\na,0,1\na,1,2\n")
    return repo.path


@pytest.fixture
def example(prepared, tmp_path):
    return Repo(shutil.copytree(prepared, tmp_path / "repo"), init=False)


def model_for(command):
    if "input_ids" in command:
        tokens = dict.fromkeys(("input_ids", "attention_mask"), (TensorProto.INT64, ["batch", "tokens"]))
        nodes = [node("Gather", ["table", "input_ids"], ["e"]), node("MatMul", ["e", "w"], ["y"])]
        return serialized(nodes, tokens, {"table": (5, 8), "w": (8, 8)})
    return convolutions(dims=("batch", 3, 224, 224), name="input")


@pytest.mark.parametrize("block", blocks("sh"))
def test_commands(example, block):
    run_id = example.perfwatch("sql", "FROM runs", "--format", "json").json[0]["run_id"]
    for command in commands_in(block):
        (example.path / "model.onnx").write_bytes(model_for(command))
        arguments = shlex.split(re.sub(r"\b07a24f\w*|(?<=void )\w+", run_id, command), comments=True)[1:]
        done = example.perfwatch(*arguments, env=NO_GPU | aws_environment(*free_ports(1)))
        expected = next((code for pattern, code in EXIT_CODES.items() if re.search(pattern, command)), 0)
        assert done.code == expected, f"{command}\n{done.out}{done.err}"
        if expected == 3:
            assert re.search(LACKS, done.err[done.err.rindex("Error: ") :]), f"{command}\n{done.err}"
        assert "a fault in perfwatch" not in done.err


@pytest.mark.parametrize("block", blocks("python"))
def test_python(example, block):
    (example.path / "model.onnx").write_bytes(model_for(block))
    (example.path / "test_example.py").write_text(block, encoding="utf-8")
    arguments = ["-m", "pytest", "test_example.py"] if "def test_" in block else ["-c", block]
    done = subprocess.run([sys.executable, *arguments], cwd=example.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout


@pytest.mark.parametrize("block", blocks("toml"))
def test_settings(block):
    record_type = AcceptedFile if "[[accepted]]" in block else Settings
    assert parse_toml(block, record_type, "the docs") != record_type()


def test_every_command_and_setting_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = [name for section in COMMANDS.values() for name in section]
    names += [
        name for table in (Settings, ModelSettings, MachineSettings) for name in table.__struct_fields__
    ]
    assert [name for name in names if not re.search(rf"`{name}[` .]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / Path(path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text(encoding="utf-8")
    assert not re.search(r"pip install ['\"]?perfwatch(?!\S* @)", text)
