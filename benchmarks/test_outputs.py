"""What taking outputs costs, and how the rules on them fare, really measured on ONNX Runtime."""

import gzip
import shutil
import time

import numpy as np
import pytest

from benchmarks.turns import in_turns, perfwatch
from perfwatch.runners.child import baseline_outputs, bench
from tests.runners.models import convolutions, node, serialized
from tests.runners.test_outputs import scaled
from tests.support import ROOT, Repo
from tests.usecases.old_commits import without_children

SETTINGS = '[models.net]\nonnx = "model.onnx"\nbackend = "onnxruntime"\n'
MINILM = ROOT / ".tools/all-MiniLM-L6-v2/model.onnx"
MODELS = {
    "37 thousand values": lambda seed: convolutions(20, (1, 16, 48, 48), seed=seed),
    "17 million values": lambda seed: convolutions(1, (1, 16, 1024, 1024), seed=seed),
    "MiniLM": lambda seed: MINILM.with_stem("model_quantized" if seed else "model").read_bytes(),
}


@pytest.mark.parametrize("name", MODELS)
def test_taking_and_comparing_outputs(show, scratch, monkeypatch, name):
    """Of a changed model. The steps are timed within one run, since runs differ by more than they take."""
    if name == "MiniLM" and not MINILM.is_file():
        pytest.skip("needs MiniLM: run ci/test")
    settings = SETTINGS + ("shapes = { sequence_length = 128 }\n" if name == "MiniLM" else "")
    repo, spent_s = Repo(scratch / name), []

    def timed(step):
        def run(*arguments):
            began, result = time.perf_counter(), step(*arguments)
            spent_s.append(time.perf_counter() - began)
            assert result.failure is None
            return result

        return run

    without_children(monkeypatch)
    monkeypatch.setattr(bench, "take_outputs", timed(bench.take_outputs))
    monkeypatch.setattr(baseline_outputs, "against_baseline", timed(baseline_outputs.against_baseline))
    for seed in range(2):
        repo.commit(files={"perfwatch.toml": settings, "model.onnx": MODELS[name](seed)})
        spent_s.clear()
        began = time.perf_counter()
        assert repo.perfwatch("run").code == 0
    run_s = time.perf_counter() - began
    assert len(spent_s) == 2
    show(f"run, with outputs: {name}", run_s, run_s - sum(spent_s), 1.1)


def test_many_outputs(show, scratch):
    """The same 2,000 heads, as outputs of their own and joined into one."""
    heads = [f"head{at}" for at in range(2000)]
    repos, sizes = [], []
    for names in (heads, ["y"]):
        repos.append(repo := Repo(scratch / f"{len(names)} outputs"))
        for seed in range(2):
            weights = {"w": np.random.default_rng(seed).normal(size=(8, 1024 * 2000)).astype(np.float32)}
            nodes = [
                node("MatMul", ["x", "w"], ["t"], "product"),
                node("Split", ["t"], heads, "split", axis=1),
            ]
            nodes += [] if names is heads else [node("Concat", heads, names, "join", axis=1)]
            model = serialized(nodes, {"x": [1, 8]}, weights, names)
            settings = SETTINGS + "reference = true\n[runner]\nwarmup_s = 0.01\nduration_s = 0.05\n"
            repo.commit(files={"perfwatch.toml": settings, "model.onnx": model})
            assert repo.perfwatch("run").code == 0
        remote = scratch / f"remote {len(names)}"
        assert repo.perfwatch("push", remote).code == 0
        records = [file.read_bytes() for file in remote.glob("runs-*/*")]
        assert all(b'"by_output"' in gzip.decompress(record) for record in records)
        sizes.append(max(map(len, records)) / 1000)
    many, one = in_turns(*(perfwatch("compare", cwd=repo.path, exit_codes=(0, 1)) for repo in repos), 7)
    show("compare, with 2,000 outputs against one", many.seconds, one.seconds, 1.5)
    show("a record, with 2,000 outputs against one", *sizes, 3, "kB")


def test_false_alarms(show, scratch):
    repo = Repo(scratch / "outputs")
    settings = SETTINGS + 'reference = "good.onnx"\n[runner]\nwarmup_s = 0.01\nduration_s = 0.05\n'
    repo.commit(files={"model.onnx": scaled(), "good.onnx": scaled(), "perfwatch.toml": settings})

    def objects():
        shutil.rmtree(scratch / "cache", ignore_errors=True)  # so that it is built and inferred again
        assert repo.perfwatch("run").code == 0
        (result,) = repo.perfwatch("compare", "--format", "json").json["results"]
        return [
            check["status"] for check in result["checks"] if check["rule"] in ("accuracy", "outputs")
        ] != ["pass"] * 2

    objects()
    for what, gains in (("unchanged outputs", [1] * 30), ("outputs that move by 0.05%", [1.0005, 1] * 15)):
        alarms = 0
        for gain in gains:
            repo.commit(files={"model.onnx": scaled(gain)})
            alarms += objects()
        show(f"{what} warn or fail", alarms, None, 0, "of 30")
