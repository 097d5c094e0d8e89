import json

import numpy as np
import pytest
from msgspec.structs import replace

from perfwatch.engine.measurement import Build, Timing
from perfwatch.engine.outputs import Differences, Outputs, Score, Weight
from perfwatch.engine.tensors.compare import compare_outputs
from perfwatch.engine.tensors.figures import figures_of
from perfwatch.engine.tensors.inferred import Inferred
from perfwatch.gate.rules.output_evidence import base_name
from tests.gate.test_rules import judged
from tests.runs import check, land, layer_info, measurement, store, verdict
from tests.support import perfwatch

Y = np.array([3.3, 4.4, 0.0])
SAME = {"weights_hash": "a", "weights": (Weight(9, 1.0, 2.0, 23),)}
ROUNDED = {"weights_hash": "b", "weights": (Weight(9, 1.001, 2.0001, 10),)}
GROWN = {"weights_hash": "c", "weights": (*SAME["weights"], Weight(9, 5.0, 2.0, 23))}
ADAPTED = {"weights_hash": "e", "weights": (*GROWN["weights"], Weight(6, 3.0, 2.0, 23))}
RETRAINED = {"weights_hash": "d", "weights": (Weight(9, 1.001, 2.0001, 23),)}
MIB = 2**20


def inferred(tensors):
    named = tensors if isinstance(tensors, dict) else {"y": tensors}
    return Inferred([{name: np.array(values) for name, values in named.items()}])


def giving(tensors, reference=None, after=None, inputs="random", **more):
    """`after` are the baseline's outputs, where the two were compared whole."""
    found = inferred(tensors)
    if isinstance(reference, Differences):
        more["reference"] = reference
    elif reference is not None:
        more["reference"] = compare_outputs(inferred(reference), found, True).differences
    if after is not None:
        differences = compare_outputs(inferred(after), found, True).differences
        more["baseline"] = replace(differences, base=base_name(measurement()))
    return {"outputs": Outputs(figures=figures_of(found, True), inputs=inputs, **more)}


def built(**fields):
    return {"build": Build(**fields)}


def scoring(value, **more):
    return {"score": Score(value=value, **more)}


def tail(p99_ms, median_ms=1.0, count=500):
    return {"timing": Timing(median_ms=median_ms, p99_ms=p99_ms, count=count)}


def typed(dtype):
    return {"layer_info": json.dumps(layer_info()).replace("FP32", dtype)}


def cold(seconds, **more):
    return built(build_s=seconds, had_timing_cache=False, **more)


