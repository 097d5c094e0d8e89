"""Find how near a tie the labels were that flipped, where the model does not output their scores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from perfwatch.engine.tensors.inferred import Array, Tensors
from perfwatch.errors import PerfwatchError
from perfwatch.readers.onnx.choices import Choice, choices_of
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.runners.input_data import Samples
from perfwatch.runners.protocol import Job


def scores_behind(
    job: Job, samples: Callable[[], Samples], name: str, batches: Sequence[int]
) -> Iterator[Array]:
    """For each of these batches, a row for each label. None where ONNX Runtime cannot run the model."""
    from perfwatch.runners.ort.runner import inner_tensors

    if not job.model.onnx:
        return
    path = job.path(job.model.onnx)
    with suppress(PerfwatchError):
        if choice := choices_of(load_without_weights(path).graph).get(name):
            for tensors in inner_tensors(path, choice.tensors, samples(), batches):
                yield _rows(choice, tensors)


def _rows(choice: Choice, tensors: Tensors) -> Array:
    scores: Array = tensors[choice.tensors[0]].astype(np.float32)
    if len(choice.tensors) > 1:  # a comparison is a choice between two classes
        if choice.has_squashed_threshold:
            with np.errstate(all="ignore"):
                scores = np.log(scores / (1 - scores))
        other = tensors[choice.tensors[1]].astype(np.float32)
        scores = np.stack((scores - other, other - scores), -1) / 2 + other[..., None]
    rows: Array = choice.sign * np.moveaxis(scores, choice.axis, -1).reshape(-1, scores.shape[choice.axis])
    return rows
