"""What the rules on outputs need to know of a program: what it reads, and what it returns by chance."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from perfwatch.engine.outputs import Outputs
from perfwatch.engine.tensors.compare import varying_outputs
from perfwatch.errors import InputError, PerfwatchError
from perfwatch.runners.build.source import read_source
from perfwatch.runners.build.weights import read_weights
from perfwatch.runners.child.probes import keep_probes
from perfwatch.runners.command.data_files import by_suffix, data_files, own_code
from perfwatch.runners.command.derived import Maker
from perfwatch.runners.command.driven import DrivenProgram
from perfwatch.runners.command.launch import launched
from perfwatch.runners.command.self_timed import launch_variables
from perfwatch.runners.command.surroundings import shell_code
from perfwatch.runners.protocol import Job, Reporter
from perfwatch.runs.run import digest


def with_program(job: Job, program: DrivenProgram, outputs: Outputs, reporter: Reporter) -> Outputs:
    """From one more launch. A file that the program writes is its output, though its code names it."""
    random, began_at = set[str](), time.time()
    try:
        with launched(job, launch_variables(job, job.machine.warmup_s)) as launch:
            began_at = launch.began_at
            if launch.receive():
                again = DrivenProgram(program.next_job, launch)
                random = varying_outputs(program.inferred(), again.inferred())
                again.finish()
    except PerfwatchError as error:
        reporter.say(f"a second launch, which shows random outputs, failed: {error.for_log}")
    code = own_code(job)
    # What it computes in is not known, and nearly all inference may be in FP16.
    types = ("FP16", "BF16") if re.search(r"bfloat16|\bbf16", code) else ("FP16",)
    outputs = replace(
        outputs,
        random=tuple(sorted(random.difference(job.model.output_kinds))),
        model_types=types,
        has_more_answers=program.has_more_answers and not random,
    )
    return _with_files(
        job, outputs, (path for path in data_files(job, code) if path.stat().st_mtime < began_at)
    )


def making_code(job: Job) -> str:
    """Without `prepare`, the files that it reads and git lacks may be its own caches."""
    return (
        shell_code(job, job.model.prepare) + own_code(job.preparing) if job.model.prepare else own_code(job)
    )


def _with_files(job: Job, outputs: Outputs, files: Iterable[Path]) -> Outputs:
    """An ONNX file counts by its weights, so that a wrong graph in it excuses nothing."""
    from perfwatch.readers.onnx.file import load_without_weights
    from perfwatch.readers.onnx.output_hints import narrow_types

    others, models, types = {path.resolve(): path for path in files}, [], set(outputs.model_types)
    for path in sorted(path for path in others.values() if path.suffix == ".onnx"):
        try:
            parts = read_source(path).files
        except InputError:  # so it counts by its bytes
            continue
        models.append(read_weights(path))
        types.update(narrow_types(load_without_weights(path).graph))
        for part in parts:
            others.pop(part.resolve(), None)
    weights_hash = digest(sorted(model.hash for model in models))
    keep_probes(job, weights_hash, (probe for model in models for probe in model.probes))
    return replace(
        outputs,
        data_files=by_suffix(job, others.values(), Maker(making_code(job), bool(outputs.ingredients))),
        source_data_hash=job.source_data_hash,
        weights_hash=weights_hash,
        weights=tuple(weight for model in models for weight in model.each),
        operators_hash=digest(sorted(model.operators_hash for model in models)),
        was_prepared=bool(job.model.prepare),
        model_types=tuple(sorted(types)),
    )
