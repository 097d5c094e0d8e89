"""Whole outputs on the runner: inferred, kept in its cache, and compared."""

from collections.abc import Iterable, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.engine.model_graph import Dims
from perfwatch.engine.outputs import Differences, Outputs
from perfwatch.engine.tensors.compare import IGNORED, compare_outputs
from perfwatch.engine.tensors.cycles import from_same_sample
from perfwatch.engine.tensors.inferred import Array, Hint, Inferred, Tensors
from perfwatch.engine.tensors.padding import without_padding
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.child.ties import scores_behind
from perfwatch.runners.input_data import Samples
from perfwatch.runners.output_store import OutputStore, Packed
from perfwatch.runners.protocol import Job, Session
from perfwatch.runs.run import digest

_MOST_BYTES = 2**28  # of outputs; no more samples are inferred once there are so many


class Taken(Struct):
    """What the cache keeps of an engine's outputs."""

    outputs: Outputs
    tensors: Packed
    hints: dict[str, Hint]
    # With the job, these give the same samples again.
    fed: dict[str, DeclaredInput]
    shapes: dict[str, Dims]
    is_all_fed: bool


def numbers_among(outputs: Mapping[str, Array | None]) -> dict[str, Array | None]:
    return {name: tensor for name, tensor in outputs.items() if tensor is None or tensor.dtype.kind in "biuf"}


def infer_batches(session: Session, feeds: Iterable[Tensors], batch_size: int) -> Inferred:
    batches: list[Mapping[str, Array | None]] = []
    size = 0
    for feed in feeds:
        batches.append(numbers_among(session.infer(feed)))
        size += sum(tensor.nbytes for tensor in batches[-1].values() if tensor is not None)
        if size >= _MOST_BYTES:
            break
    return Inferred.of(batches, batch_size)


def compare_taken(
    job: Job, expected: Inferred, taken: Taken, key: str, left_out: Iterable[str] = ()
) -> Differences:
    found, is_made_up = taken.tensors.unpacked(), taken.outputs.is_made_up
    kinds = {**dict.fromkeys(left_out, IGNORED), **job.model.output_kinds}
    samples = partial(Samples, job, taken.fed, taken.shapes)
    if not is_made_up and (paddings := samples().paddings(len(found.batches))):
        expected, found = without_padding(expected, paddings), without_padding(found, paddings)
    if job.model.is_program:
        expected = from_same_sample(expected, found)
    scores = partial(scores_behind, job, samples)
    differences, own_values = compare_outputs(expected, found, is_made_up, taken.hints, kinds, scores)
    if not own_values:
        return differences
    values_key = digest((key, "values"))
    OutputStore(job.cache_dir).keep(values_key, own_values)
    return replace(differences, values_key=values_key)
