"""The scores behind a model that outputs only labels. Noise may get one label whatever is wrong with it."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from perfwatch.engine.outputs import Difference, Differences
from perfwatch.engine.tensors.inferred import Array, Inferred, is_whole
from perfwatch.engine.tensors.ties import NEAR_TIE
from perfwatch.runners.child.ties import scores_behind
from perfwatch.runners.input_data import Samples
from perfwatch.runners.output_store import OutputStore, Packed
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest

_MOST_SCORES = 2**18  # of a batch


def keep_scores(job: Job, samples: Samples, labels: Inferred, outputs_key: str) -> None:
    """Beside those outputs, where ONNX Runtime can work them out."""
    has_only_labels = all(is_whole(tensor) for tensor in labels.batches[0].values())
    if not (samples.are_made_up and has_only_labels) or job.prebuilt_engine:
        return
    behind = partial(scores_behind, job, lambda: samples)
    scores = {}
    for name in labels.shapes:
        if batches := [_thinned(rows) for rows in behind(name, range(len(labels.batches)))]:
            scores[name] = np.concatenate(batches)
    if scores:
        OutputStore(job.cache_dir).keep(_key(outputs_key), Packed.of(Inferred([scores])))


def with_scores(job: Job, differences: Differences, base_key: str, head_key: str) -> Differences:
    """Labels count as moved where the scores that decide them moved by more than a near tie."""
    base, head = (OutputStore(job.cache_dir).find(_key(key), Packed) for key in (base_key, head_key))
    if not (base and head):
        return differences
    errors = _errors(base.unpacked().batches[0], head.unpacked().batches[0], differences.renamed)
    moved = {
        name: Difference(float(f"{errors[name]:.4g}"), "labels", "in the scores that decide it")
        for name, found in differences.by_output.items()
        if errors.get(name, 0) > max(found.error, NEAR_TIE) and name not in job.model.output_kinds
    }
    by_output = sorted((differences.by_output | moved).items(), key=lambda item: -item[1].error)
    return replace(differences, by_output=dict(by_output), has_seen_scores=bool(errors))


def _errors(
    base: Mapping[str, Array], head: Mapping[str, Array], renamed: Mapping[str, str]
) -> dict[str, float]:
    errors = {}
    for old_name, expected in base.items():
        name = renamed.get(old_name, old_name)
        if name in head and head[name].shape == expected.shape:
            with np.errstate(all="ignore"):
                before, after = _leads(expected), _leads(head[name])
                error = float(np.linalg.norm(after - before) / np.linalg.norm(before))
            if np.isfinite(error):
                errors[name] = error
    return errors


def _leads(rows: Array) -> Array:
    """No shift or temperature changes which class wins. Of two classes, the size is all there is."""
    leads: Array = rows - rows.mean(axis=1, keepdims=True)
    return leads / np.linalg.norm(leads) if rows.shape[1] > 2 else leads


def _thinned(rows: Array) -> Array:
    return rows[:: rows.size // _MOST_SCORES + 1]


def _key(outputs_key: str) -> str:
    return digest((outputs_key, "scores"))
