"""FP16 and BF16 where TensorRT has no flag for them: Model Optimizer's AutoCast converts the ONNX file."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from perfwatch.errors import InputError, UnavailableError
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.build.options import no_such_precision
from perfwatch.runners.build.shapes import plan_shapes
from perfwatch.runners.build.source import read_source
from perfwatch.runners.child.processes import describe_exit, last_lines
from perfwatch.runners.protocol import Job, Reporter
from perfwatch.settings.model import ModelSettings

_MOST_BATCHES = 8  # for each shape; it keeps every layer's values of each


def autocast_type(model: ModelSettings) -> str | None:
    """The one that `precision` asks for, if AutoCast can give it."""
    return model.reduced_precisions[0] if model.reduced_precisions in (["fp16"], ["bf16"]) else None


def autocast_arguments(source: Path | str, converted: Path | str, precision: str) -> list[str]:
    """Python's. Inputs and outputs keep their types, as they do under a precision flag."""
    files = ["--onnx_path", str(source), "--output_path", str(converted)]
    return ["-m", "modelopt.onnx.autocast", *files, "--low_precision_type", precision, "--keep_io_types"]


@contextmanager
def with_precision_in_file(job: Job, version: str, reporter: Reporter) -> Iterator[Job]:
    """The job for a converted copy of its model. Any other job is left as it is."""
    precision = autocast_type(job.model)
    if precision is None:
        yield job
        return
    python, source = _python(job, precision, version), job.path(job.model.onnx or "")
    with EngineCache(job.cache_dir).scratch() as scratch, tempfile.TemporaryFile() as log:
        reporter.say(f"converting to {precision} with AutoCast")
        converted = scratch / source.name
        command = [python, *autocast_arguments(source, converted, precision)]
        command += ["--calibration_data", str(_write_calibration(job, source, scratch / "calibration"))]
        if job.plugin_paths:
            command += ["--trt_plugins", *map(str, job.plugin_paths)]
        ended = subprocess.run(command, cwd=scratch, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if ended.returncode or not converted.is_file():
            fate = describe_exit(ended.returncode) if ended.returncode else "wrote no model"
            raise UnavailableError(
                f"AutoCast {fate} while converting {source} to {precision}. It needs "
                f"nvidia-modelopt[onnx] in {python}, and a valid model without Q/DQ nodes.",
                last_lines(log),
            )
        reporter.say("building the converted model")
        yield replace(job, model=replace(job.model, onnx=str(converted), precision="fp32"))


def _write_calibration(job: Job, source: Path, folder: Path) -> Path:
    """AutoCast runs the model to see what FP16 cannot hold. Left alone, it takes each open size as 1."""
    import numpy as np

    from perfwatch.runners.input_data import Samples, in_types

    inputs = read_source(source).inputs
    measured = plan_shapes(job.model, inputs).measured
    batches = [batch for shapes in measured for batch in Samples(job, inputs, shapes).batches(_MOST_BATCHES)]
    if job.model.input_data:
        # Only a mask with padding shows it the mask's fill, which it would otherwise turn into -inf.
        made_up = Samples(replace(job, model=replace(job.model, input_data={})), inputs, measured[0])
        masks = {name: array for name, array in next(made_up.batches()).items() if array.dtype == bool}
        batches += [batches[0] | masks] if masks else []
    folder.mkdir()
    for number, batch in enumerate(batches):
        # An input may have the name of one of `savez`'s own parameters.
        with zipfile.ZipFile(folder / f"{number:04}.npz", "w") as archive:
            for name, array in in_types(batch, inputs).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array)
    return folder


def _python(job: Job, precision: str, version: str) -> str:
    if written := job.machine.autocast_python:
        if found := shutil.which(job.path(written)) or shutil.which(written):
            return os.path.abspath(found)  # a link into a virtual environment must stay one
        raise InputError(f"{written} is not a program. Correct `autocast_python` under [runner].")
    if find_spec("modelopt"):
        return sys.executable
    raise InputError(
        f"{no_such_precision(precision, version)} Or let Model Optimizer's AutoCast convert it: install "
        "nvidia-modelopt[onnx] in an environment of its own, and set `autocast_python` under [runner] "
        "to that Python."
    )