@pytest.mark.parametrize(
    ("rule", "base", "head", "status"),
    [
        ("accuracy", giving(Y), giving([3, 4, np.inf]), "fail"),
        ("accuracy", giving([3, 4, np.inf]), giving([3, 4, np.nan]), "fail"),
        ("accuracy", giving([3, 4, np.nan]), giving([3, 4, np.nan]), "pass"),
        ("accuracy", giving([3, 4, np.nan]), giving([np.nan] * 3), "fail"),
        ("accuracy", giving(Y), giving({"y": Y, "new": [np.nan]}), "fail"),
        ("accuracy", giving(Y), giving([np.nan] * 3, inputs="others"), "fail"),
        ("accuracy", giving(Y), giving([3, 4, np.nan], after=Y, inputs="others"), "fail"),
        ("accuracy", {}, giving([np.nan] * 3), "fail"),
        ("accuracy", giving([np.nan] * 3), giving([np.nan] * 3), "fail"),
        ("accuracy", giving([0.5, -1e9]), giving([0.5, -np.inf]), "pass"),
        ("accuracy", giving([0.5, -1e9]), giving([0.5, -np.inf], after=[0.5, -1e9]), "pass"),
        ("accuracy", giving(Y), giving(Y * 2), "pass"),
        ("accuracy", giving(Y, Y), giving(Y * 1.004, Y), "pass"),
        ("accuracy", giving(Y * 1.004, Y), giving(Y * 1.006, Y), "fail"),
        ("accuracy", giving(Y * 1.02, Y), giving(Y * 1.02, Y), "fail"),
        ("accuracy", giving(Y, Y), giving(Y * 2, Y * 2), "pass"),
        ("accuracy", giving(Y, Y), giving(Y * 1.015, Y) | typed("FP16"), "pass"),
        ("accuracy", giving(Y, Y), giving(Y * 1.015, Y, model_types=("FP16",)), "pass"),
        ("accuracy", giving(Y, Y), giving(Y * 1.08, Y) | typed("FP16"), "fail"),
        ("accuracy", giving(Y, Y), giving(Y * 1.08, Y) | typed("Int8"), "pass"),
        ("accuracy", giving(Y, Y), giving(Y[:2], Y), "fail"),
        ("outputs", giving(Y, **SAME), giving(Y * 1.004, after=Y, **SAME), "pass"),
        ("outputs", giving(Y, **SAME), giving(Y * 1.006, after=Y, **SAME), "fail"),
        ("outputs", giving(Y, **SAME) | typed("FP16"), giving(Y * 1.015, after=Y, **SAME), "pass"),
        ("outputs", giving(Y, **SAME), giving(-Y, after=Y, inputs="others", **SAME), "fail"),
        ("outputs", giving(Y, **SAME), giving(-Y, after=Y, **ROUNDED), "fail"),
        ("outputs", giving(Y, **SAME), giving(-Y, after=Y, **GROWN), "fail"),
        ("outputs", giving(Y, **SAME), giving(-Y, after=Y, **ADAPTED), "warn"),
        ("outputs", giving(Y, **SAME), giving(-Y, after=Y, **RETRAINED), "warn"),
        ("outputs", giving(Y, weights_hash="a"), giving(-Y, after=Y, **SAME), "fail"),
        ("outputs", giving(Y), giving(-Y, after=Y), "warn"),
        ("outputs", giving(Y), giving(Y * 0, after=Y), "fail"),
        ("outputs", giving(Y * 0, **SAME), giving(Y, after=Y * 0, **SAME), "warn"),
        ("outputs", giving(-Y, Y, **SAME), giving(Y, Y, after=-Y, **SAME), "warn"),
        ("outputs", giving({"y": Y, "z": Y}, **SAME), giving(Y, inputs="others", **RETRAINED), "fail"),
        ("outputs", giving(Y, **SAME), giving(Y * 2, **SAME), "fail"),
        ("outputs", giving(Y, **SAME), giving(Y * 0, **SAME), "fail"),
        ("outputs", giving(Y, **SAME), giving(Y * 2, inputs="others", **SAME), "skipped"),
        ("outputs", giving([1, 2, 1000]), giving([1, 3, 1000], after=[1, 2, 1000]), "warn"),
        ("score", scoring(0.8), scoring(0.792), "pass"),
        ("score", scoring(0.8), scoring(0.791), "fail"),
        ("score", scoring(0.8), scoring(0.9), "pass"),
        ("score", scoring(-10), scoring(-10.05), "pass"),
        ("score", scoring(-10), scoring(-10.2), "fail"),
        ("score", scoring(0), scoring(0), "pass"),
        ("score", scoring(0.8), scoring(0.5, lower_is_better=True), "pass"),
        ("score", scoring(0.8), scoring(0.9, lower_is_better=True), "fail"),
        ("p99", tail(1.1), tail(1.3), "pass"),
        ("p99", tail(1.1), tail(1.33), "warn"),
        ("p99", tail(1.1), tail(2.2, median_ms=2), "pass"),
        ("p99", tail(1.1), tail(5, count=20), "skipped"),
        ("device_memory", built(device_memory_bytes=1000), built(device_memory_bytes=1100), "pass"),
        ("device_memory", built(device_memory_bytes=1000), built(device_memory_bytes=1101), "warn"),
        ("engine_size", built(engine_bytes=1000), built(engine_bytes=170_000), "warn"),
        ("engine_size", built(engine_bytes=3 * MIB), built(engine_bytes=4 * MIB), "pass"),
        ("engine_size", built(engine_bytes=3 * MIB), built(engine_bytes=5 * MIB), "warn"),
        ("build_time", cold(60), cold(120), "pass"),
        ("build_time", cold(60), cold(121), "warn"),
        ("build_time", cold(0.01), cold(0.5), "pass"),
        ("build_time", built(build_s=6, had_timing_cache=True), cold(121), "skipped"),
        ("build_time", built(build_s=6), built(build_s=121), "skipped"),
        ("build_time", cold(6, engine_hash="a"), cold(121, engine_hash="a"), "skipped"),
        ("precision_share", typed("Int8"), typed("FP16"), "warn"),
        ("precision_share", typed("FP16"), typed("Int8"), "pass"),
    ],
)
def test_each_rule(rule, base, head, status):
    assert judged(measurement(**base), measurement(**head))[1][rule].status == status


def test_a_tolerance_is_stated_and_one_that_is_set_holds_for_every_precision():
    sides = measurement(**giving(Y, Y)), measurement(**giving(Y * 1.015, Y), **typed("FP16"))
    assert "the default for FP16" in judged(*sides)[1]["accuracy"].note
    assert judged(*sides, 'rules.accuracy.threshold = "1%"')[0].verdict == "fail"


def test_outputs_that_were_added_lost_or_reshaped_are_named():
    base, head = giving({"a": Y, "b": Y, "c": Y}), giving({"a": Y[:2], "b": Y, "d": [1.0]})
    found = judged(measurement(**base), measurement(**head))[1]["outputs"]
    assert (found.status, [(output.name, output.where) for output in found.outputs[:2]]) == (
        "fail",
        [("c", None), ("a", "reshaped from 3 to 2")],
    )
    assert found.note.startswith("c is lost, and 1 more over the limit; added d")


