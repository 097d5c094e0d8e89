"""Compare two sets of whole outputs, each output as what it is."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from perfwatch.engine.outputs import (
    MANY_SAMPLES,
    Difference,
    Differences,
    OutputKind,
    are_alike,
    counterparts,
    shape_text,
)
from perfwatch.engine.tensors.cycles import first_calls, without_repeats
from perfwatch.engine.tensors.detection_outputs import find_detections, is_one_detection
from perfwatch.engine.tensors.detections import compare_detections
from perfwatch.engine.tensors.fill import SMALLEST_FILL, fill_of
from perfwatch.engine.tensors.grouping import grouped_as
from perfwatch.engine.tensors.inferred import (
    Array,
    Hint,
    Inferred,
    OutputError,
    by_sample,
    is_constant,
    is_whole,
)
from perfwatch.engine.tensors.labels import compare_labels, has_regions, is_map
from perfwatch.engine.tensors.ties import NEAR_TIE, are_few, least_move, moves_by_siblings
from perfwatch.engine.tensors.values import compare_pictures, compare_values
from perfwatch.metrics import MOST_DIFFERENCES

IGNORED = "ignored"
_FEWEST_LEVELS = 8  # of a picture
_MOST_CLASSES = 32  # in a map of one channel; with more levels it may be a grey picture
_LARGEST_WHOLE_FP16 = 1024  # above this every FP16 value is whole
_STEADY = 0.0025  # the most that two launches of a program differ by, unless it draws random numbers

# Given an output of labels and some batches' numbers, their scores: a row for each label. It may have none.
ScoresBehind = Callable[[str, Sequence[int]], Iterable[Array]]


class Compared(NamedTuple):
    differences: Differences
    own_values: dict[str, str]  # by output: both values at its worst place, which no record may hold


def compare_outputs(
    expected: Inferred,
    found: Inferred,
    is_made_up: bool,
    hints: Mapping[str, Hint] = {},
    kinds: Mapping[str, str] = {},
    scores_behind: ScoresBehind = lambda name, batches: (),
) -> Compared:
    """On the batches that both have. `hints` and `kinds`, the settings' overrides, go by `found`'s names."""
    shared = min(len(expected.batches), len(found.batches))
    expected, found = (first_calls(side, shared) for side in (expected, found))
    expected = grouped_as(found, expected)
    left_out = {*expected.unread, *found.unread, *(name for name, kind in kinds.items() if kind == IGNORED)}
    left_out.update(name for name, hint in hints.items() if hint.is_random and name not in kinds)
    old_shapes, new_shapes = (
        {name: shape for name, shape in side.shapes.items() if name not in left_out}
        for side in (expected, found)
    )
    names = counterparts(old_shapes, new_shapes)
    old = expected._replace(
        batches=[{names[name]: batch[name] for name in names} for batch in expected.batches]
    )
    new = found._replace(batches=[{name: batch[name] for name in names.values()} for batch in found.batches])
    old, new = without_repeats(old, new)
    hints = {name: hints.get(name, Hint()) for name in names.values()}
    with np.errstate(all="ignore"):
        gaps = _gaps_of_detections(old, new, hints, kinds)
        gaps |= {
            name: _gap(name, old, new, hints[name], kinds.get(name)) for name in hints if name not in gaps
        }
        for name, gap in gaps.items():
            if gap.kind == "labels" and gap.error:
                gaps[name] = _at_a_tie(gap, name, old, new, scores_behind)
        largest = sorted(gaps, key=lambda name: -gaps[name].error)[:MOST_DIFFERENCES]
        counts = {name: _non_finite(old, new, name) for name in gaps if gaps[name].error}
    own_values = {
        name: f"expected {values[0]}, found {values[1]}"
        for name in largest
        if gaps[name].error and (values := gaps[name].values)
    }
    differences = Differences(
        by_output={
            name: _difference(gaps[name], old, new, name, own_values.get(name), is_made_up)
            for name in largest
        },
        lost=tuple(name for name in old_shapes if name not in names),
        added=tuple(name for name in new_shapes if name not in gaps),
        renamed={before: after for before, after in names.items() if before != after},
        non_finite={name: both for name, both in counts.items() if both},
    )
    return Compared(differences, {} if is_made_up else own_values)


def varying_outputs(first: Inferred, second: Inferred) -> set[str]:
    """Those that two launches of a program do not agree on."""
    varying = {*first.shapes, *first.unread} ^ {*second.shapes, *second.unread}
    while True:  # a comparison keeps only the largest differences
        found = compare_outputs(
            first, second, False, kinds=dict.fromkeys(varying, IGNORED)
        ).differences.by_output
        if not (more := {name for name, difference in found.items() if difference.error > _STEADY}):
            return varying
        varying |= more


def _at_a_tie(
    gap: OutputError, name: str, old: Inferred, new: Inferred, scores_behind: ScoresBehind
) -> OutputError:
    """No larger than the least move of the scores that would have flipped these labels."""
    expected, found = old.of_output(name), new.of_output(name)
    is_object_lost = gap.error == 1 and is_map(by_sample(found[0], new.batch_size))
    if is_object_lost or not are_few(expected, found):
        return gap
    flipped = [at for at in range(len(found)) if (expected[at].ravel() != found[at].ravel()).any()]
    moves = [min(moves_by_siblings(name, old.batches[at], new.batches[at]), default=np.inf) for at in flipped]
    if max(moves) > _STEADY:
        for place, scores in enumerate(scores_behind(name, flipped)):
            at = flipped[place]
            moves[place] = min(moves[place], least_move(scores, expected[at], found[at]))
    if not max(moves) < min(gap.error, NEAR_TIE):
        return gap
    return gap._replace(error=max(moves), place=", ".join(filter(None, (gap.place, "at a near tie"))))


def _difference(
    gap: OutputError, old: Inferred, new: Inferred, name: str, values: str | None, is_made_up: bool
) -> Difference:
    if not gap.error:
        return Difference(0.0, gap.kind)
    place = ", ".join(filter(None, (None if gap.sample is None else f"sample {gap.sample}", gap.place)))
    was_blank, is_blank = (_is_blank(side, name, is_made_up) for side in (old, new))
    if is_blank and not was_blank:
        place = ", ".join(filter(None, ("now constant", place)))
    return Difference(
        error=float(f"{gap.error:.4g}"),
        kind=gap.kind,
        where=": ".join(filter(None, (place, values if is_made_up else None))) or None,
        is_blanked=is_blank and not was_blank,
        was_blank=was_blank and not is_blank,
        shared_error=gap.shared_error and float(f"{gap.shared_error:.4g}"),
    )


def _is_blank(side: Inferred, name: str, is_made_up: bool) -> bool:
    """One value throughout, or one answer for many real samples. Noise may all look alike to a model."""
    tensors = side.of_output(name)
    samples = [sample for tensor in tensors for sample in by_sample(tensor, side.batch_size)]
    are_enough = tensors[0].size > 1 or len(samples) >= MANY_SAMPLES  # one value may well come twice
    if are_enough and is_constant(np.concatenate([tensor.ravel() for tensor in tensors])):
        return True
    has_many = len(samples) >= MANY_SAMPLES and not is_made_up
    return has_many and all(np.array_equal(sample, samples[0]) for sample in samples)


def _non_finite(old: Inferred, new: Inferred, name: str) -> tuple[int, int] | None:
    """Both sides' counts, if the new one has more. Infinity in place of a mask's fill is none."""
    if all(np.isfinite(tensor).all() for tensor in new.of_output(name)):
        return None
    before = after = new_nans = 0
    for expected, found in zip(old.of_output(name), new.of_output(name), strict=True):
        was_broken, is_broken = ~np.isfinite(expected).ravel(), ~np.isfinite(found).ravel()
        if expected.size == found.size and (fill := fill_of(expected)) is not None:
            is_fill = fill.ravel() & (np.abs(found).ravel() >= SMALLEST_FILL)
            was_broken, is_broken = was_broken & ~fill.ravel(), is_broken & ~is_fill
        before, after = before + int(was_broken.sum()), after + int(is_broken.sum())
        new_nans += int(np.isnan(found).sum() - np.isnan(expected).sum())
    if after > before:
        return before, after
    return (after - new_nans, after) if new_nans > 0 else None


def _gaps_of_detections(
    old: Inferred, new: Inferred, hints: Mapping[str, Hint], kinds: Mapping[str, str]
) -> dict[str, OutputError]:
    declared = [name for name in hints if kinds.get(name) == "detections"]
    hints = {name: hint._replace(order="fixed") if name in kinds else hint for name, hint in hints.items()}
    gaps: dict[str, OutputError] = {}
    flat = {name for name in hints if all(map(is_one_detection, old.of_output(name)))}
    olds, news = (
        [{name: np.atleast_2d(own) if name in flat else own for name, own in batch.items()} for batch in side]
        for side in (old.batches, new.batches)
    )
    for outputs in find_detections([*olds, *news], hints, declared):
        gaps |= dict.fromkeys(filter(None, (*outputs.names, outputs.counter)), OutputError(0.0, "detections"))
        for batch, sample, of_sample in compare_detections(outputs, olds, news):
            for name, gap in of_sample.items():
                if gap.error > gaps[name].error:
                    gaps[name] = gap._replace(sample=batch * new.batch_size + sample)
    return gaps


def _gap(name: str, old: Inferred, new: Inferred, hint: Hint, declared: str | None) -> OutputError:
    olds, news = [], []
    for number, (expected, found) in enumerate(zip(old.of_output(name), new.of_output(name), strict=True)):
        if not are_alike(expected.shape, found.shape):
            place = f"reshaped from {shape_text(expected.shape)} to {shape_text(found.shape)}"
            sample = number * new.batch_size if number else None
            return OutputError(
                1.0, "values", sample, place, shared_error=_shared_error(expected, found, hint)
            )
        olds.append(by_sample(expected.reshape(found.shape), new.batch_size))
        news.append(by_sample(found, new.batch_size))
    # Samples of one shape are compared together, so that each is seen beside the usual size of all.
    if len(olds) > 1 and len({tensor.shape for tensor in olds}) == 1:
        olds, news = [np.concatenate(olds)], [np.concatenate(news)]
    gaps, per_row = (
        [OutputError(0.0, "values")],
        new.batch_size // len(by_sample(new.batches[0][name], new.batch_size)),
    )
    for number, (expected, found) in enumerate(zip(olds, news, strict=True)):
        if expected.size:
            gap = _compare(expected, found, hint, declared)
            gaps.append(gap._replace(sample=number * new.batch_size + (gap.sample or 0) * per_row))
    return max(reversed(gaps), key=lambda gap: gap.error)


def _shared_error(expected: Array, found: Array, hint: Hint) -> float | None:
    """Of logits that gained columns. Those take a share of a softmax, and shift its logarithms as one."""
    has_grown = (
        expected.ndim > 1 and expected.shape[:-1] == found.shape[:-1] and 0 < expected.size < found.size
    )
    if not has_grown or hint.made_by or is_whole(found):
        return None
    shared = (side[..., : expected.shape[-1]].astype(np.float32) for side in (expected, found))
    before, after = (side - side.mean(axis=-1, keepdims=True) for side in shared)
    return compare_values(before, after, "values", Hint(), is_declared=False).error


def _compare(expected: Array, found: Array, hint: Hint, declared: str | None) -> OutputError:
    kind = _kind(expected, found, hint, declared)
    if np.array_equal(expected, found):
        return OutputError(0.0, kind)
    if kind == "labels":
        return compare_labels(expected, found)
    if kind == "picture":
        return compare_pictures(expected, found)
    return compare_values(expected, found, kind, hint, is_declared=declared == kind)


def _kind(expected: Array, found: Array, hint: Hint, declared: str | None) -> OutputKind:
    choices: Sequence[OutputKind] = ("values", "probabilities", "picture", "labels")
    if chosen := next((kind for kind in choices if kind == declared), None):
        return chosen
    if not (
        is_whole(expected) and is_whole(found) and np.isfinite(expected).all() and np.isfinite(found).all()
    ):
        return "probabilities" if hint.made_by == "squashing" else "values"
    if hint.made_by == "choice":
        return "labels"
    low, high = float(expected.min()), float(expected.max())
    is_float = expected.dtype.kind == "f"
    if is_float and (fill_of(expected) is not None or (hint.order == "fixed" and high > _LARGEST_WHOLE_FP16)):
        return "values"
    levels = len(np.unique(expected.flat[:: expected.size // 2**18 + 1]))
    if hint.made_by == "rounding":
        return "picture" if levels > _FEWEST_LEVELS else "labels"
    fits_picture = expected.itemsize <= 2 or (is_float and low >= -128 and high <= 255)
    is_coloured = expected.ndim > 3 and not {3, 4}.isdisjoint((expected.shape[-3], expected.shape[-1]))
    enough = _FEWEST_LEVELS if is_coloured else _MOST_CLASSES
    is_picture = fits_picture and expected.ndim > 2 and levels > enough
    return "picture" if is_picture and (is_coloured or not has_regions(expected)) else "labels"
