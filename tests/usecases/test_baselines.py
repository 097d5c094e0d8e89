"""Which runs a commit is judged against, on real git repositories."""

import random

import pytest

from perfwatch.engine.measurement import Build
from perfwatch.runs.pair import Launch, Pair
from perfwatch.runs.run import Origin
from tests.runs import check, failed_rules, land, land_gain, pair_with, store, verdict
from tests.support import Repo


def base_of(repo, *arguments):
    return verdict(repo, *arguments)[1]["base"]["commit"]


def shallow_clone(repo, path, *options):
    repo.git("clone", "-q", "--depth=1", *options, repo.path.as_uri(), path)
    return Repo(path, init=False), ("--db", repo.path / ".perfwatch/history.duckdb")


def test_the_first_run_is_new(repo):
    land(repo)
    assert [
        (code, result["verdict"]) for code, result in (verdict(repo), verdict(repo, "--require-baseline"))
    ] == [(0, "new"), (3, "unjudged")]


@pytest.mark.parametrize(
    "other", [{"gpu": "T4"}, {"backend": "tensorrt"}, {"inputs": {"t0": (2, 8, 16, 16)}}]
)
def test_another_gpu_backend_or_shape_is_another_series(repo, other):
    land(repo, 1.0)
    land(repo, 0.5, **other)
    code, result = verdict(repo)
    assert (code, result["verdict"]) == (0, "new")
    assert "net on A100 (trtexec, 1x8x16x16)" in result["notes"][0]


def test_a_renamed_input_or_a_new_driver_is_the_same_series(repo):
    land(repo, 1.0, driver="550")
    land(repo, 2.0, driver="560", inputs={"image": (1, 8, 16, 16)})
    code, result = verdict(repo)
    assert code == 1
    assert {"what": "driver", "base": "550", "head": "560"} in result["input_changes"]


def test_the_nearest_measured_ancestor_stands_in_and_any_revision_works(repo):
    land(repo, 3.0)
    measured = land_gain(repo, 1.0)
    repo.git("tag", "-a", "v1", "-m", "v1")
    for _ in range(3):
        repo.commit("docs only")
    land(repo, 1.2)
    code, result = verdict(repo, "HEAD~1")
    assert (code, result["base"]["commit"]) == (1, measured)
    assert "the baseline is its ancestor" in result["notes"][0]
    assert {base_of(repo, name) for name in ("v1", measured[:8], "main^", ":/docs only", "HEAD@{1}")} == {
        measured
    }
    assert verdict(repo, "v1~1")[0] == 0
    assert verdict(repo, "v1~1", "v1")[1]["head"]["commit"] == measured


def test_ancestry_decides_and_not_the_order_of_ingest(repo):
    for number in range(3):
        repo.commit(str(number))
    for at, ms in (("HEAD", 1.2), ("HEAD~1", 1.0), ("HEAD~2", 1.2)):
        store(repo, ms, at=at, engine=at)
    assert verdict(repo)[0] == 1


def test_a_second_push_to_a_slow_branch_still_fails_and_main_is_unmoved(repo):
    fork_point = land(repo, 1.0)
    repo.git("switch", "-qc", "slow")
    land(repo, 1.3)
    land(repo, 1.3)
    assert (verdict(repo)[0], base_of(repo)) == (1, fork_point)
    assert verdict(repo, "HEAD~1")[0] == 0
    repo.git("switch", "-q", "main")
    land(repo, 1.2)
    assert verdict(repo)[0] == 1


