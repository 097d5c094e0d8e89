"""How often `try` advises a variant that changes nothing, really measured on ONNX Runtime."""

import shutil

import onnx
import pytest

from tests.runners.models import convolutions
from tests.support import ROOT, Repo

SETTINGS = '[runner]\nwarmup_s = 0.05\nduration_s = 0.2\n[models.net]\nbackend = "onnxruntime"\n'
MINILM = ROOT / ".tools/all-MiniLM-L6-v2"
VARIANTS = 30


def variants_of(repo, vary):
    done = repo.perfwatch("try", "--vary", vary, "--format", "json")
    assert done.code == 0, done.err
    return done.json["results"][0]["variants"][1:]


def test_a_variant_that_changes_nothing(show, scratch):
    """Each is a file of its own with the same graph, so each is built, and is loaded in another process."""
    repo, model = Repo(scratch / "try"), onnx.load_from_string(convolutions(20, (1, 16, 48, 48)))
    files = {}
    for number in range(VARIANTS + 1):
        model.doc_string = f"copy {number}"
        files[f"{number}.onnx"] = model.SerializeToString()
    repo.commit(files={"perfwatch.toml": SETTINGS + 'onnx = "0.onnx"\n', **files})
    variants = variants_of(repo, "onnx=" + ",".join(list(files)[1:]))
    assert [variant["accuracy"] for variant in variants] == ["pass"] * VARIANTS
    print("ratios", sorted(round(variant["ratio"], 3) for variant in variants))
    # Tried alone, each of these would have been the best.
    advised = sum(variant["ratio_high"] < 1 and not variant["reason"] for variant in variants)
    show(f"try, a variant that changes nothing: advised, of {VARIANTS}", advised, None, 1, "times")


def test_minilms_quantized_file(show, scratch):
    if not (MINILM / "model_quantized.onnx").is_file():
        pytest.skip("needs MiniLM: run ci/test")
    repo = Repo(scratch / "try-minilm")
    shapes = "shapes = { batch_size = 1, sequence_length = 64 }\n"
    repo.commit(files={"perfwatch.toml": f'{SETTINGS}onnx = "model.onnx"\n{shapes}'})
    for name in ("model.onnx", "model_quantized.onnx"):
        shutil.copyfile(MINILM / name, repo.path / name)
    [quantized] = variants_of(repo, "onnx=model_quantized.onnx")
    work = f"try, MiniLM's quantized file against its own, with an error of {quantized['output_error']:.1%}"
    show(work, quantized["latency_ms"], quantized["latency_ms"] / quantized["ratio"], 1, "ms")
