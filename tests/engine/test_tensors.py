"""Whole outputs against each other, from the tensors alone unless a hint is given."""

import numpy as np
import pytest

from perfwatch.engine.tensors.compare import compare_outputs
from perfwatch.engine.tensors.figures import figures_of
from perfwatch.engine.tensors.inferred import Hint, Inferred, Scaler

FP16_TOLERANCE = 0.02


def named(tensors):
    return tensors if isinstance(tensors, dict) else {"y": np.asarray(tensors)}


def worst(expected, found, batch_size=1, **more):
    sides = (Inferred([named(side)], batch_size) for side in (expected, found))
    return next(iter(compare_outputs(*sides, True, **more).differences.by_output.values()))


def half(tensor):
    return tensor.astype(np.float16).astype(np.float32)


def changed(tensor, place, value):
    tensor = tensor.copy()
    tensor[place] = value
    return tensor


def detections(random, count=30, lowest=0.25, side=640):
    """Corners, a score and a class; the best first, and the last just over the threshold."""
    corners = random.uniform(0, side * 0.8, (count, 2))
    scores = np.sort(np.append(random.uniform(lowest + 0.05, 0.99, count - 1), lowest + 1e-4))[::-1]
    sizes = random.uniform(side * 0.03, side * 0.2, (count, 2))
    return np.column_stack((corners, corners + sizes, scores, random.integers(0, 80, count))).astype("f4")


def padded(rows):
    return np.pad(rows, [(0, 100 - len(rows)), (0, 0)])[None]


def test_scores_beside_a_timestamp_are_judged():
    rows = np.array([(1.7e9 + at + 0.5, 0.9 - at / 10) for at in range(5)])
    assert worst(rows, changed(rows, (slice(None), 1), rows[::-1, 1])).error > 0.3


def test_the_class_of_a_single_flat_detection_is_judged():
    row = np.array([310.2, 220.9, 480.5, 400.1, 0.91, 16])
    assert worst(row, changed(row, 5, 17)).error == 1
    assert worst(row, changed(row, 4, 0.6)).error > 0.3
    assert worst(row, half(row)).error < FP16_TOLERANCE


def test_a_map_of_many_classes_is_told_from_grey_pictures():
    random = np.random.default_rng(0)
    classes = random.integers(0, 150, (12, 12), np.uint8).repeat(10, 0).repeat(10, 1)
    assert (worst(classes, classes + 1).kind, worst(classes, classes + 1).error) == ("labels", 1)
    radius = np.hypot(*np.mgrid[-200:200, -200:200])
    depth, matte = (radius / 4).astype(np.uint8), (np.clip(150 - radius, 0, 1) * 254).astype(np.uint8)
    for picture in (depth, matte):
        assert worst(picture, picture + (random.random(picture.shape) < 0.3)).error == 0


def apart(rows):
    """As TensorRT's EfficientNMS gives them."""
    table = padded(rows)
    count = np.array([[len(rows)]], np.int32)
    return {"num": count, "boxes": table[..., :4], "scores": table[..., 4], "ids": table[..., 5].astype("i4")}