@pytest.mark.parametrize(
    "job",
    [
        {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_BASE_REF": "develop"},
        {"CI_MERGE_REQUEST_IID": "7", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "develop"},
        {"CHANGE_ID": "7", "CHANGE_TARGET": "develop"},
        {"BUILDKITE_PULL_REQUEST": "7", "BUILDKITE_PULL_REQUEST_BASE_BRANCH": "develop"},
    ],
    ids=["GitHub", "GitLab", "Jenkins", "Buildkite"],
)
def test_a_pull_request_is_held_against_the_branch_that_it_targets(repo, job):
    land(repo, 1.0)
    repo.git("switch", "-qc", "develop")
    target = land(repo, 1.3)
    repo.git("switch", "-qc", "change")
    land(repo, 1.3)
    [result] = repo.perfwatch("compare", "--format", "json", env=job).json["results"]
    assert (result["verdict"], result["base"]["commit"]) == ("pass", target)


@pytest.mark.parametrize(
    "how", [("merge", "--no-ff", "-m", "merge"), ("merge", "--squash"), ("cherry-pick",)]
)
def test_a_branch_that_lands_is_judged_against_main(repo, how):
    land(repo, 1.0)
    repo.git("switch", "-qc", "slow")
    land(repo, 1.3, {"model": "slow"})
    repo.git("switch", "-q", "main")
    tip = land(repo, 1.01, {"docs": "more"})
    repo.git(*how, "slow")
    if "--squash" in how:
        repo.commit("squashed")
    store(repo, 1.3)
    assert (verdict(repo)[0], base_of(repo)) == (1, tip)


@pytest.mark.parametrize(("last_ms", "code"), [(1.3, 1), (1.0, 0)])
def test_a_red_branch_that_is_fast_forwarded_gets_its_verdict_on_main(repo, last_ms, code):
    tip = land(repo, 1.0, event="push")
    repo.git("switch", "-qc", "slow")
    land(repo, 1.3, event="push")
    land(repo, last_ms, event="push")
    assert verdict(repo)[0] == code
    repo.git("switch", "-q", "main")
    repo.git("merge", "--ff-only", "slow")
    store(repo, last_ms, event="push", layers_ms=1.001)
    assert (verdict(repo)[0], base_of(repo)) == (code, tip)
    assert "Main was last measured at" in verdict(repo)[1]["notes"][0]
    assert verdict(repo, "HEAD~1")[0] == 0
    land(repo, last_ms, event="push")
    assert verdict(repo)[0] == 0


def test_a_commit_that_only_a_branch_measured_as_its_baseline_does_not_clear_main(repo):
    judged = land(repo, 1.0, event="push")
    repo.commit("slow, and its job was cancelled")
    origin = Origin(event="push", baseline_of="b" * 40)
    store(repo, 2.0, repeats={"origin": origin})
    land(repo, 2.0, event="push")
    assert (verdict(repo)[0], base_of(repo)) == (1, judged)


def test_reverting_a_slowdown_is_not_red_for_the_reformats_that_come_back(repo, corpus):
    codes = []
    for precision in ("fp32", "fp16", "fp32", "fp16"):
        repo.commit(precision)
        assert repo.perfwatch("ingest", corpus / f"resnet18-a100-{precision}", "--model", "net").code == 0
        codes.append(verdict(repo)[0])
    assert codes == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        (Build(options_hash="fp32"), Build(options_hash="fp16"), 1),
        (Build(engine_bytes=4_000_000), Build(engine_bytes=2_000_000), 1),
        (Build(engine_bytes=4_000_000), Build(engine_bytes=4_000_100), 0),
    ],
)
def test_a_gain_counts_at_once_where_a_log_shows_another_engine(repo, before, after, code):
    for ms, build in ((2.0, before), (1.0, after), (2.0, before)):
        land(repo, ms, build=build, layer_info=None, profile=None)
    assert verdict(repo)[0] == code


def test_an_accepted_slowdown_covers_the_time_of_the_same_reformats(repo):
    land(repo, 1.0, reformats_ms=(0.1,))
    land(repo, 1.5, reformats_ms=(0.1,))
    assert repo.perfwatch("accept", "--reason", "a larger head").code == 0
    repo.git("add", "perfwatch-accepted.toml")
    repo.git("commit", "-q", "--amend", "-m", "with its acceptance")
    store(repo, 1.5, reformats_ms=(0.13,))
    code, result = verdict(repo)
    assert (code, check(result, "reformat_time")["status"]) == (0, "warn")


@pytest.mark.parametrize(("ratios", "code"), [((1.5, 1.72, 1.72, 2.0), 0), ((1.72,) * 4, 1)])
def test_a_ceiling_allows_for_the_error_of_the_next_pair(repo, ratios, code):
    repo.commit("the base")
    base = store(repo, 1.0, engine="a")
    land(repo, 1.6, engine="b", pair=pair_with(base, [1.0], [1.6]))
    assert repo.perfwatch("accept", "--reason", "a larger head").code == 0
    repo.git("add", "perfwatch-accepted.toml")
    repo.git("commit", "-q", "--amend", "-m", "with its acceptance")
    launches = tuple(Launch(base_ms=(1.0,), head_ms=(ratio,)) for ratio in ratios)
    store(repo, 1.6, engine="b", pair=Pair(base_run_id=base, launches=launches))
    assert verdict(repo)[0] == code


