"""Take an engine's outputs and its reference's. No failure here costs the run anything else."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.model_graph import Dims
from perfwatch.engine.outputs import MADE_UP, Differences, Outputs
from perfwatch.engine.tensors.compare import IGNORED, compare_outputs
from perfwatch.engine.tensors.figures import figures_of
from perfwatch.engine.tensors.inferred import Array, Hint, Inferred, Tensors
from perfwatch.engine.tensors.padding import without_padding
from perfwatch.errors import InputError, UnavailableError, explained
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.build.source import hash_files
from perfwatch.runners.build.weights import read_weights
from perfwatch.runners.child.hidden_scores import keep_scores, with_scores
from perfwatch.runners.child.programs import with_program
from perfwatch.runners.child.rebatching import Rebatching
from perfwatch.runners.child.reference import Reference
from perfwatch.runners.child.relayout import Relayout
from perfwatch.runners.child.shared_samples import SharedSamples
from perfwatch.runners.child.ties import scores_behind
from perfwatch.runners.command.driven import DrivenProgram
from perfwatch.runners.input_data import Samples
from perfwatch.runners.output_store import OutputStore, Packed
from perfwatch.runners.protocol import Job, Reporter, Session, Shapes
from perfwatch.runs.run import digest
from perfwatch.runs.setup import setup_of

_MOST_BYTES = 2**28  # of outputs; no more samples are inferred once there are so many
_FEW_VALUES = 32  # in one sample of an output
_CHEAP_VALUES = 2**20  # in a batch of all outputs
_CAUSE_LENGTH = 500
_VERSION = 2  # raise it when `_take` works out more, so that no cached entry lacks that


class _Taken(Struct):
    """What the cache keeps of an engine's outputs."""

    outputs: Outputs
    tensors: Packed
    hints: dict[str, Hint]
    # With the job, these give the same samples again.
    fed: dict[str, DeclaredInput]
    shapes: dict[str, Dims]
    is_all_fed: bool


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
) -> _Taken | None:
    """None for a program that gives no outputs."""
    store, build, kinds = OutputStore(job.cache_dir), measured.build, job.model.output_kinds
    is_all_fed = session.fed.keys() >= measured.inputs.keys()
    inputs = samples.name if is_all_fed else _name_with_own_inputs(job, samples)
    engine = build.cache_key, build.engine_hash, measured.optimization_profile, measured.tools, measured.mode
    key = digest((_VERSION, engine, inputs, kinds))
    # A program may read files that are none of its `sources`.
    if not job.model.is_program and (taken := store.find(key, _Taken)):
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
    )
    outputs, hints = _with_model(job, outputs)
    # A program's second call mostly repeats the first, and would make an RMS seem to blend more values.
    described = inferred._replace(batches=inferred.batches[:1]) if job.model.is_program else inferred
    figures = figures_of(described, outputs.is_made_up, hints)
    ignored = tuple(name for name in kinds if kinds[name] == IGNORED)
    judged = {name: figures[name] for name in figures if name not in ignored}
    random = tuple(name for name, hint in hints.items() if hint.is_random and name not in kinds)
    outputs = replace(outputs, figures=judged, ignored=ignored, random=random)
    if isinstance(session, DrivenProgram):
        outputs = with_program(job, session, outputs, reporter)
    taken = _Taken(outputs, Packed.of(inferred), hints, dict(session.fed), dict(shapes), is_all_fed)
    keep_scores(job, samples, inferred, key)
    store.keep(key, taken)
    return taken


def _infer_samples(job: Job, session: Session, samples: Samples) -> Inferred:
    """One made-up sample will do, unless an output has so few values that they may agree by chance."""
    if isinstance(session, DrivenProgram):
        return session.inferred()
    feeds = samples.batches()
    if not samples.are_made_up:
        return _infer(session, feeds, samples.batch_size)
    first = _infer(session, [next(feeds)], samples.batch_size)
    sizes = [tensor.size for tensor in first.batches[0].values()]
    are_few = 0 < min(sizes, default=0) < _FEW_VALUES * samples.batch_size and sum(sizes) <= _CHEAP_VALUES
    if not (are_few and job.backend.is_in_process):  # for trtexec, each batch is a launch
        return first
    further = [_numbers(session.infer(feed)) for feed in feeds]
    return Inferred.of([*first.batches, *further], samples.batch_size)._replace(unread=first.unread)


def _numbers(outputs: Mapping[str, Array | None]) -> dict[str, Array | None]:
    return {name: tensor for name, tensor in outputs.items() if tensor is None or tensor.dtype.kind in "biuf"}


def _infer(session: Session, feeds: Iterable[Tensors], batch_size: int) -> Inferred:
    batches: list[Mapping[str, Array | None]] = []
    size = 0
    for feed in feeds:
        batches.append(_numbers(session.infer(feed)))
        size += sum(tensor.nbytes for tensor in batches[-1].values() if tensor is not None)
        if size >= _MOST_BYTES:
            break
    return Inferred.of(batches, batch_size)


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
            outputs = replace(
                outputs,
                weights_hash=weights.hash,
                weights=weights.each,
                weights_by_output=weights.by_output,
                operators_hash=weights.operators_hash,
                was_prepared=bool(job.model.prepare),
            )
    return outputs, hints