@pytest.mark.parametrize("form", [lambda rows: rows, padded, apart], ids=["rows", "padded", "apart"])
@pytest.mark.parametrize(("count", "side"), [(3, 640), (30, 640), (30, 1), (95, 4000)])
@pytest.mark.parametrize("seed", range(3))
def test_detections(form, count, side, seed):
    random = np.random.default_rng(seed)
    rows = detections(random, count, side=side)
    for harmless in (half(rows), half(rows)[random.permutation(count)], half(rows)[:-1]):
        assert worst(form(rows), form(harmless)).error < FP16_TOLERANCE
    assert worst(form(rows[:-1]), form(half(rows))).error < FP16_TOLERANCE
    faults = {
        "moved": rows * [0.9, 0.9, 0.9, 0.9, 1, 1],
        "moved, and one fewer": rows[:-1] * [0.5, 0.5, 0.5, 0.5, 1, 1],
        "one moved": changed(rows, (1, slice(4)), rows[1, :4] + side / 3),
        "x for y": rows[:, [1, 0, 3, 2, 4, 5]],
        "the best lost": rows[1:],
        "the worse half lost": rows[: count // 2],
        "none": rows[:0],
        "a wrong class": changed(rows, (0, 5), 99),
        "lower scores": rows * [1, 1, 1, 1, 0.9, 1],
    }
    assert [
        name for name, fault in faults.items() if worst(form(rows), form(fault)).error < FP16_TOLERANCE
    ] == []


def test_the_models_own_threshold_decides_which_box_may_go():
    rows = detections(np.random.default_rng(0), lowest=0.4)
    errors = [worst(rows, rows[:-1], hints={"y": Hint(None, "picked", (cut,))}).error for cut in (0.4, 0.25)]
    assert (errors[0], errors[1] > FP16_TOLERANCE) == (0, True)


@pytest.mark.parametrize("scores", [[0.991], [0.95, 0.9], [0.95, 0.9, 0.8]])
def test_the_weakest_of_a_few_sure_detections_is_judged(scores):
    rows = changed(detections(np.random.default_rng(0), len(scores)), (slice(None), 4), scores)
    for wrong in (changed(rows, (-1, slice(4)), rows[-1, :4] / 4), changed(rows, (-1, 5), 99), rows[:-1]):
        assert worst(rows, wrong).error > FP16_TOLERANCE


@pytest.mark.parametrize(("height", "passes"), [(49.95, True), (62.5, False)])
def test_a_box_at_the_threshold_of_suppression_may_come_or_go(height, passes):
    rows = np.float32([[100.3, 100, 200.3, 200, 0.93, 1], [400.1, 50, 450.7, 90, 0.62, 2]])
    inside = np.float32([[100.3, 100, 200.3, 100 + height, 0.81, 1]])  # so its IoU is its height in percent
    assert (worst(rows, half(np.concatenate([rows, inside]))).error < FP16_TOLERANCE) == passes


def test_the_best_few_may_trade_their_last_place():
    scores, labels = np.array([[0.6, 0.2, 0.1, 0.03001]]), np.array([[7, 3, 9, 1]])
    hints = {"p": Hint(None, "picked"), "c": Hint("choice", "picked")}
    errors = [
        worst(
            {"p": scores, "c": labels}, {"p": half(scores), "c": changed(labels, place, 5)}, hints=hints
        ).error
        for place in ((0, 3), (0, 0))
    ]
    assert errors[0] < FP16_TOLERANCE < errors[1]


def test_rows_of_a_model_that_picks_none_keep_their_order():
    rows = detections(np.random.default_rng(0))
    assert worst(rows, rows[::-1], hints={"y": Hint(order="fixed")}).error > FP16_TOLERANCE


@pytest.mark.parametrize("shape", [(1, 84, 8400), (1, 5000, 85), (2, 5, 50)])
@pytest.mark.parametrize("size", [1, 0.01])
def test_scores_beside_coordinates(shape, size):
    random, axis = np.random.default_rng(0), 1 + int(np.argmin(shape[1:]))
    is_box = np.indices(shape, sparse=True)[axis] < 4
    tensor = (random.random(shape) * np.where(is_box, 1280, size)).astype("f4")
    assert worst(tensor, half(tensor), shape[0]).error < 0.001
    found = worst(tensor, tensor * np.where(is_box, 1, 0.8), shape[0])
    assert (found.kind, found.error > 0.1) == ("scores beside coordinates", True)


def test_a_channel_that_is_nearly_dead_is_held_to_the_size_of_the_others():
    features = np.maximum(
        np.random.default_rng(0).normal(np.linspace(-12, 12, 64)[:, None], 4, (1, 64, 400)), 0
    )
    noise = np.random.default_rng(1).normal(0, 0.02, features.shape)
    assert worst(features, np.maximum(features + noise, 0)).error < 0.005


@pytest.mark.parametrize("fill", [-1e9, -1e4, -np.inf, np.finfo("f4").min])
@pytest.mark.parametrize("other", [-65504, -1e4, -np.inf])
def test_logits_with_a_fill(fill, other):
    logits, is_masked = np.random.default_rng(0).normal(0, 3, (1, 4, 50)).astype("f4"), np.arange(50) > 30
    expected = np.where(is_masked, np.float32(fill), logits)
    assert worst(expected, np.where(is_masked, other, half(logits))).error < 0.001
    assert worst(expected, np.where(is_masked, other, logits * 1.1)).error == pytest.approx(0.1, rel=0.01)
    assert worst(expected, logits).error == worst(expected, np.full_like(logits, other)).error == 1


def test_large_values_are_no_fill():
    areas = np.array([[0, 12.5, 2e4, 9e4, 3e5]])
    assert worst(areas, areas * 2).error == 1


def targets(scale, offset, samples=8):
    return (np.random.default_rng(0).normal(size=(samples, len(scale))) * scale + offset).astype("f4")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_price_is_no_fill(sign):
    prices = targets([5e4, 5], [sign * 3e5, 20])
    assert worst(prices, prices * [2, 1], 8).error > 0.9


def test_declared_values_have_no_fill():
    expected, found = np.array([[1e6, 1e6, 0.5]]), np.array([[2e6, 2e6, 0.5]])
    assert worst(expected, found).error == 0
    assert worst(expected, found, kinds={"y": "values"}).error == pytest.approx(1)


def test_a_small_target_beside_a_large_one():
    weather = targets([10, 8, 0.3], [1013, 15, 0.5])
    assert worst(weather, weather * [1, 1, 0], 8).error > 0.1
    assert worst(weather, half(weather), 8).error < 0.001


def test_targets_far_from_zero_are_judged_before_their_scaler():
    scale, offset = (0.03, 0.03), (40.7, -74.0)
    places, hints = targets(scale, offset), {"y": Hint(scaler=Scaler(scale, offset))}
    assert worst(places, 2 * np.float32(offset) - places, 8, hints=hints).error > 1
    assert worst(places, np.broadcast_to(np.float32(offset), places.shape), 8).error == 1
    scale, offset = (10, 8), (1013, 15)
    weather, hints = targets(scale, offset), {"y": Hint(scaler=Scaler(scale, offset))}
    assert worst(weather, half(weather), 8, hints=hints).error == pytest.approx(0, abs=0.001)


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
@pytest.mark.parametrize(("shape", "axis"), [((1, 3, 32, 32), 1), ((1, 32, 32, 3), 3)])
def test_pictures(dtype, shape, axis):
    random = np.random.default_rng(0)
    picture = random.integers(1, 40, shape)
    off_by_one = worst(picture.astype(dtype), (picture + random.integers(-1, 2, shape)).astype(dtype))
    assert (off_by_one.kind, off_by_one.error) == ("picture", 0)
    assert worst(picture.astype(dtype), np.flip(picture, axis).astype(dtype)).error > 0.5


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
def test_a_small_object_is_missed_even_beside_a_large_one_of_its_class(dtype):
    large = changed(np.zeros((1, 256, 256), dtype), np.s_[0, 10:200, 10:200], 1)
    both = changed(large, np.s_[0, 230:234, 230:234], 1)
    assert (worst(both, large).error, worst(large, both).error) == (1, 1)
    assert worst(both, large).where.startswith("sample 0, row 231, column 231")
    ragged = changed(changed(both, np.s_[0, 10, 10:200:3], 0), np.s_[0, 230, 230], 0)
    assert (worst(both, ragged).kind, worst(both, ragged).error < 0.005) == ("labels", True)


def test_labels_that_are_no_map():
    tags = changed(np.zeros((1, 512), int), np.s_[0, 7:11], 3)
    assert worst(tags, changed(tags, np.s_[0, 7:9], 0)).error == 0.5
    ids = np.arange(100, 200)[None]
    assert worst(ids, ids + 1).error == 1


def test_one_sample_of_many_is_enough_and_is_named():
    samples = np.random.default_rng(0).normal(size=(64, 10)) * np.geomspace(1000, 1, 64)[:, None]
    expected, found = (
        Inferred([{"y": side[start : start + 4]} for start in range(0, 64, 4)], 4)
        for side in (samples, changed(samples, (30, 7), 40))
    )
    [difference] = compare_outputs(expected, found, True).differences.by_output.values()
    assert difference.where == f"sample 30, channel 7: expected {samples[30, 7]:.6g}, found 40"
    assert difference.error == pytest.approx(abs(40 - samples[30, 7]) / np.linalg.norm(samples[30]), rel=0.3)


def test_a_setting_overrides_the_kind():
    counts = np.arange(1000, 1100)[None]
    assert worst(counts, counts + 1, kinds={"y": "values"}).error < 0.001
    sides = [Inferred([{"y": counts * gain, "z": counts}]) for gain in (1, 2)]
    assert list(compare_outputs(*sides, True, kinds={"y": "ignored"}).differences.by_output) == ["z"]


@pytest.mark.parametrize("values", [[0.731], [0.731, 0.269], [0.731] * 50, [0.731] + [1e-9] * 50])
def test_no_figure_of_a_users_sample_is_a_value(values):
    inferred = Inferred([named([values])])
    assert (figures_of(inferred, False)["y"].rms, figures_of(inferred, True)["y"].rms > 0) == (None, True)


def test_a_large_offset_hides_no_fault():
    random = np.random.default_rng(0)
    kelvins = (288 + random.normal(size=(1, 50))).astype("f4")
    assert (
        worst(kelvins, half(kelvins)).error < 0.005 < FP16_TOLERANCE < worst(kelvins, kelvins[:, ::-1]).error
    )


def test_the_probabilities_of_rare_events():
    rare, hints = np.exp(np.random.default_rng(0).normal(-11, 2, (1, 50))), {"y": Hint("squashing", "fixed")}
    assert worst(rare, half(rare * 1.02), hints=hints).error < 0.005
    assert worst(rare, rare * 3, hints=hints).error > FP16_TOLERANCE


@pytest.mark.parametrize(("count", "flipped", "passes"), [(43, 1, True), (43, 2, False), (5, 1, False)])
def test_only_a_rare_detection_may_change_its_class_alone(count, flipped, passes):
    rows = detections(np.random.default_rng(0), count)
    relabelled = changed(half(rows), (slice(-1 - flipped, -1), 5), 99)
    assert (worst(padded(rows), padded(relabelled)).error < FP16_TOLERANCE) == passes


@pytest.mark.parametrize("is_raw", [True, False], ids=["a raw head", "after suppression"])
def test_boxes_that_all_move_by_a_few_pixels(is_raw):
    def form(rows):
        return rows[:, :5].T[None] if is_raw else padded(rows)

    rows = detections(np.random.default_rng(0), 8400 if is_raw else 30)
    assert worst(form(rows), form(half(rows))).error < FP16_TOLERANCE / 10
    assert worst(form(rows), form(rows + np.float32([4, 4, 4, 4, 0, 0]))).error > FP16_TOLERANCE


def test_a_plain_value_near_zero_is_no_score():
    values = np.float32([[31, -24, 18, -26, 0.0012]])
    assert worst(values, values + np.float32(0.001)).error < FP16_TOLERANCE