@pytest.mark.parametrize(("ms", "code"), [(1.5, 0), (2.0, 1)])
def test_an_entry_for_a_commit_without_a_run_covers_that_commit_alone(repo, ms, code):
    land(repo, 1.0)
    slow = repo.commit("slow, and pushed with the next")
    land(repo, 1.5)
    entry = f'[[accepted]]\nmodel = "net"\ngpu = "A100"\nreason = "larger"\ncommit = "{slow}"\n'
    land(repo, ms, {"perfwatch-accepted.toml": entry + "rules.latency = { base = 1.0, ceiling = 1.6 }"})
    found, result = verdict(repo)
    assert (found, result["open_regressions"]) == (code, [])


def test_a_model_that_is_split_into_workloads_is_held_to_the_one_at_its_shapes(repo):
    land(repo, 1.0)
    table = '[models.net]\nonnx = "net.onnx"\n[models.net.workloads.bulk]\n[models.net.workloads.online]'
    land(repo, 5.0, {"perfwatch.toml": table}, model="net/bulk")
    store(repo, 0.7, model="net/online", inputs={"t0": (1, 8, 4, 4)})
    code, result = verdict(repo)
    assert (code, result["model"], failed_rules(result)) == (1, "net/bulk", ["series"])


def test_two_models_are_refused_and_not_the_last_judged_alone(repo):
    land(repo)
    done = repo.perfwatch("compare", "--model", "other", "--model", "net")
    assert (done.code, "takes one name" in done.err) == (2, True)


def test_commits_that_a_force_push_dropped_do_not_count(repo):
    kept = land(repo, 1.0)
    land(repo, 2.0)
    repo.git("reset", "-q", "--hard", kept)
    land(repo, 1.5)
    assert (verdict(repo)[0], base_of(repo)) == (1, kept)


def test_a_history_that_was_rewritten_whole_is_not_new(repo):
    land(repo, 1.0)
    repo.git("commit", "-q", "--amend", "--allow-empty", "-m", "rewritten")
    store(repo, 2.0)
    assert verdict(repo)[0] == 3


def test_a_base_older_than_the_first_run_is_not_new_but_the_first_run_stays_so(repo):
    repo.commit("unmeasured")
    land(repo, 1.0)
    land(repo, 2.0)
    assert verdict(repo, "HEAD~2")[0] == 3
    assert verdict(repo, "HEAD~2", "HEAD~1")[1]["verdict"] == "new"


@pytest.mark.parametrize(
    "unsound", [{"event": "pull_request"}, {"event": "merge_group"}, {"dirty": True}, {"disturbed": True}]
)
def test_some_runs_are_never_a_baseline(repo, unsound):
    sound = land(repo, 1.0)
    land(repo, 1.3, **unsound)
    land(repo, 1.3)
    assert (verdict(repo)[0], base_of(repo)) == (1, sound)
    assert verdict(repo, "HEAD~1")[0] == 1


def test_a_named_base_is_honoured_even_if_a_pull_request_measured_it(repo):
    base = land(repo, 1.0, event="pull_request")
    land(repo, 1.3, event="pull_request")
    assert (verdict(repo, "HEAD~1")[0], base_of(repo, "HEAD~1")) == (1, base)


@pytest.mark.parametrize(
    ("times_ms", "code", "counted_ms"),
    [
        ((1.0, 1.04, 1.01), 0, 1.01),
        ((1.5, 1.01), 0, 1.01),
        ((1.0, 1.01, 1.02, 2.0), 1, 2.0),
        ((0.5, 1.0), 0, 1.0),
    ],
    ids=["they agree", "a spike is run again", "a slow night", "a lucky run"],
)
def test_runs_of_one_commit_count_by_their_median_unless_they_disagree(repo, times_ms, code, counted_ms):
    land(repo, 1.0)
    repo.commit()
    for ms in times_ms:
        store(repo, ms)
    found, result = verdict(repo)
    assert (found, result["head"]["totals"]["latency_ms"]) == (code, counted_ms)


def test_a_nightly_run_after_a_driver_upgrade_is_judged_against_the_same_commit(repo):
    land(repo, 2.0, driver="550")
    tip = land(repo, 1.0, driver="550")
    store(repo, 1.01, driver="550")
    store(repo, 1.2, driver="560")
    code, result = verdict(repo)
    assert (code, result["base"]["commit"], check(result, "latency")["head"]) == (1, tip, 1.2)
    land(repo, 1.2, driver="560")
    assert verdict(repo)[0] == 0


