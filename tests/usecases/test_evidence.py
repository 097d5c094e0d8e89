"""Everyday situations in which a slowdown must not pass, and an innocent commit must not fail."""

import json
import shutil

import pytest

from perfwatch.engine.measurement import Timing
from perfwatch.settings.accepted import ACCEPTED_FILE
from tests.runners import models
from tests.runs import check, failed_rules, land, layer_info, pair_with, store, verdict, write_export
from tests.support import perfwatch

BATCH_1, BATCH_32 = ({"t0": (batch, 8, 16, 16)} for batch in (1, 32))
NAMES_ONLY = json.dumps({"Layers": ["conv_a", "conv_b"]})


def entry(rules="rules.latency = { base = 1.0, ceiling = 1.25 }", model="net", gpu="A100"):
    return {ACCEPTED_FILE: f'[[accepted]]\nmodel = "{model}"\ngpu = "{gpu}"\nreason = "wider"\n{rules}\n'}


def history(repo):
    (series,) = repo.perfwatch("history", "--format", "json").json["series"]
    return series


def states(repo):
    return [step["state"] for step in history(repo)["steps"]]


@pytest.mark.parametrize("layer_info", [None, NAMES_ONLY])
@pytest.mark.parametrize("unknown_first", [False, True])
def test_a_run_of_unknown_shapes_is_judged_in_the_models_series(repo, layer_info, unknown_first):
    unknown = {"inputs": {}, "layer_info": layer_info}
    land(repo, 1.0, **(unknown if unknown_first else {}))
    land(repo, 2.0, **({} if unknown_first else unknown))
    code, result = verdict(repo)
    assert (code, failed_rules(result), result["shapes"]) == (1, ["latency"], "1x8x16x16")
    assert states(repo) == ["open"]


def test_unknown_shapes_among_several_are_unjudged(repo):
    land(repo, 1.0, inputs=BATCH_1)
    store(repo, 9.0, inputs=BATCH_32)
    land(repo, 2.0, inputs={})
    code, result = verdict(repo)
    assert (code, "several shapes" in result["notes"][0]) == (3, True)


def test_other_shapes_that_are_slower_fail_with_both_times_until_accepted(repo):
    land(repo, 1.0, inputs=BATCH_1)
    land(repo, 9.0, inputs=BATCH_32)
    code, result = verdict(repo)
    series = check(result, "series")
    assert (code, series["status"], series["base"], series["head"]) == (1, "fail", 1, 9)
    for shown in (repo.perfwatch("compare", "--format", form).out for form in ("table", "markdown")):
        assert all(ms in shown for ms in ("1.0000", "9.0000"))
    assert repo.perfwatch("accept", "--reason", "larger batches").code == 0
    assert (verdict(repo)[0], verdict(repo, "--require-baseline")[0]) == (0, 0)


def test_other_shapes_that_are_quicker_only_warn(repo):
    land(repo, 9.0, inputs=BATCH_32)
    land(repo, 0.3, inputs=BATCH_1)
    code, result = verdict(repo)
    assert (code, result["verdict"], check(result, "series")["status"]) == (0, "new", "warn")
    assert verdict(repo, "--level", "series=fail")[0] == 1
    assert repo.perfwatch("accept", "--level", "series=fail", "--reason", "we serve batches").code == 0
    assert verdict(repo, "--level", "series=fail")[0] == 0


def test_a_shape_that_is_measured_no_longer_warns_once(repo):
    land(repo, 1.0, inputs=BATCH_1)
    store(repo, 9.0, inputs=BATCH_32)
    land(repo, 1.0, inputs=BATCH_1)
    series = check(verdict(repo)[1], "series")
    assert (series["status"], "32x8x16x16) at 9.0000 ms" in series["note"]) == ("warn", True)
    land(repo, 1.0, inputs=BATCH_1)
    assert check(verdict(repo)[1], "series")["status"] == "pass"


def test_in_ci_a_run_is_of_its_commit_though_the_build_stamps_a_file(repo, tmp_path):
    for ms, code in ((1.0, 0), (2.0, 1)):
        repo.commit(files={"version": "unset"})
        (repo.path / "version").write_text("stamped")
        export = write_export(tmp_path / str(ms), ms)
        repo.perfwatch("ingest", export, "--model", "net", "--gpu", "A100", env={"CI": "true"})
        assert verdict(repo, env={"CI": "true"})[0] == code


def test_a_ci_run_that_was_stored_as_dirty_is_a_baseline(repo):
    land(repo, 1.0, event="push", dirty=True)
    land(repo, 2.0, event="push")
    assert verdict(repo)[0] == 1