def _against_reference(job: Job, taken: _Taken, samples: Samples, reporter: Reporter) -> Differences:
    if not taken.is_all_fed:
        raise InputError(
            "trtexec filled some inputs itself. Give them by `input_data` and in a linear layout, "
            "or use the tensorrt backend."
        )
    store, reference = OutputStore(job.cache_dir), Reference(job, samples)
    key = digest((taken.outputs.cache_key, reference.key))
    if not (differences := store.find(key, Differences)):
        expected = reference.outputs(taken.tensors.unpacked(), reporter)
        store.keep(key, differences := _compare(job, expected, taken, key))
    return differences


def _compare(
    job: Job, expected: Inferred, taken: _Taken, key: str, left_out: Iterable[str] = ()
) -> Differences:
    found, is_made_up = taken.tensors.unpacked(), taken.outputs.is_made_up
    kinds = {**dict.fromkeys(left_out, IGNORED), **job.model.output_kinds}
    samples = partial(Samples, job, taken.fed, taken.shapes)
    if not is_made_up and (paddings := samples().paddings(len(found.batches))):
        expected, found = without_padding(expected, paddings), without_padding(found, paddings)
    scores = partial(scores_behind, job, samples)
    differences, own_values = compare_outputs(expected, found, is_made_up, taken.hints, kinds, scores)
    if not own_values:
        return differences
    values_key = digest((key, "values"))
    OutputStore(job.cache_dir).keep(values_key, own_values)
    return replace(differences, values_key=values_key)


def as_measured(job: Job, outputs: Outputs) -> Inferred | None:
    """A run's whole outputs, while the cache has them."""
    taken = OutputStore(job.cache_dir).find(outputs.cache_key, _Taken)
    return taken.tensors.unpacked() if taken else None


def against_baseline(
    job: Job, head: Outputs, base: Outputs | None, inferred_key: str | None, head_key: str | None = None
) -> Differences | None:
    """The head's whole outputs against the baseline's, on the head's inputs. None where they cannot meet.

    The baseline's are those that `infer_alike` kept under `inferred_key`, else those of its own run.
    The head's are those that `infer_as_baseline_did` kept under `head_key`, else those of its own run.
    """
    store = OutputStore(job.cache_dir)
    base_key, expected = inferred_key, store.find(inferred_key, Packed)
    if (
        not expected
        and base
        and base.inputs == head.inputs
        and (earlier := store.find(base.cache_key, _Taken))
    ):
        base_key, expected = base.cache_key, earlier.tensors
    if not (expected and (taken := store.find(head.cache_key, _Taken))):
        return None
    taken = replace(taken, tensors=store.find(head_key, Packed) or taken.tensors)
    # An output that the graph has begun to draw at random is a fault. A program's have been sorted out.
    steady = set(base.figures).difference(base.random) if base and base.operators_hash else set()
    turned = set() if job.model.is_program else steady.intersection(head.random)
    hints = {
        name: hint._replace(is_random=False) if name in turned else hint for name, hint in taken.hints.items()
    }
    left_out = set(head.random) - turned
    key = digest((head.cache_key, base_key))
    differences = _compare(job, expected.unpacked(), replace(taken, hints=hints), key, left_out)
    return differences if head_key else with_scores(job, differences, str(base_key), str(head.cache_key))


def infer_alike(
    session: Session, own_job: Job, todays_job: Job, head: Outputs, base: Measurement
) -> str | None:
    """Give a baseline's session the samples that the head had. Returns where the cache has its outputs."""
    store = OutputStore(todays_job.cache_dir)
    if not (taken := store.find(head.cache_key, _Taken)):
        raise UnavailableError("the new run's outputs are no longer in the cache. Raise `cache_size_gib`.")
    # What perfwatch does not feed itself may not be the same for both.
    if not (taken.is_all_fed or (base.outputs and base.outputs.inputs == head.inputs)):
        return None
    samples = SharedSamples(todays_job, taken.fed, taken.shapes, session.fed)
    key = digest((head.cache_key, setup_of(base), base.inputs))
    adapters = (kind.between(samples, base.inputs, session.fed) for kind in (Rebatching, Relayout))
    if adapter := next(filter(None, adapters), None):
        inferred = adapter.inferred(session, samples, taken.tensors.unpacked())
    elif isinstance(session, DrivenProgram):
        inferred = session.inferred()
    else:
        feeds = samples.batches_for(session.fed, len(taken.tensors.batches), base.inputs)
        inferred = _infer(session, feeds, samples.batch_size)
    store.keep(key, Packed.of(inferred))
    if own_job.path(own_job.model.onnx or "") != todays_job.path(todays_job.model.onnx or ""):
        keep_scores(own_job, samples, inferred, key)
    return key


def infer_as_baseline_did(
    session: Session, job: Job, head: Outputs, base_inputs: Mapping[str, DeclaredInput], base_key: str | None
) -> str | None:
    """Give the head's session no more than the baseline took. None where that was all of its samples."""
    store = OutputStore(job.cache_dir)
    if not ((taken := store.find(head.cache_key, _Taken)) and (expected := store.find(base_key, Packed))):
        return None
    attempts = []
    for filler in (1, 0):  # what is multiplied, and what is added
        samples = SharedSamples(job, taken.fed, taken.shapes, base_inputs, filler)
        if not samples.are_cut_down:
            return None
        found = _infer(session, samples.batches(len(taken.tensors.batches)), samples.batch_size)
        error = compare_outputs(expected.unpacked(), found, True, taken.hints).differences.error
        attempts.append((error or 0, found))
        if not (error and samples.has_filler):
            break
    key = digest((base_key, "head"))
    store.keep(key, Packed.of(min(attempts, key=lambda attempt: attempt[0])[1]))
    return key