def test_an_edit_is_judged_against_its_commit_only_while_it_is_there(repo):
    land(repo, 2.0)
    tip = land_gain(repo, 1.0, {"model": "1"})
    (repo.path / "model").write_text("2")
    store(repo, 1.5, dirty=True)
    assert (verdict(repo)[0], base_of(repo), base_of(repo, "HEAD")) == (1, tip, tip)
    repo.git("checkout", "model")
    assert verdict(repo)[1]["head"]["totals"]["latency_ms"] == 1.0


def test_a_disturbed_run_is_unjudged_unless_an_untimed_rule_fails(repo):
    land(repo, 1.0)
    land(repo, 3.0, disturbed=True)
    code, result = verdict(repo)
    assert (code, check(result, "latency")["status"]) == (3, "skipped")
    assert "thermal throttling" in result["notes"][0]
    store(repo, 1.0)
    assert verdict(repo)[0] == 0
    land(repo, 3.0, disturbed=True, reformats_ms=(0.1,))
    assert failed_rules(verdict(repo)[1]) == ["reformat_count"]


def test_a_clone_of_depth_one_finds_its_baseline_and_the_runs_before(repo, tmp_path):
    for ms in (1.0, 1.0, 1.04):
        parent = land(repo, ms)
    repo.commit("subject\n\nparent 0000000000000000000000000000000000000000")
    store(repo, 1.07)
    clone, db = shallow_clone(repo, tmp_path / "clone")
    for arguments in (db, ("HEAD~1", *db), ("HEAD^", *db)):
        code, result = verdict(clone, *arguments)
        assert (code, result["base"]["commit"], check(result, "latency")["base"]) == (1, parent, 1.0)
    assert verdict(clone, "HEAD~2", *db)[0] == 3


def test_a_baseline_beyond_a_shallow_clone_is_unjudged(repo, tmp_path):
    land(repo, 1.0)
    repo.commit("unmeasured")
    land(repo, 2.0)
    clone, db = shallow_clone(repo, tmp_path / "main")
    code, result = verdict(clone, *db)
    assert code == 3
    assert "fetch-depth" in result["notes"][0]
    repo.git("switch", "-qc", "feature")
    land(repo, 2.0)
    clone, db = shallow_clone(repo, tmp_path / "feature")
    repo.git("switch", "-q", "main")
    clone.git("update-ref", "-d", "--no-deref", "refs/remotes/origin/HEAD")
    assert verdict(clone, *db)[0] == 3


def test_the_main_branch_may_have_any_name(repo):
    land(repo, 1.0)
    repo.git("branch", "-m", "trunk")
    land(repo, 2.0)
    assert verdict(repo)[0] == 1
    repo.git("switch", "-qc", "feature")
    land(repo, 2.0)
    assert "main_branch" in verdict(repo)[1]["notes"][0]
    (repo.path / "perfwatch.toml").write_text('main_branch = "trunk"')
    assert verdict(repo)[0] == 0


def test_a_regression_stays_open_until_it_is_mended(repo):
    land(repo, 1.0)
    slow = land(repo, 1.2)
    land(repo, 1.2)
    code, result = verdict(repo)
    assert (code, [found["commit"] for found in result["open_regressions"]]) == (0, [slow])
    land(repo, 1.01)
    assert verdict(repo)[1]["open_regressions"] == []


def test_small_steps_add_up_to_drift(repo):
    statuses = []
    for step in range(14):
        land(repo, 1.01**step)
        code, result = verdict(repo)
        assert code == 0
        statuses.append(check(result, "drift")["status"] if step else None)
    assert statuses[2:] == ["pass"] * 9 + ["warn"] * 3


def test_a_noisy_series_says_so_and_backtest_agrees_with_compare(repo):
    rng, failed = random.Random(3), []
    for index in range(24):
        land(repo, rng.lognormvariate(0, 0.06) * (2 if index >= 20 else 1))
        code, result = verdict(repo)
        failed += [index] * (code == 1)
    assert "too noisy to see 5%" in check(result, "latency")["note"]
    (series,) = repo.perfwatch("backtest", "--format", "json").json["series"].values()
    assert 20 in failed
    assert series["failed"] == failed


