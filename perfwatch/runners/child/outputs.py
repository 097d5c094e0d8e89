"""Take an engine's outputs and its reference's. No failure here costs the run anything else."""

from collections.abc import Callable

from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import SEEDED, Outputs, Sketch, counterparts
from perfwatch.errors import InputError, UnavailableError, explained
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.build.source import hash_files, hash_weights, read_source
from perfwatch.runners.protocol import Job, Reporter, Session, Shapes

_CAUSE_LENGTH = 500


def cause_of(error: Exception, reporter: Reporter) -> str:
    """What a run may store of a failure. The log gets the rest."""
    known = explained(error)
    if known.outside:
        reporter.say(known.for_log)
    return " ".join(str(known).split()).rstrip(".")[:_CAUSE_LENGTH]


def take_outputs(
    job: Job,
    session: Session,
    measured: Measurement,
    shapes: Shapes,
    reporter: Reporter,
    keep: Callable[[Outputs], None],
) -> Outputs:
    """`keep` gets what there is so far, in case the next step crashes."""
    cache, build, data_hash = EngineCache(job.cache_dir), measured.build, measured.mode.get("input_data")
    fed = (measured.inputs, dict(shapes), data_hash)

    def take() -> Outputs:
        reporter.say("taking the outputs")
        taken = session.outputs()
        if not taken.sketches:
            raise UnavailableError("none of them is a tensor of numbers")
        source = None if job.prebuilt_engine else job.path(job.model.onnx or "")
        inputs = " ".join(filter(None, (taken.inputs, data_hash)))
        return replace(taken, inputs=inputs, weights_hash=source and hash_weights(source))

    keep(Outputs(failure="taking them crashed or hung"))
    try:
        key = (build.cache_key, build.engine_hash, measured.optimization_profile, measured.tools, fed)
        outputs = cache.remember(key, Outputs, take)
    except Exception as error:
        return Outputs(failure=cause_of(error, reporter))
    if not job.model.reference:
        return outputs
    keep(replace(outputs, reference_failure="it crashed or hung"))
    try:
        return replace(outputs, reference=_reference(job, outputs, measured, shapes, fed, reporter))
    except Exception as error:
        return replace(outputs, reference_failure=cause_of(error, reporter))


def _reference(
    job: Job, outputs: Outputs, measured: Measurement, shapes: Shapes, fed: object, reporter: Reporter
) -> dict[str, Sketch]:
    from perfwatch.runners.ort.runner import import_onnxruntime, reference_outputs

    written = job.model.onnx if job.model.reference is True else job.model.reference
    if not written:
        raise InputError(
            "`reference = true` needs the model's `onnx`. Set that, or name the reference's file."
        )
    if not (outputs.inputs or "").startswith(SEEDED):
        raise InputError("trtexec filled the inputs itself. Set `onnx`, or use the tensorrt backend.")
    path = job.path(written)

    def run() -> dict[str, Sketch]:
        reporter.say(f"running the reference, {written}")
        return reference_outputs(job, path, measured.inputs, shapes)

    key = (hash_files(read_source(path).files), import_onnxruntime().__version__, fed)
    reference = EngineCache(job.cache_dir).remember(key, dict[str, Sketch], run)
    if not counterparts(reference, outputs.sketches):
        raise InputError(f"{path} has none of the engine's outputs. Give them the same names in both.")
    return reference
