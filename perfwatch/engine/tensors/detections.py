"""Detections are a set: match the rows of both sides, then compare the matches and count the rest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from perfwatch.engine.tensors.detection_outputs import MOST_COLUMNS, DetectionOutputs, score_column
from perfwatch.engine.tensors.inferred import Array, OutputError, Tensors, is_whole, number
from perfwatch.engine.tensors.labels import compare_labels
from perfwatch.engine.tensors.values import SCORE_FLOOR, common_shifts, compare_values

_SAME_ROW = 0.1  # of a column's usual size; rows further apart are different detections
_TWIN_ROW = 0.02  # and rows this near differ by rounding alone
_MATCHED_COLUMNS = 8  # of each output
_SCORE_SLACK = 0.05  # of a logit: what FP16 may move a score by
_USUAL_THRESHOLD = 0.5  # few are higher
_FEWEST_RANKED = 3  # with fewer rows, the last is no cut through a longer ranking
_RIVAL_OVERLAP = 0.4
_OVERLAP_SLACK = 0.002, 0.015  # the least and the most that rounding moves an IoU by
# Rounding picks the other class where two score nearly the same, which is rare.
_TIED_SHARE, _FEWEST_FOR_A_TIE, _SUREST_TIE = 0.005, 20, 0.55


class _SampleDetections(NamedTuple):
    """One sample's detections."""

    parts: dict[str, Array]  # by output
    table: Array  # the columns that they are matched by
    numbers: Array  # each row's place in the outputs

    def only(self, kept: Array) -> "_SampleDetections":
        parts = {name: part[kept] for name, part in self.parts.items()}
        return _SampleDetections(parts, self.table[kept], self.numbers[kept])


class _SampleGaps(NamedTuple):
    gaps: dict[str, OutputError]  # of each output that has one
    rows: int = 0
    relabelled: int = 0  # the same box and score, with another class


def compare_detections(
    outputs: DetectionOutputs, expected: Sequence[Tensors], found: Sequence[Tensors]
) -> Iterator[tuple[int, int, dict[str, OutputError]]]:
    """Each batch's and sample's number, with the gap of each output that has one."""
    sides = {
        (batch, sample): (_rows(outputs, old, sample), _rows(outputs, new, sample))
        for batch, (old, new) in enumerate(zip(expected, found, strict=True))
        for sample in range(len(old[outputs.names[0]]) if outputs.row_axis else 1)
    }
    compared = {place: _compare(*both, outputs.thresholds, False) for place, both in sides.items()}
    rows, relabelled = (
        sum(own.rows for own in compared.values()),
        sum(own.relabelled for own in compared.values()),
    )
    are_ties = rows >= _FEWEST_FOR_A_TIE and relabelled <= max(1, rows * _TIED_SHARE)
    for place, own in compared.items():
        excused = _compare(*sides[place], outputs.thresholds, True) if own.relabelled and are_ties else own
        yield *place, excused.gaps


def _rows(outputs: DetectionOutputs, batch: Tensors, sample: int) -> _SampleDetections:
    parts = {name: batch[name][sample] if outputs.row_axis else batch[name] for name in outputs.names}
    if outputs.counter:
        count = int(np.clip(batch[outputs.counter].flat[sample], 0, 2**31 - 1))
        parts = {name: part[:count] for name, part in parts.items()}
    table = np.concatenate([_columns(part) for part in parts.values()], axis=1)
    return _SampleDetections(parts, table, np.arange(len(table)))


def _columns(part: Array) -> Array:
    width = int(np.prod(part.shape[1:]))
    columns = part.reshape(len(part), width)
    return columns[:, : _MATCHED_COLUMNS if width <= MOST_COLUMNS else 0].astype(np.float64)


def _compare(
    old: _SampleDetections, new: _SampleDetections, thresholds: tuple[float, ...], allows_ties: bool
) -> _SampleGaps:
    first = next(iter(old.parts))
    if not np.isfinite(old.table).all():  # what was NaN before says nothing of what is right
        return _SampleGaps({})
    if len(broken := np.argwhere(~np.isfinite(new.table))):
        place = f"row {new.numbers[broken[0, 0]]} is not finite"
        return _SampleGaps({first: OutputError(1.0, "detections", place=place)})
    score = score_column(old.table if old.table.any() else new.table)
    if score is not None:  # the rest is padding
        old, new = (rows.only(~np.isin(rows.table[:, score], (0, -1))) for rows in (old, new))
    is_label = _label_columns(old, new)
    matched_old, matched_new = _match(old.table, new.table, is_label)
    gaps = _of_matches(old.only(matched_old), new.only(matched_new), is_label) if len(matched_old) else {}
    alone = [
        np.setdiff1d(np.arange(len(rows.table)), matched)
        for rows, matched in ((old, matched_old), (new, matched_new))
    ]
    twins = _relabelled(old.table[alone[0]], new.table[alone[1]], is_label, score)
    relabelled = len(twins[0])
    if relabelled and allows_ties:
        alone = [np.delete(rows, own) for rows, own in zip(alone, twins, strict=True)]
    if len(alone[0]) or len(alone[1]):
        moves = np.abs(new.table[matched_new, :4] - old.table[matched_old, :4])
        unmatched = _of_unmatched(old, new, alone, score, thresholds, float(moves.max(initial=0)))
        gaps[first] = max(unmatched, gaps.get(first, unmatched), key=lambda gap: gap.error)
    return _SampleGaps(gaps, len(old.table), relabelled)