@pytest.mark.parametrize("unusable", [{"dirty": True}, {"disturbed": True}])
def test_a_series_whose_past_is_unusable_is_not_new(repo, unusable):
    land(repo, 1.0, **unusable)
    land(repo, 2.0)
    assert verdict(repo)[0] == 3


def test_a_series_is_new_only_after_the_remote_was_asked(repo, tmp_path):
    (remote := tmp_path / "remote").mkdir()
    land(repo, files={"perfwatch.toml": 'remote = "../remote"'})
    code, result = verdict(repo)
    assert (code, "perfwatch pull" in result["notes"][0]) == (3, True)
    assert repo.perfwatch("pull", "../remote/").code == 0
    code, result = verdict(repo)
    assert (code, result["verdict"], f"{remote} is empty" in result["notes"][0]) == (0, "new", True)


@pytest.mark.parametrize(
    ("subject", "event", "mine_is_measured"),
    [
        ("Merge branch 'main' of example.invalid:team/net", "local", True),
        ("sync", "push", True),
        ("sync", "local", False),
    ],
)
def test_a_pull_merge_is_held_against_what_main_was(repo, subject, event, mine_is_measured):
    start = land(repo, 2.0, engine="slow", event=event)
    tip = land(repo, 1.0, engine="quick", event=event)
    repo.git("reset", "-q", "--hard", start)
    repo.commit("mine")
    if mine_is_measured:
        store(repo, 2.0, engine="slow")
    repo.git("merge", "-q", "--no-ff", "-m", subject, tip)
    store(repo, 2.0, engine="merged", event=event)
    code, result = verdict(repo)
    assert (code, result["base"]["commit"]) == (1, tip)
    assert [point["value"] for point in history(repo)["points"]] == [2, 1, 2]


@pytest.mark.parametrize("slow", [{"ms": 2.0}, {"reformats_ms": (0.1,)}])
def test_a_red_commit_stays_red_on_other_tools(repo, slow):
    parent = land(repo, driver="550")
    land(repo, driver="550", **slow)
    store(repo, driver="560", **slow)
    code, result = verdict(repo)
    assert (code, result["base"]["commit"]) == (1, parent)


def test_a_slow_night_is_held_against_the_nights_before(repo):
    land(repo, 2.0)
    repo.commit("quicker")
    for ms in (1.0, 1.01, 2.0):
        store(repo, ms)
    assert verdict(repo)[0] == 1


@pytest.mark.parametrize(("ms", "code"), [(1.19, 0), (3.0, 1)])
def test_a_ceiling_is_a_ratio(repo, ms, code):
    land(repo, 1.0)
    land(repo, ms, entry("rules.latency = { base = 10, ceiling = 12 }"))
    assert verdict(repo)[0] == code


def test_a_later_entry_excuses_no_earlier_commit(repo):
    land(repo, 1.0)
    land(repo, 1.2)
    land(repo, 1.44, entry())
    assert (verdict(repo)[0], verdict(repo, "HEAD~2", "HEAD~1")[0]) == (0, 1)
    assert states(repo) == ["open", "accepted"]


def test_an_entry_for_a_landed_commit_does_not_excuse_the_commit_that_brings_it(repo):
    land(repo, 1.0)
    land(repo, 1.2)
    assert repo.perfwatch("accept", "--reason", "wider").code == 0
    repo.git("add", ACCEPTED_FILE)
    land(repo, 1.44)
    assert (verdict(repo)[0], states(repo)) == (1, ["accepted", "open"])


def test_an_accepted_edit_passes_once_it_is_committed(repo):
    land(repo, 1.0, {"model": "small"})
    (repo.path / "model").write_text("large")
    store(repo, 1.5, dirty=True)
    assert repo.perfwatch("accept", "--reason", "wider").code == 0
    repo.git("add", ACCEPTED_FILE, "model")
    land(repo, 1.5)
    assert verdict(repo)[0] == 0


@pytest.mark.parametrize(
    ("files", "nearest"),
    [
        ({"perfwatch.toml": '[on."NVIDIA A100"]\nmax_latency_ms = 0.1'}, "NVIDIA A100 80GB PCIe"),
        (entry(gpu="a100"), "NVIDIA A100 80GB PCIe"),
        (entry(model="nett", gpu="NVIDIA H100"), "net"),
    ],
)
def test_a_name_that_matches_no_run_is_warned_of(repo, files, nearest):
    land(repo, files=files, gpu="NVIDIA A100 80GB PCIe")
    store(repo, gpu="NVIDIA H100")
    (warning,) = repo.perfwatch("compare", "--format", "json").json["notes"]
    assert warning.endswith(f"Did you mean `{nearest}`?")