def test_a_level_that_is_set_holds_after_retraining_too():
    sides = measurement(**giving(Y, **SAME)), measurement(**giving(-Y, after=Y, **RETRAINED))
    assert judged(*sides, 'rules.outputs.level = "fail"')[0].verdict == "fail"


def test_a_comparison_with_another_baseline_is_no_evidence():
    base = measurement(engine="other", **giving(Y, **SAME))
    result, checks = judged(base, measurement(**giving(-Y, after=Y, **SAME)))
    assert (checks["outputs"].status, "could not meet" in " ".join(result.notes)) == ("pass", True)


def test_a_revert_warns_and_the_fault_fails_again(repo):
    statuses = []
    for engine, gain in (("good", 1), ("bad", 2), ("good", 1), ("bad", 2)):
        land(repo, engine=engine, **giving(Y * gain, **SAME))
        statuses += [found["status"] for found in verdict(repo)[1]["checks"] if found["rule"] == "outputs"]
    assert statuses == ["fail", "warn", "fail"]


@pytest.mark.parametrize(
    ("scores", "codes"),
    [
        ([0.8, None, 0.1, 0.1], [0, 3, 1, 0]),
        ([0.8 * 0.991**step for step in range(5)], [0, 0, 1, 0, 1]),
        ([0.5, 0.8, 0.795, 0.799, 0.79], [0, 0, 0, 0, 1]),
    ],
)
def test_a_score_is_held_to_its_best_and_fails_once(repo, scores, codes):
    found = []
    for score in scores:
        land(repo, **scoring(score, failure=None if score else "a cause"))
        found.append(verdict(repo)[0])
    assert found == codes


def test_an_error_stays_red_until_accepted_and_then_stands_for_each_output(repo):
    def code(y, z):
        land(repo, **giving({"y": Y * y, "z": Y * z}, {"y": Y, "z": Y}))
        return verdict(repo, "--level=outputs=off")[0]

    assert [code(2, 1), code(2, 1)] == [1, 1]
    assert repo.perfwatch("accept", "--reason", "meant").code == 0
    assert [code(2, 1), code(2.001, 1), code(2, 1.1), code(2, 1.1), code(2.1, 1)] == [0, 0, 1, 1, 1]


def test_with_several_shapes_a_warning_keeps_its_figure(repo):
    for gain in (1, 1.48):
        repo.commit()
        for batch in (1, 2):
            store(repo, inputs={"t0": (batch, 8, 16, 16)}, **giving(Y * gain, after=Y))
    assert repo.perfwatch("compare").out.count("y, judged as values, is 48.0%") == 2


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (giving(Y), {}),
        (giving(Y), {"outputs": Outputs(failure="a cause")}),
        (giving(Y, Y), giving(Y)),
        (giving(Y), giving(Y, Differences(failure="a cause"))),
        (scoring(1), {}),
        ({}, scoring(None, failure="a cause")),
    ],
)
def test_what_the_new_run_lacks_leaves_it_unjudged(base, head):
    sides = measurement(**base), measurement(**head)
    assert judged(*sides)[0].verdict == "unjudged"
    assert (
        judged(*sides, 'rules = { accuracy.level = "warn", outputs.level = "warn", score.level = "warn" }')[
            0
        ].verdict
        == "pass"
    )


def test_a_disturbed_machine_excuses_the_tail_but_not_the_outputs():
    result, checks = judged(
        measurement(**giving(Y), **tail(1)), measurement(disturbed=True, **giving([np.nan] * 3), **tail(9))
    )
    assert (result.verdict, checks["p99"].status) == ("fail", "skipped")


def test_a_tail_that_always_wanders_does_not_warn(repo):
    for p99_ms in (1.1, 1.5) * 6:
        land(repo, **tail(p99_ms))
    assert check(verdict(repo)[1], "p99")["status"] == "pass"
    land(repo, **tail(9))
    assert check(verdict(repo)[1], "p99")["status"] == "warn"


def test_the_real_engine_that_was_asked_for_fp16_and_ran_in_fp32(corpus):
    folder = corpus / "depth-anything-trt10"
    for sides, status in ((("fp16", "fp32"), "warn"), (("fp32", "fp16"), "pass")):
        (result,) = perfwatch("diff", *(folder / side for side in sides), "--format", "json").json["results"]
        assert check(result, "precision_share")["status"] == status


