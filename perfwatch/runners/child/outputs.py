"""Take an engine's outputs and its reference's. No failure here costs the run anything else."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import MADE_UP, OWN_MODEL, Differences, Outputs
from perfwatch.engine.tensors.compare import IGNORED
from perfwatch.engine.tensors.cycles import fullest_call
from perfwatch.engine.tensors.figures import figures_of
from perfwatch.engine.tensors.inferred import Hint, Inferred
from perfwatch.errors import InputError, UnavailableError, explained
from perfwatch.runners.build.source import hash_files
from perfwatch.runners.build.weights import read_weights
from perfwatch.runners.child.checkpoint_use import hash_ingredients
from perfwatch.runners.child.hidden_scores import keep_scores
from perfwatch.runners.child.probes import keep_probes
from perfwatch.runners.child.programs import with_program
from perfwatch.runners.child.reference import Reference
from perfwatch.runners.child.taken import Taken, compare_taken, infer_batches, numbers_among
from perfwatch.runners.command.driven import DrivenProgram
from perfwatch.runners.input_data import Samples
from perfwatch.runners.output_store import OutputStore, Packed
from perfwatch.runners.protocol import Job, Reporter, Session, Shapes
from perfwatch.runs.run import digest

_FEW_VALUES = 32  # in one sample of an output
_CHEAP_VALUES = 2**20  # in a batch of all outputs
_CAUSE_LENGTH = 500
_VERSION = 4  # raise it when `_take` works out more, so that no cached entry lacks that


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
) -> Outputs | None:
    """`keep` gets what there is so far, in case the next step crashes."""
    keep(Outputs(failure="taking them crashed or hung"))
    try:
        shapes = {name: dims for name, dims in {**measured.inputs, **shapes}.items() if name in session.fed}
        samples = Samples(job, session.fed, shapes)
        taken = _take(job, session, measured, samples, shapes, reporter)
    except Exception as error:
        unusable = Differences(failure="there are no outputs to hold to it") if job.model.reference else None
        return Outputs(failure=cause_of(error, reporter), reference=unusable)
    if not (taken and job.model.reference):
        return taken.outputs if taken else None
    keep(replace(taken.outputs, reference=Differences(failure="it crashed or hung")))
    try:
        differences = _against_reference(job, taken, samples, reporter)
    except Exception as error:
        differences = Differences(failure=cause_of(error, reporter))
    return replace(taken.outputs, reference=differences)


def _take(
    job: Job, session: Session, measured: Measurement, samples: Samples, shapes: Shapes, reporter: Reporter
) -> Taken | None:
    """None for a program that gives no outputs."""
    store, build, kinds = OutputStore(job.cache_dir), measured.build, job.model.output_kinds
    is_all_fed = session.fed.keys() >= measured.inputs.keys()
    inputs = samples.name if is_all_fed else _name_with_own_inputs(job, samples)
    engine = build.cache_key, build.engine_hash, measured.optimization_profile, measured.tools, measured.mode
    key = digest((_VERSION, engine, inputs, kinds))
    # A program may read files that are none of its `sources`.
    if not job.model.is_program and (taken := store.find(key, Taken)):
        return taken
    reporter.say("taking the outputs")
    inferred = _infer_samples(job, session, samples)
    if not (inferred.shapes or inferred.unread):
        if not measured.inputs:
            return None
        raise UnavailableError("none of them is a tensor of numbers")
    if unknown := [name for name in kinds if name not in (*inferred.shapes, *inferred.unread)]:
        reporter.say(f"`output_kinds` names {unknown[0]!r}, but there is no such output")
    count = len(inferred.batches) * samples.batch_size
    outputs = Outputs(
        unread=tuple(name for name in inferred.unread if kinds.get(name) != IGNORED),
        inputs=inputs,
        cache_key=key,
        samples=count if samples.are_made_up else min(count, samples.count),
        unused_samples=max(samples.count - count, 0),
        ingredients=hash_ingredients(job),
    )
    outputs, hints = _with_model(job, outputs)
    # A program's later calls mostly repeat the first, and would make an RMS seem to blend more values.
    described = fullest_call(inferred) if job.model.is_program else inferred
    figures = figures_of(described, outputs.is_made_up, hints)
    ignored = tuple(name for name in kinds if kinds[name] == IGNORED)
    judged = {name: figures[name] for name in figures if name not in ignored}
    random = tuple(name for name, hint in hints.items() if hint.is_random and name not in kinds)
    outputs = replace(outputs, figures=judged, ignored=ignored, random=random)
    if isinstance(session, DrivenProgram):
        outputs = with_program(job, session, outputs, reporter)
    taken = Taken(outputs, Packed.of(inferred), hints, dict(session.fed), dict(shapes), is_all_fed)
    keep_scores(job, samples, inferred, key)
    store.keep(key, taken)
    return taken


def _infer_samples(job: Job, session: Session, samples: Samples) -> Inferred:
    """One made-up sample will do, unless an output has so few values that they may agree by chance."""
    if isinstance(session, DrivenProgram):
        return session.inferred()
    feeds = samples.batches()
    if not samples.are_made_up:
        return infer_batches(session, feeds, samples.batch_size)
    first = infer_batches(session, [next(feeds)], samples.batch_size)
    sizes = [tensor.size for tensor in first.batches[0].values()]
    are_few = 0 < min(sizes, default=0) < _FEW_VALUES * samples.batch_size and sum(sizes) <= _CHEAP_VALUES
    if not (are_few and job.backend.is_in_process):  # for trtexec, each batch is a launch
        return first
    further = [numbers_among(session.infer(feed)) for feed in feeds]
    return Inferred.of([*first.batches, *further], samples.batch_size)._replace(unread=first.unread)


def _name_with_own_inputs(job: Job, samples: Samples) -> str:
    """trtexec fills the rest: from the files in `trtexec_args`, else with noise in the order of memory."""
    loaded = [argument for argument in job.model.trtexec_args if argument.startswith("--loadInputs")]
    paths = [job.path(item.rpartition(":")[2]) for argument in loaded for item in argument.split(",")]
    files = hash_files(path for path in paths if path.is_file())
    key = digest((samples.name, loaded, files, job.model.input_formats))
    return key if loaded or job.model.input_data else f"{MADE_UP} {key}"


def _with_model(job: Job, outputs: Outputs) -> tuple[Outputs, dict[str, Hint]]:
    """What the ONNX file adds. Beside a built engine it may be stale, so its weights prove nothing."""
    from perfwatch.readers.onnx.file import load_without_weights
    from perfwatch.readers.onnx.output_hints import narrow_types, output_hints

    hints: dict[str, Hint] = {}
    if job.model.onnx:
        path = job.path(job.model.onnx)
        with suppress(InputError):
            graph = load_without_weights(path).graph
            outputs, hints = replace(outputs, model_types=narrow_types(graph)), output_hints(graph)
        if not job.prebuilt_engine:
            weights = read_weights(path)
            keep_probes(job, weights.hash, weights.probes)
            outputs = replace(
                outputs,
                weights_hash=weights.hash,
                weights=weights.each,
                weights_by_output=weights.by_output,
                operators_hash=weights.operators_hash,
                was_prepared=bool(job.model.prepare),
            )
    return outputs, hints


def _against_reference(job: Job, taken: Taken, samples: Samples, reporter: Reporter) -> Differences:
    if not taken.is_all_fed:
        raise InputError(
            "trtexec filled some inputs itself. Give them by `input_data` and in a linear layout, "
            "or use the tensorrt backend."
        )
    store, reference = OutputStore(job.cache_dir), Reference(job, samples)
    key = digest((taken.outputs.cache_key, reference.key))
    if not (differences := store.find(key, Differences)):
        expected = reference.outputs(taken.tensors.unpacked(), reporter)
        store.keep(key, differences := compare_taken(job, expected, taken, key))
    is_own = job.model.reference in (True, job.model.onnx)
    return replace(differences, base=OWN_MODEL) if is_own else differences