def _label_columns(old: _SampleDetections, new: _SampleDetections) -> Array:
    """Whole numbers are classes or indices, unless an output has enough of them to be boxes."""
    flags: list[bool] = []
    for name, part in old.parts.items():
        both = np.concatenate((_columns(part), _columns(new.parts[name])))
        are_whole = [is_whole(column) for column in both.T]
        has_own_box = len(are_whole) < 4 or len(are_whole) - sum(are_whole) > 4
        flags += [whole and (has_own_box or column > 4) for column, whole in enumerate(are_whole)]
    return np.array(flags, bool)


def _scales(table: Array) -> Array:
    """Each column's usual size. A box at the picture's edge is held to the size of its other coordinates."""
    sizes = np.maximum(np.sqrt(np.square(table).mean(axis=0)), SCORE_FLOOR)
    is_pixels = np.abs(table).max(axis=0) > 2
    if table.shape[1] >= 4:
        sizes[:4] = np.where(is_pixels[:4] | ~is_pixels[:4].any(), sizes[:4].max(), sizes[:4])
    scales: Array = sizes
    return scales


def _match(old: Array, new: Array, is_label: Array, furthest: float = _SAME_ROW) -> tuple[Array, Array]:
    """The nearest rows first."""
    if not (len(old) and len(new)):
        return np.zeros(0, int), np.zeros(0, int)
    distances = np.zeros((len(old), len(new)), np.float32)
    for column, scale in enumerate(_scales(old)):
        apart = np.abs(old[:, column, None] - new[None, :, column])
        np.maximum(distances, apart > 0 if is_label[column] else apart / scale, out=distances)
    rows, columns = np.nonzero(distances <= furthest)
    matches: dict[int, int] = {}
    taken = set()
    for position in np.argsort(distances[rows, columns], kind="stable").tolist():
        row, column = int(rows[position]), int(columns[position])
        if row not in matches and column not in taken:
            matches[row] = column
            taken.add(column)
            if len(matches) == min(distances.shape):
                break
    return np.array(list(matches), int), np.array(list(matches.values()), int)


def _relabelled(old: Array, new: Array, is_label: Array, score: int | None) -> tuple[Array, Array]:
    """The rows that match closely but for their class. A sure detection has no second class to tie with."""
    kept = ~is_label
    if kept.all() or score is None:
        return np.zeros(0, int), np.zeros(0, int)
    ours, theirs = _match(old[:, kept], new[:, kept], is_label[kept], _TWIN_ROW)
    may_tie = old[ours, score] <= _SUREST_TIE
    return ours[may_tie], theirs[may_tie]


def _of_matches(old: _SampleDetections, new: _SampleDetections, is_label: Array) -> dict[str, OutputError]:
    """The worst column of each output, by relative L2."""
    gaps, start, scales = {}, 0, _scales(old.table)
    for name, part in old.parts.items():
        width = _columns(part).shape[1]
        own, start = slice(start, start + width), start + width
        found = []
        if width:
            moves = (new.table[:, own] - old.table[:, own]) / scales[own]
            apart = np.abs(moves)
            errors = np.sqrt(np.square(apart).mean(axis=0))
            if width >= 4:
                errors[:4] = np.maximum(errors[:4], common_shifts(moves[:, :4]))
            column = int(errors.argmax())
            row = int(apart[:, column].argmax())
            values = number(old.table[row, own][column]), number(new.table[row, own][column])
            place = f"row {new.numbers[row]}, column {column}"
            found.append(OutputError(float(errors[column]), "detections", None, place, values))
        if part[0].size > width:  # a mask, key points or a descriptor for each detection
            are_labels = is_whole(part) and is_whole(new.parts[name])
            gap = (compare_labels if are_labels else compare_values)(part, new.parts[name])
            place = ", ".join(filter(None, (f"row {new.numbers[gap.sample or 0]}", gap.place)))
            found.append(gap._replace(kind="detections", place=place))
        gaps[name] = max(found, key=lambda gap: gap.error, default=OutputError(0.0, "detections"))
    return gaps