def test_two_models_with_nothing_timed_do_not_pass(tmp_path):
    for name, count in (("a.onnx", 1), ("b.onnx", 3)):
        (tmp_path / name).write_bytes(models.convolutions(count))
    codes = [
        perfwatch("diff", "a.onnx", "b.onnx", *more, cwd=tmp_path).code
        for more in ((), ("--level", "flops=fail"))
    ]
    assert codes == [3, 1]


def test_in_a_fork_the_nearest_main_of_any_remote_is_the_baseline(repo):
    repo.git("update-ref", "refs/remotes/origin/main", land(repo, 2.0, engine="slow"))
    repo.git("switch", "-qc", "feature")
    repo.git("branch", "-D", "main")
    tip = land(repo, 1.0, engine="quick")
    repo.git("update-ref", "refs/remotes/upstream/main", tip)
    land(repo, 2.0, engine="slow again")
    code, result = verdict(repo)
    assert (code, result["base"]["commit"]) == (1, tip)


@pytest.mark.parametrize("year", [2001, 2031])
def test_the_clock_does_not_choose_between_new_and_unjudged(repo, monkeypatch, year):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    fork_point = repo.commit("unmeasured")
    land(repo, 1.0)
    repo.git("switch", "-qc", "slow", fork_point)
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{year}-01-01T00:00:00Z")
    land(repo, 2.0)
    assert verdict(repo)[0] == 3


def test_one_lucky_run_fails_nobody(shared):
    done = perfwatch("backtest", "--series", shared / "reported/fast_outlier/series.csv", "--format", "json")
    assert [series["failed"] for series in done.json["series"].values()] == [[]]


@pytest.mark.parametrize("machine", [0.8, 1.5])
def test_an_unchanged_engine_is_said_to_be_so_once(repo, machine):
    for speed in (1, 1, 1, machine):
        land(repo, speed, layers_ms=speed, reformats_ms=(0.2 * speed,), engine="same")
    code, result = verdict(repo)
    shown = repo.perfwatch("compare").out
    assert (code, {check["status"] for check in result["checks"]}, states(repo)) == (
        0,
        {"pass", "skipped"},
        [],
    )
    assert (shown.count("unchanged"), shown.count("machine"), "faster" in shown) == (1, 1, False)
    assert "The machine differed" in repo.perfwatch("compare", "--format", "markdown").out


def test_a_regression_found_in_turns_or_by_the_layers_sum_is_in_the_history(repo):
    repo.commit()
    base = store(repo, 1.0, engine="old")
    land(repo, 1.0, engine="new", pair=pair_with(base, [1.0], [1.2]))
    land(repo, None, layers_ms=1.5, engine="newer")
    assert states(repo) == ["open", "open"]
    for command in (("trend", "-o", "trend.svg"), ("report", "-o", "site"), ("history",)):
        assert repo.perfwatch(*command).code == 0


def test_accept_takes_the_flags_that_made_compare_fail_and_the_pass_says_so(repo):
    land(repo, 1.0)
    land(repo, 1.03)
    strict = ("--threshold", "1%")
    assert repo.perfwatch("accept", "--reason", "wider").code == 2
    assert repo.perfwatch("accept", *strict, "--reason", "wider").code == 0
    store(repo, model="other", at="HEAD~1")
    store(repo, model="other")
    for form in ("table", "markdown"):
        done = repo.perfwatch("compare", *strict, "--format", form)
        assert (done.code, "+3.0%, accepted" in done.out) == (0, True)


def test_drift_that_was_accepted_by_hand_stays_accepted(repo):
    land(repo, files={"perfwatch.toml": 'rules.drift.level = "fail"'})
    for step in range(1, 13):
        land(repo, 1.01**step)
    assert failed_rules(verdict(repo)[1]) == ["drift"]
    land(repo, 1.13, entry("rules.drift = { base = 1.0, ceiling = 1.15 }"))
    assert verdict(repo)[0] == 0
    land(repo, 1.135)
    assert verdict(repo)[0] == 0


def test_an_unknown_driver_is_no_change_and_hides_none(repo):
    repo.commit()
    base = store(repo, 1.0, engine="old", tools={"TensorRT": "10", "driver": "550"})
    pair = pair_with(base, [1.3], [1.3], ("driver",))
    land(repo, 1.3, engine="new", tools={"TensorRT": "10"}, pair=pair)
    assert verdict(repo)[0] == 0
    land(repo, 1.3, engine="new", tools={"TensorRT": "10", "driver": "570"})
    assert verdict(repo)[0] == 1


