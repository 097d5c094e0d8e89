"""Faults planted in real models, and harmless changes to them, judged with no setting at all.

Run `export_models.py` first. PERFWATCH_BENCH_MODELS names its folder, if that is not .tools/faults.
"""

import os
from pathlib import Path

import onnx
import pytest
from msgspec.structs import replace
from onnxruntime.transformers.float16 import convert_float_to_float16
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.comparator import Comparator, RunResults
from polygraphy.logger import G_LOGGER

from benchmarks.faults.edits import FAULTS, rounded_to_fp16, with_faults
from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Build, Measurement, Timing
from perfwatch.gate.rules.output_evidence import base_name
from perfwatch.runners.child.baseline_outputs import against_baseline, infer_alike
from perfwatch.runners.child.outputs import take_outputs
from perfwatch.runners.ort.runner import OnnxRuntimeSession, import_onnxruntime
from perfwatch.settings.project import Settings
from perfwatch.usecases.judge.diff import diff_engines
from tests.runners.models import Steps, job_for
from tests.support import ROOT

MODELS = Path(os.environ.get("PERFWATCH_BENCH_MODELS", ROOT / ".tools/faults"))


class Inferred:
    """One model's outputs, as `run` takes them and as `polygraphy run` does. Nothing is timed."""

    def __init__(self, folder, path, name):
        self.job = job = job_for(folder, onnx=str(path), backend="onnxruntime")
        self.session = session = OnnxRuntimeSession(import_onnxruntime(), job, path, {})
        measured = Measurement(
            timing=Timing(median_ms=1), inputs=session.inputs, build=Build(model_hash=name, cache_key=name)
        )
        self.measured = replace(
            measured, outputs=take_outputs(job, session, measured, {}, Steps(), lambda _: None)
        )
        assert self.measured.outputs.figures, self.measured.outputs.failure
        self.polygraphys = Comparator.run([OnnxrtRunner(session._session, name=name)])

    def against(self, base):
        """perfwatch's verdict and error, and whether Polygraphy's comparison fails."""
        key = infer_alike(base.session, base.job, self.job, self.measured.outputs, base.measured)
        outputs = self.measured.outputs
        differences = replace(against_baseline(self.job, outputs, None, key), base=base_name(base.measured))
        head = replace(self.measured, outputs=replace(outputs, baseline=differences))
        verdict = diff_engines(derive(base.measured), derive(head), Settings()).verdict
        results = Comparator.compare_accuracy(
            RunResults([*base.polygraphys.items(), *self.polygraphys.items()])
        )
        passes = all(map(bool, results)) if isinstance(results, list) else bool(results)
        return verdict.verdict == "fail", head.outputs.baseline.error, not passes


@pytest.mark.parametrize("name", FAULTS)
def test_planted_faults(show, tmp_path, name):
    if not (exported := MODELS / name / "model.onnx").is_file():
        pytest.skip("needs the models: run benchmarks/faults/export_models.py")
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load(exported), path, save_as_external_data=True, location="weights")
    model, base = onnx.load(path, load_external_data=False), Inferred(tmp_path, path, "base")

    def judged(change, variant):
        if not isinstance(variant, Path):
            onnx.save(variant, path)
        found = Inferred(tmp_path, variant if isinstance(variant, Path) else path, change).against(base)
        print(f"{name}: {change}: fails {found[0]}, error {found[1]:.2%}, Polygraphy fails {found[2]}")
        return found

    faults = [judged(*fault) for fault in with_faults(name, model)]
    harmless = [
        judged("each layer rounded to FP16", rounded_to_fp16(model)),
        judged("converted to FP16", convert_float_to_float16(onnx.load(exported), keep_io_types=True)),
        judged("opset 14, not folded", exported.with_name("unfolded.onnx")),
        judged("torch.export, with SDPA", exported.with_name("dynamo.onnx")),
    ]
    for who, column in (("", 0), ("Polygraphy, ", 2)):
        missed, alarms = sum(not found[column] for found in faults), sum(found[column] for found in harmless)
        show(f"{who}{name}: faults that pass", missed, None, len(faults) // 20, f"of {len(faults)}")
        show(f"{who}{name}: harmless changes that fail", alarms, None, 0, f"of {len(harmless)}")
    within_fp16 = sum(error <= 0.02 for _, error, _ in faults)
    show(f"{name}: faults within FP16's tolerance", within_fp16, None, len(faults) // 20, f"of {len(faults)}")