def _of_unmatched(
    old: _SampleDetections,
    new: _SampleDetections,
    alone: list[Array],
    score: int | None,
    thresholds: tuple[float, ...],
    box_move: float,  # the largest among the rows that matched
) -> OutputError:
    """As in an L2 distance, the root of their share. Surer detections weigh more."""
    most = max(len(old.table), len(new.table))
    weights = [
        np.ones(len(rows.table)) if score is None else np.abs(rows.table[:, score]) for rows in (old, new)
    ]
    total = max(float(weight.sum()) for weight in weights)
    wrong, traded, worst = 0.0, 0.0, (-1.0, 0, 0)
    for side, (own, other) in enumerate(((old, new), (new, old))):
        if score is None:
            excused = alone[side][: max(most // 50, 1) if most >= 10 else 0]
        else:
            at_cut = [
                row
                for row in alone[side]
                if _is_at_cut(row, own, other, score, thresholds)
                or _is_barely_kept(own.table[row], own.table, score, box_move)
            ]
            excused = np.array(at_cut[: max(most // 10, 2)], int)
        for row in np.setdiff1d(alone[side], excused):
            weight = float(weights[side][row])
            if score is not None and _has_rival(own.table[row], other.table, score):
                traded += weight / total / 2
            else:
                wrong += weight / total
            worst = max(worst, (weight, -side, -int(row)))
    if not (wrong or traded):
        return OutputError(0.0, "detections")
    side, row = -worst[1], -worst[2]
    own, other = (new, old) if side else (old, new)
    shown = [_row_text(own.table[row]), _nearest_text(own.table[row], other.table)]
    which = f"row {own.numbers[row]} is new" if side else f"the expected row {own.numbers[row]} is missing"
    place = f"{len(old.table) - len(alone[0])} of {len(old.table)} found again, {len(alone[1])} new; {which}"
    return OutputError(
        min(wrong**0.5 + traded, 1.0), "detections", None, place, (shown[side], shown[1 - side])
    )


def _slack(score: float) -> float:
    return _SCORE_SLACK * abs(score * (1 - score)) + 0.001


def _is_at_cut(
    row: int, own: _SampleDetections, other: _SampleDetections, column: int, thresholds: tuple[float, ...]
) -> bool:
    """Whether rounding alone may have moved it across the score threshold, or out of the best few."""
    score = float(own.table[row, column])
    scores, theirs, slack = own.table[:, column], other.table[:, column], _slack(score)
    if score <= 0 or score > min(scores.min(), theirs.min(initial=1)) + slack:
        return False
    # A fault in a box or a class leaves the score as it was, and another candidate's is never quite that.
    is_traded = len(scores) == len(theirs) >= _FEWEST_RANKED and score >= theirs.min() - slack
    if is_traded and (score <= _USUAL_THRESHOLD or score not in theirs):
        return True
    if thresholds:
        return any(abs(score - threshold) <= slack for threshold in thresholds)
    is_round = abs(score - round(score * 20) / 20) <= slack / 4 and score < 0.95
    if score > _USUAL_THRESHOLD + slack:  # then only where the other scores show rounding
        return is_round and not np.isin(theirs, scores).all()
    return is_round or len(scores) >= 10


def _has_rival(row: Array, others: Array, score: int) -> bool:
    """Whether suppression may have kept an overlapping box of at least that score in its place."""
    if len(row) < 5 or score < 4 or not len(others):
        return False
    overlaps = _overlaps(row, others)
    is_twin = overlaps >= 0.95  # the same box, so its class or its score is what changed
    is_surer = others[:, score] >= row[score] - _slack(row[score])
    return bool(((overlaps >= _RIVAL_OVERLAP) & is_surer).any() and not is_twin.any())


def _is_barely_kept(row: Array, rows: Array, score: int, box_move: float) -> bool:
    """Whether rounding may have taken its overlap with a surer box across a usual threshold of NMS."""
    if len(row) < 5 or score < 4 or not box_move:
        return False
    overlaps = _overlaps(row, rows[rows[:, score] > row[score]])
    slack = np.clip(4 * box_move / np.abs(row[2:4] - row[:2]).min(), *_OVERLAP_SLACK)
    thresholds = np.arange(6, 17) / 20
    return bool((np.abs(thresholds - overlaps[:, None]) <= slack).any())


def _overlaps(row: Array, others: Array) -> Array:
    """The IoU with each, for boxes that are two corners."""
    low, high = np.maximum(row[:2], others[:, :2]), np.minimum(row[2:4], others[:, 2:4])
    shared = np.prod(np.maximum(high - low, 0), axis=1)
    areas = np.prod(row[2:4] - row[:2]) + np.prod(others[:, 2:4] - others[:, :2], axis=1)
    overlaps: Array = np.divide(shared, areas - shared, out=np.zeros(len(others)), where=shared > 0)
    return overlaps


def _nearest_text(row: Array, others: Array) -> str:
    if not len(others):
        return "nothing"
    return _row_text(others[(np.abs(others - row) / _scales(others)).sum(axis=1).argmin()])


def _row_text(row: Array) -> str:
    return f"({', '.join(f'{value:.4g}' for value in row[:_MATCHED_COLUMNS])})"