def test_a_lucky_run_gets_one_answer_from_all_rules_on_time(repo):
    for speed in (1, 1, 0.7, 1):
        land(repo, speed, layers_ms=speed, reformats_ms=[0.2 * speed])
    code, result = verdict(repo)
    assert (code, [found["rule"] for found in result["checks"] if found["status"] in ("warn", "fail")]) == (
        0,
        [],
    )


def test_a_large_rise_that_only_noise_excuses_is_unjudged(repo):
    for ms in (1, 1.3, 1, 1.3, 1, 1.3, 1, 1.3, 1, 1.3, 1, 1, 1, 1):
        land(repo, ms)
    land(repo, 1.2)
    code, result = verdict(repo)
    assert (code, "too noisy to tell" in result["reason"]) == (3, True)
    assert (repo.perfwatch("accept", "--reason", "intended").code, verdict(repo)[0]) == (0, 0)


def test_files_from_another_gpu_than_the_baselines_are_unjudged_unless_it_is_expected(repo):
    land(repo, 1.0)
    repo.git("switch", "-qc", "change")
    land(repo, 2.0, gpu="L4")
    code, result = verdict(repo)
    assert (code, "measured on A100, and this commit on L4" in result["reason"]) == (3, True)
    (repo.path / "perfwatch.toml").write_text('gpus = ["L4"]')
    assert verdict(repo)[0] == 0


def test_a_shape_of_the_settings_that_has_no_run_is_unjudged(repo):
    shapes = 'models.net.shapes = [{ t0 = "1x8x16x16" }, { t0 = "64x8x16x16" }]'
    land(repo, 1.0, {"perfwatch.toml": shapes})
    code, result = verdict(repo)
    assert (code, "t0:64x8x16x16" in result["reason"]) == (3, True)
    store(repo, 9.0, inputs={"t0": (64, 8, 16, 16)})
    assert verdict(repo)[0] == 0


def test_the_baselines_own_files_are_said_to_be(repo, tmp_path):
    for ms in (1.0, 1.0, 1.001):
        repo.commit()
        repo.perfwatch("ingest", write_export(tmp_path / "export", ms), "--model", "net", "--gpu", "A100")
    notes = [" ".join(verdict(repo, f"{head}~", head)[1]["notes"]) for head in ("HEAD~1", "HEAD")]
    assert ["the baseline's own files" in note for note in notes] == [True, False]


@pytest.mark.parametrize(("width", "status"), [(16, "warn"), (64, "fail")])
def test_slower_copies_fail_where_an_output_grew(repo, width, status):
    land(repo, timing=Timing(median_ms=1, host_median_ms=1.2))
    info = layer_info()
    info["Layers"][-1]["Outputs"][0]["Dimensions"][-1] = width
    land(repo, timing=Timing(median_ms=1, host_median_ms=1.6), layer_info=json.dumps(info))
    assert check(verdict(repo)[1], "host_latency")["status"] == status


def test_a_damaged_baseline_is_unjudged_in_every_command(repo, tmp_path):
    _, base, _ = (land(repo, 1.0) for _ in range(3))
    repo.perfwatch("push", tmp_path / "remote")
    shutil.rmtree(repo.path / ".perfwatch")
    [record] = (tmp_path / "remote").glob(f"*/{base}_*")
    record.write_bytes(record.read_bytes()[:50])
    repo.perfwatch("pull", tmp_path / "remote", "--all")
    [series] = repo.perfwatch("history", "--format", "json").json["series"]
    repo.perfwatch("report", "-o", "site")
    assert (verdict(repo)[0], series["verdict"]) == (3, "unjudged")
    assert "could not be read" in (repo.path / "site/index.html").read_text()


@pytest.mark.parametrize(("layers", "code"), [(2, 0), (6, 1)])
def test_a_smaller_batch_fails_only_with_more_work_for_each_value(repo, layers, code):
    def at_batch(batch, layers):
        info = layer_info(names=[f"conv{at}" for at in range(layers)])
        for layer in info["Layers"]:
            for tensor in layer["Inputs"] + layer["Outputs"]:
                tensor["Dimensions"][0] = batch
        return {"layer_info": json.dumps(info), "profile": None, "inputs": {"t0": (batch, 8, 16, 16)}}

    land(repo, 4.0, **at_batch(32, 2))
    land(repo, 3.0, **at_batch(8, layers))
    assert verdict(repo)[0] == code