@pytest.mark.parametrize(
    ("budget", "field"),
    [("max_engine_mib", "engine_bytes"), ("max_device_memory_mib", "device_memory_bytes")],
)
def test_budgets_are_in_mib_and_need_no_baseline(repo, budget, field):
    land(repo, **built(**{field: 3 * MIB}))
    for scope in ("", "models.net.", "on.A100.", "models.net.on.A100."):
        for most, code in ((3, 0), (2.9, 1)):
            (repo.path / "perfwatch.toml").write_text(f"{scope}{budget} = {most}")
            assert verdict(repo)[0] == code


@pytest.mark.parametrize(
    ("rule", "total", "base", "accepted", "worse"),
    [
        ("accuracy", "reference_error", giving(Y, Y), giving(Y * 1.1, Y), giving(Y * 1.2, Y)),
        ("accuracy", "non_finite", giving(Y), giving([3, 4, np.nan]), giving([3, np.nan, np.nan])),
        ("accuracy", "reference_error", giving(Y, Y), giving(Y * 9, Y), giving([3, 4, np.nan], Y)),
        ("outputs", "output_rms", giving(Y), giving(Y * 1.1), giving(Y * 1.2)),
        ("score", "score", scoring(0.8), scoring(0.7), scoring(0.6)),
        ("score", "score", scoring(-1), scoring(-2), scoring(-3)),
        ("p99", "tail_ratio", tail(1.1), tail(2), tail(3)),
        ("device_memory", "device_memory_bytes", *(built(device_memory_bytes=n * MIB) for n in (9, 20, 30))),
        ("engine_size", "engine_bytes", *(built(engine_bytes=n * MIB) for n in (9, 20, 30))),
        ("build_time", "build_s", cold(10), cold(30), cold(90)),
        ("precision_share", "fp32_share", typed("FP16"), typed("FP32"), None),
    ],
)
def test_each_can_be_set_accepted_plotted_and_queried(repo, rule, total, base, accepted, worse):
    land(repo, files={"perfwatch.toml": f'rules.{rule}.level = "fail"'}, **base)
    land(repo, **accepted)
    assert (verdict(repo)[0], verdict(repo, f"--level={rule}=warn")[0]) == (1, 0)
    query = f"SELECT count(DISTINCT {total}) AS n FROM runs"
    assert repo.perfwatch("sql", query, "--format", "json").json == [{"n": 2}]
    assert repo.perfwatch("trend", "--total", total, "-o", "trend.svg").code == 0
    assert repo.perfwatch("accept", "--reason", "meant").code == 0
    code, result = verdict(repo)
    assert (code, check(result, rule)["accepted"]) == (0, True)
    if worse:
        store(repo, **worse)
        assert verdict(repo)[0] == 1


@pytest.mark.parametrize("width", ["80", "120"])
def test_a_passing_verdict_is_as_long_with_all_of_them_as_with_none(repo, width):
    lengths = []
    for more in (
        {},
        giving(Y, Y, after=Y) | scoring(1) | tail(1.1) | cold(9, engine_bytes=9, device_memory_bytes=9),
    ):
        for step in range(3):
            land(repo, layers_ms=1 + step / 1000, **more)
        done = repo.perfwatch("compare", env={"COLUMNS": width})
        lengths.append((done.code, len(done.out.splitlines())))
    assert lengths == [(0, 3)] * 2


@pytest.mark.parametrize(
    ("wrong", "right"),
    [(giving(Y * 2, Y), giving(Y, Y)), (giving([np.nan] * 3), giving(Y))],
    ids=["error", "NaN"],
)
def test_an_acceptance_lapses_once_the_fault_is_mended(repo, wrong, right):
    def code(run):
        land(repo, **run)
        return verdict(repo, "--level=outputs=off")[0]

    for _ in range(2):
        assert [code(wrong), code(wrong)] == [1, 1]
        assert repo.perfwatch("accept", "--level=outputs=off", "--reason", "meant").code == 0
        assert [code(wrong), code(wrong), code(right)] == [0, 0, 0]


def test_an_accepted_output_hides_no_other(repo):
    before = {"y": Y, "z": Y}
    land(repo, **giving(before, **SAME))
    land(repo, **giving({"y": Y * 3, "z": Y}, after=before, **SAME))
    assert "outputs (y) from" in repo.perfwatch("accept", "--reason", "meant").out
    assert verdict(repo)[0] == 0
    store(repo, **giving({"y": Y * 3, "z": Y * 2}, after=before, **SAME))
    code, result = verdict(repo)
    assert (code, check(result, "outputs")["note"].split(",")[0]) == (1, "z")


def test_a_fix_by_another_graph_only_warns(repo):
    statuses = []
    for engine, gain in (("good", 1), ("bad", 2), ("fixed", 1), ("bad again", 2), ("worse", 3)):
        land(repo, engine=engine, **giving(Y * gain, **SAME))
        statuses += [found["status"] for found in verdict(repo)[1]["checks"] if found["rule"] == "outputs"]
    assert statuses == ["fail", "warn", "fail", "fail"]
