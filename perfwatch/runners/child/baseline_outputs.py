"""Bring the two sides of a pair to the same inputs, and compare their whole outputs."""

from collections.abc import Mapping

from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import Differences, Outputs
from perfwatch.engine.tensors.compare import compare_outputs
from perfwatch.engine.tensors.inferred import Inferred
from perfwatch.errors import UnavailableError
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.build.weights import read_weights
from perfwatch.runners.child.hidden_scores import keep_scores, with_scores
from perfwatch.runners.child.probes import has_probes, keep_probes, untrained_change
from perfwatch.runners.child.rebatching import Rebatching
from perfwatch.runners.child.relayout import Relayout
from perfwatch.runners.child.shared_samples import SharedSamples
from perfwatch.runners.child.taken import Taken, compare_taken, infer_batches
from perfwatch.runners.command.driven import DrivenProgram
from perfwatch.runners.output_store import OutputStore, Packed
from perfwatch.runners.protocol import Job, Session
from perfwatch.runs.run import digest
from perfwatch.runs.setup import setup_of


def as_measured(job: Job, outputs: Outputs) -> Inferred | None:
    """A run's whole outputs, while the cache has them."""
    taken = OutputStore(job.cache_dir).find(outputs.cache_key, Taken)
    return taken.tensors.unpacked() if taken else None


def figures_kept(job: Job, key: str) -> Outputs | None:
    """What the run stored whose whole outputs the cache has under that key."""
    taken = OutputStore(job.cache_dir).find(key, Taken)
    return taken.outputs if taken else None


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
        and (earlier := store.find(base.cache_key, Taken))
    ):
        base_key, expected = base.cache_key, earlier.tensors
    if not (expected and (taken := store.find(head.cache_key, Taken))):
        return None
    taken = replace(taken, tensors=store.find(head_key, Packed) or taken.tensors)
    # An output that the graph has begun to draw at random is a fault. A program's have been sorted out.
    steady = set(base.figures).difference(base.random) if base and base.operators_hash else set()
    turned = set() if job.model.is_program else steady.intersection(head.random)
    hints = {
        name: hint._replace(is_random=False) if name in turned else hint for name, hint in taken.hints.items()
    }
    left_out = set(head.random) - turned
    key = digest((head.cache_key, base_key, head_key))
    differences = compare_taken(job, expected.unpacked(), replace(taken, hints=hints), key, left_out)
    if base and differences.error and base.weights_hash != head.weights_hash:
        differences = replace(differences, untrained=untrained_change(job, base, head))
    return differences if head_key else with_scores(job, differences, str(base_key), str(head.cache_key))


def infer_alike(
    session: Session, own_job: Job, todays_job: Job, head: Outputs, base: Measurement
) -> str | None:
    """Give a baseline's session the samples that the head had. Returns where the cache has its outputs."""
    store = OutputStore(todays_job.cache_dir)
    if not (taken := store.find(head.cache_key, Taken)):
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
        inferred = infer_batches(session, feeds, samples.batch_size)
    store.keep(key, Packed.of(inferred))
    if own_job.path(own_job.model.onnx or "") != todays_job.path(todays_job.model.onnx or ""):
        keep_scores(own_job, samples, inferred, key)
        weights_hash = base.outputs and base.outputs.weights_hash
        if own_job.model.onnx and weights_hash and not has_probes(own_job, weights_hash):
            weights = read_weights(own_job.path(own_job.model.onnx))
            keep_probes(own_job, weights.hash, weights.probes)
    return key


def infer_as_baseline_did(
    session: Session, job: Job, head: Outputs, base_inputs: Mapping[str, DeclaredInput], base_key: str | None
) -> str | None:
    """Give the head's session no more than the baseline took. None where that was all of its samples."""
    store = OutputStore(job.cache_dir)
    if not (taken := store.find(head.cache_key, Taken)):
        return None
    attempts = []
    for filler in (1, 0):  # what is multiplied, and what is added
        samples = SharedSamples(job, taken.fed, taken.shapes, base_inputs, filler)
        if not (samples.are_cut_down and (expected := store.find(base_key, Packed))):
            return None
        found = infer_batches(session, samples.batches(len(taken.tensors.batches)), samples.batch_size)
        error = compare_outputs(expected.unpacked(), found, True, taken.hints).differences.error
        attempts.append((error or 0, found))
        if not (error and samples.has_filler):
            break
    key = digest((base_key, "head"))
    store.keep(key, Packed.of(min(attempts, key=lambda attempt: attempt[0])[1]))
    return key
