"""Which outputs are the rows of a set of detections, and which of their columns is the score."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from perfwatch.engine.tensors.inferred import Array, Hint, Tensors, is_whole

MOST_ROWS = 4096  # more are a detector's raw candidates, which keep their places
MOST_COLUMNS = 128
_PACKED_COLUMNS = range(5, 8)  # a box and a score, perhaps with a class and a picture's number
_COUNT = re.compile("num|count|valid", re.IGNORECASE)
_PIXELS = 8


class DetectionOutputs(NamedTuple):
    """They share their first axes: the rows, perhaps after the samples."""

    names: tuple[str, ...]
    row_axis: int
    counter: str | None  # the output that says how many rows are in use
    thresholds: tuple[float, ...]


def is_one_detection(tensor: Array) -> bool:
    """A flat row of a box, a score and a class."""
    return tensor.shape == (6,) and 0 < tensor[4] < 1 and is_whole(tensor[5:]) and tensor[:4].min() >= 0


def find_detections(
    batches: Sequence[Tensors], hints: Mapping[str, Hint], declared: Sequence[str]
) -> Iterator[DetectionOutputs]:
    """`batches` are those of both sides, and `declared` the outputs that the settings call detections."""
    first = batches[0]
    fullest = max(batches[: len(batches) // 2], key=lambda batch: sum(part.size for part in batch.values()))
    order = {name: "picked" if name in declared else hints[name].order for name in first}
    counts = [name for name in first if _COUNT.search(name) and all(_is_count(b[name]) for b in batches)]
    free = [name for name in first if order[name] != "fixed" and first[name].ndim and name not in counts]
    # Boxes first, since their shape tells where the rows are.
    for anchor in sorted(free, key=lambda name: first[name].shape[-1] != 4):
        if anchor not in free or first[anchor].ndim > 3:
            continue
        if order[anchor] == "picked":
            siblings = [name for name in free if order[name] != "unknown"]
            names, row_axis = _picked_with(anchor, siblings, first)
            if len(names) == 1 and hints[anchor].made_by == "choice":  # a ranking, with no scores beside it
                continue
        elif first[anchor].ndim > 1 and first[anchor].shape[-1] == 4:
            row_axis = first[anchor].ndim - 2
            names = [name for name in free if first[name].shape[: row_axis + 1] == first[anchor].shape[:-1]]
            if order[anchor] != "follows" and not any(_are_scores(fullest[name], row_axis) for name in names):
                continue
        elif _is_packed(fullest[anchor], len({batch[anchor].shape for batch in batches}) > 1):
            names, row_axis = [anchor], first[anchor].ndim - 2
        else:
            continue
        if all(_fits(batch, first, names, row_axis) for batch in batches):
            samples = first[anchor].shape[0] if row_axis else 1
            count = next((name for name in counts if first[name].size == samples), None)
            yield DetectionOutputs(tuple(names), row_axis, count, hints[anchor].thresholds)
            free = [name for name in free if name not in names]


def _picked_with(anchor: str, siblings: Sequence[str], batch: Tensors) -> tuple[list[str], int]:
    shape = batch[anchor].shape
    leading = shape[: 2 if len(shape) > 2 else 1]
    names = [name for name in siblings if batch[name].shape[: len(leading)] == leading]
    if len(names) == 1:
        return names, max(len(shape) - 2, 0)
    starts = {batch[name].shape[:2] for name in names}
    return names, int(len(starts) == 1 and len(shape) > 1)


def _fits(batch: Tensors, first: Tensors, names: Sequence[str], row_axis: int) -> bool:
    """Only the number of rows may differ from one inference to another."""
    leading = {batch[name].shape[: row_axis + 1] for name in names}
    return len(leading) == 1 and all(
        batch[name].ndim == first[name].ndim
        and batch[name].shape[row_axis] <= MOST_ROWS
        and batch[name].shape[:row_axis] == first[name].shape[:row_axis]
        and batch[name].shape[row_axis + 1 :] == first[name].shape[row_axis + 1 :]
        for name in names
    )


def _is_count(tensor: Array) -> bool:
    return tensor.shape[1:] in ((), (1,)) and is_whole(tensor)


def _are_scores(tensor: Array, row_axis: int) -> bool:
    is_column = tensor.shape[row_axis + 1 :] in ((), (1,))
    return is_column and (not tensor.size or score_column(tensor.reshape(-1, 1)) is not None)


def _is_packed(tensor: Array, varies: bool) -> bool:
    """Whether each row holds a box and a score."""
    if tensor.ndim < 2 or not _PACKED_COLUMNS[0] <= tensor.shape[-1] <= MOST_COLUMNS:
        return False
    table = tensor.reshape(-1, tensor.shape[-1]).astype(np.float64)
    if (column := score_column(table)) is None:
        return varies and not tensor.size
    scores = tensor[..., column]
    is_sorted = len(np.unique(scores)) > _PIXELS and bool((scores[..., :-1] >= scores[..., 1:]).all())
    has_boxes = (table.max(axis=0) >= _PIXELS).sum() >= 4
    return (
        varies
        or (has_boxes and is_sorted)
        or (tensor.shape[-1] in _PACKED_COLUMNS and (has_boxes or is_sorted))
    )


def score_column(table: Array) -> int | None:
    """Of the columns that lie between 0 and 1, the one that falls most steadily. Padding may be -1."""
    columns = [
        column
        for column, values in enumerate(table.T)
        if ((values <= 1) & ((values >= 0) | (values == -1))).all() and not is_whole(values)
    ]

    def rank(column: int) -> tuple[bool, bool]:
        rises = (table[:-1, column] < table[1:, column]).sum()
        return len(table) > _PIXELS and rises < len(table) / 4, column == 4

    return max(reversed(columns), key=rank, default=None)