def test_a_model_that_went_missing_is_unjudged_unless_it_left_the_settings(repo):
    land(repo, files={"perfwatch.toml": "[models.net]\n[models.other]"})
    store(repo, model="other")
    land(repo)
    code, result = verdict(repo)
    assert (code, result["model"]) == (3, "other")
    assert verdict(repo, "--model", "net")[0] == 0
    (repo.path / "perfwatch.toml").write_text("[models.net]")
    assert verdict(repo)[0] == 0


def test_an_ingested_model_is_missed_too_and_a_failure_outranks_that(repo):
    land(repo)
    store(repo, model="other")
    land(repo, 2.0)
    done = repo.perfwatch("compare", "--format", "json")
    assert (done.code, [result["verdict"] for result in done.json["results"]]) == (1, ["fail", "unjudged"])


def test_a_dead_matrix_leg_is_not_green(repo):
    land(repo, files={"perfwatch.toml": 'gpus = ["A100", "T4"]'})
    land(repo)
    code, result = verdict(repo)
    assert (code, result["gpu"]) == (3, "T4")
    assert verdict(repo, "--gpu", "A100")[0] == 0
    store(repo, gpu="T4")
    assert verdict(repo)[0] == 0


def test_a_commit_named_as_its_own_base_is_not_replaced_by_its_parent(repo):
    land(repo, 1.0)
    tip = land(repo, 2.0)
    assert (verdict(repo, "HEAD")[0], base_of(repo, "HEAD")) == (0, tip)


def test_adding_a_model_to_the_settings_does_not_excuse_a_missing_one(repo):
    land(repo)
    store(repo, model="ingested")
    land(repo, files={"perfwatch.toml": "[models.net]"})
    code, result = verdict(repo)
    assert (code, result["model"]) == (3, "ingested")


def test_a_shallow_clone_says_which_models_it_takes_as_removed(repo, tmp_path):
    land(repo, files={"perfwatch.toml": "[models.net]\n[models.other]"})
    store(repo, model="other")
    land(repo, files={"perfwatch.toml": "[models.net]"})
    clone, db = shallow_clone(repo, tmp_path / "clone")
    done = clone.perfwatch("compare", *db, "--format", "json")
    assert done.code == 0
    assert "The baseline has other" in done.json["notes"][0]


def test_an_edit_that_is_gone_does_not_vouch_for_its_commit(repo):
    land(repo, 1.0)
    repo.commit("slow", {"model": "slow"})
    (repo.path / "model").write_text("fast")
    store(repo, 1.0, dirty=True)
    assert verdict(repo)[0] == 0
    repo.git("checkout", "model")
    code, result = verdict(repo)
    assert code == 3
    assert "uncommitted" in result["notes"][0]


def test_a_regression_stays_open_when_its_own_commit_is_measured_after_an_upgrade(repo):
    land(repo, 1.0, driver="550")
    slow = land(repo, 1.3, driver="550")
    assert verdict(repo)[1]["open_regressions"] == []
    store(repo, 1.3, driver="560")
    assert [found["commit"] for found in verdict(repo)[1]["open_regressions"]] == [slow]


@pytest.mark.parametrize(("driver", "code"), [("550", 1), ("560", 0), ("570", 0)])
def test_a_baseline_measured_in_two_environments_stands_in_the_heads(repo, driver, code):
    land(repo, 1.0, driver="550")
    store(repo, 1.3, driver="560")
    land(repo, 1.25, driver=driver)
    assert verdict(repo)[0] == code


def test_a_branch_from_before_a_backfilled_main_is_not_new(repo):
    fork_point = repo.commit("unmeasured")
    store(repo, 1.0, at=repo.commit("measured"))
    repo.git("switch", "-qc", "slow", fork_point)
    land(repo, 2.0)
    assert verdict(repo)[0] == 3


def test_a_named_base_from_a_pull_request_says_what_latency_is_held_against(repo):
    on_main = land(repo, 1.0)
    land(repo, 1.3, event="pull_request")
    land(repo, 1.3, event="pull_request")
    assert f"runs up to {on_main[:7]}" in verdict(repo, "HEAD~1")[1]["notes"][0]


def test_a_linked_work_tree_says_why_it_knows_no_history(repo, tmp_path):
    land(repo, 1.0)
    repo.git("worktree", "add", "-q", "-b", "slow", tmp_path / "linked")
    linked = Repo(tmp_path / "linked", init=False)
    land(linked, 2.0)
    assert "PERFWATCH_DB" in verdict(linked)[1]["notes"][0]
