"""A program may return the same values as a list of arrays, or as one array or nested list."""

from collections.abc import Collection

import numpy as np

from perfwatch.engine.tensors.inferred import Array, Inferred, Tensors


def grouped_as(found: Inferred, expected: Inferred) -> Inferred:
    """With `probs.0` and `probs.1` where `found` has those for `probs`, or the other way round."""
    if found.shapes.keys() == expected.shapes.keys():
        return expected
    batches = [_regrouped(batch, found.shapes) for batch in expected.batches]
    is_even = all(batch.keys() == batches[0].keys() for batch in batches)
    return expected._replace(batches=batches) if is_even else expected


def _regrouped(batch: Tensors, wanted: Collection[str]) -> dict[str, Array]:
    regrouped = dict(batch)
    for name in set(wanted).difference(batch):
        parts = _parts_of(name, batch)
        if len({batch[part].shape for part in parts}) == 1:
            regrouped[name] = np.stack([regrouped.pop(part) for part in parts])
    for name in batch.keys() - set(wanted):
        parts = _parts_of(name, wanted)
        if parts and batch[name].shape[:1] == (len(parts),):
            regrouped.update(zip(parts, map(np.asarray, regrouped.pop(name)), strict=True))
    return regrouped


def _parts_of(name: str, names: Collection[str]) -> list[str]:
    parts: list[str] = []
    while (part := f"{name}.{len(parts)}") in names:
        parts.append(part)
    return parts
