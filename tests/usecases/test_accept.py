"""`accept`, `void` and `alias`."""

import pytest

from perfwatch.settings.accepted import ACCEPTED_FILE, AcceptedFile
from perfwatch.settings.toml import read_toml
from tests.runs import check, count_runs, failed_rules, land, land_gain, store, verdict
from tests.support import Repo


def accept(repo, *arguments):
    done = repo.perfwatch("accept", *arguments, "--reason", "a larger head")
    assert done.code == 0, done.err
    repo.git("add", ACCEPTED_FILE)


@pytest.fixture
def slow_branch(repo):
    land(repo, 1.0)
    repo.git("switch", "-qc", "slow")
    land(repo, 1.06)
    accept(repo)
    return repo


def squash(repo, ms):
    land(repo, ms)
    repo.git("switch", "-q", "main")
    repo.git("merge", "--squash", "slow")
    repo.commit("squashed")
    store(repo, ms)


def test_an_acceptance_holds_from_the_work_tree_up_to_its_ceiling(slow_branch):
    code, result = verdict(slow_branch)
    assert code == 0
    assert "a larger head" in check(result, "latency")["note"]
    land(slow_branch, 1.07)
    assert verdict(slow_branch)[0] == 0
    land(slow_branch, 1.6)
    assert verdict(slow_branch)[0] == 1


def test_it_survives_a_squash_and_is_spent_once_the_baseline_has_it(slow_branch):
    squash(slow_branch, 1.07)
    assert verdict(slow_branch)[0] == 0
    land(slow_branch, 1.07)
    assert verdict(slow_branch)[1]["open_regressions"] == []
    land_gain(slow_branch, 0.9)
    land(slow_branch, 1.06)
    assert verdict(slow_branch)[0] == 1
    land(slow_branch, 1.061)
    assert len(verdict(slow_branch)[1]["open_regressions"]) == 1


def test_it_holds_and_is_spent_in_a_clone_of_depth_one_too(slow_branch, tmp_path):
    def code_in_clone(name):
        slow_branch.git("clone", "-q", "--depth=1", slow_branch.path.as_uri(), tmp_path / name)
        return verdict(
            Repo(tmp_path / name, init=False), "--db", slow_branch.path / ".perfwatch/history.duckdb"
        )[0]

    squash(slow_branch, 1.07)
    assert code_in_clone("landing") == 0
    land_gain(slow_branch, 0.9)
    land(slow_branch, 1.06)
    assert code_in_clone("later") == 1


def test_it_covers_only_its_own_model_gpu_and_rules(slow_branch):
    store(slow_branch, 1.0, gpu="T4", at="main")
    land(slow_branch, 1.06, reformats_ms=(0.1,))
    store(slow_branch, 1.06, gpu="T4")
    assert failed_rules(verdict(slow_branch, "--gpu", "T4")[1]) == ["latency"]
    assert failed_rules(verdict(slow_branch, "--gpu", "A100")[1]) == ["reformat_count", "reformat_time"]


def test_a_regression_that_landed_is_accepted_by_its_commit(repo):
    land(repo, 1.0)
    slow = land(repo, 1.3)
    land(repo, 1.3)
    assert repo.perfwatch("accept", "--reason", "x").code == 2
    accept(repo, slow)
    assert verdict(repo)[1]["open_regressions"] == []


def test_accepted_drift_starts_afresh(repo):
    for step in range(13):
        land(repo, 1.01**step)
    accept(repo)
    land(repo, 1.01**12)
    land(repo, 1.01**13)
    drift = check(verdict(repo)[1], "drift")
    assert (drift["status"], drift["base"]) == ("pass", pytest.approx(1.01**12))


def test_names_and_reasons_stay_text_in_the_file(repo):
    text = 'a"]\n[[accepted]] \\ \x7f\x1f é \U0001f600'
    land(repo, 1.0, model=text)
    land(repo, 2.0, model=text)
    repo.git("config", "user.name", "release team")
    assert repo.perfwatch("accept", "--reason", text).code == 0
    (entry,) = read_toml(repo.path / ACCEPTED_FILE, AcceptedFile).accepted
    assert (entry.model, entry.reason, entry.by) == (text, text, "release team")
    assert entry.rules["latency"].ceiling == pytest.approx(2.1, rel=1e-4)


def test_a_voided_run_counts_nowhere_but_is_kept(repo):
    land(repo, 1.0, engine="old")
    repo.commit("lucky")
    lucky = store(repo, 0.5, engine="new")
    land(repo, 1.0)
    assert verdict(repo)[0] == 1
    assert repo.perfwatch("void", "0" * 12, "--reason", "x").code == 2
    assert repo.perfwatch("void", lucky[:12], "--reason", "wrong clocks").code == 0
    assert (verdict(repo)[0], count_runs(repo)) == (0, 2)
    assert len(repo.perfwatch("sql", "FROM store.observations", "--format", "json").json) == 3


@pytest.mark.parametrize(("rename", "old"), [({"model": "new"}, "net"), ({"gpu": "new"}, "A100")])
def test_an_alias_carries_a_history_over_and_back(repo, rename, old):
    land(repo, 1.0)
    land(repo, 2.0, **rename)
    assert verdict(repo)[0] != 1
    assert repo.perfwatch("alias", "unknown", "new").code == 2
    for names in ((old, "new"), ("new", old)):
        assert repo.perfwatch("alias", *names).code == 0
        code, result = verdict(repo)
        assert (code, result[next(iter(rename))]) == (1, names[1])


ENTRY = """
[[accepted]]
model = "net"
gpu = "A100"
reason = "a larger head"
rules.latency = { base = 1.0, ceiling = 1.25 }
"""


@pytest.mark.parametrize(
    ("landed_ms", "ms", "code"),
    [((1.045,), 1.06, 0), ((1.045, 1.04), 1.06, 0), ((1.045,), 1.11, 1), ((1.0, 1.0, 1.045), 1.06, 1)],
)
def test_a_slowdown_that_lands_just_under_the_limit_does_not_fail_the_next(repo, landed_ms, ms, code):
    for _ in range(4):
        land(repo, 1.0)
    for each_ms in landed_ms:
        land(repo, each_ms, {ACCEPTED_FILE: ENTRY})
    land(repo, ms)
    assert verdict(repo)[0] == code


def test_accepting_again_leaves_only_the_usual_room(repo):
    land(repo, 1.0)
    repo.git("switch", "-qc", "slow")
    for ms in (1.5, 1.6):
        land(repo, ms)
        accept(repo)
    assert check(verdict(repo)[1], "latency")["limit"] == pytest.approx(1.6 * 1.05, rel=1e-4)


@pytest.mark.parametrize(("ms", "code"), [(0.75, 0), (0.8, 1)])
def test_it_does_not_cover_losing_what_main_has_gained_since(slow_branch, ms, code):
    slow_branch.commit("accepted")
    slow_branch.git("switch", "-q", "main")
    land_gain(slow_branch, 0.7)
    slow_branch.git("merge", "--squash", "slow")
    land(slow_branch, ms)
    assert verdict(slow_branch)[0] == code


def test_an_entry_that_landed_before_its_slowdown_is_said_to_be_spent(repo):
    land(repo, 1.0, {ACCEPTED_FILE: ENTRY})
    land(repo, 1.2)
    code, result = verdict(repo)
    assert code == 1
    assert "already used: a larger head" in result["notes"][0]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (ENTRY.replace("larger", "wider"), 1),
        (ENTRY.replace('"net"', '"renamed"'), 1),
        (ENTRY + ENTRY.replace("larger", "wider"), 0),
    ],
    ids=["reworded", "renamed", "a second one"],
)
def test_editing_a_spent_entry_does_not_renew_it(repo, text, code):
    land(repo, 1.0, {ACCEPTED_FILE: ENTRY})
    repo.perfwatch("alias", "net", "renamed")
    land(repo, 1.2, {ACCEPTED_FILE: text})
    assert verdict(repo)[0] == code


def test_a_used_entry_stays_spent_at_depth_one_when_main_is_back_where_it_was(slow_branch, tmp_path):
    squash(slow_branch, 1.07)
    land(slow_branch, 1.0)
    land(slow_branch, 0.99)
    land(slow_branch, 1.0)
    land(slow_branch, 1.1)
    slow_branch.git("clone", "-q", "--depth=1", slow_branch.path.as_uri(), tmp_path / "clone")
    db = slow_branch.path / ".perfwatch/history.duckdb"
    assert verdict(Repo(tmp_path / "clone", init=False), "--db", db)[0] == 1


@pytest.mark.parametrize(
    ("table", "old"), [("models.net", "net"), ("on.A100", "A100"), ("models.net.on.A100", "A100")]
)
def test_rules_under_an_old_name_still_hold_after_an_alias(repo, table, old):
    land(repo, 1.0, {"perfwatch.toml": f'[{table}]\nrules.latency.threshold = "1%"'})
    land(repo, 1.03)
    repo.perfwatch("alias", old, "new")
    assert verdict(repo)[0] == 1
    (series,) = repo.perfwatch("backtest", "--format", "json").json["series"].values()
    assert series["failed"] == [1]


@pytest.mark.parametrize(("ms", "code"), [(1.7, 0), (1.9, 1)])
def test_two_accepted_changes_add_up_against_a_base_before_both(repo, ms, code):
    release = land(repo, 1.0)
    for accepted_ms in (1.3, 1.7):
        land(repo, accepted_ms)
        accept(repo)
    land(repo, ms)
    assert verdict(repo, release)[0] == code


def test_what_was_accepted_is_printed_with_its_series_and_units(repo):
    land(repo, 1.0)
    land(repo, 2.0, reformats_ms=[0.5])
    lines = repo.perfwatch("accept", "--reason", "larger").out.splitlines()
    assert lines[:3] == [
        "Accepted net on A100 (trtexec, 1x8x16x16):",
        "  latency from 1.0000 ms up to 2.1000 ms",
        "  reformat_count from 0 up to 1 reformats",
    ]


def test_an_entry_that_follows_its_slowdown_by_a_commit_survives_a_rebase(repo):
    land(repo, 1.0)
    land(repo, 2.0)
    entry = (
        '[[accepted]]\nmodel = "net"\ngpu = "A100"\nreason = "intended"\n'
        f'commit = "{"a" * 40}"\nrules.latency = {{ base = 1.0, ceiling = 2.1 }}\n'
    )
    land(repo, 2.0, {"perfwatch-accepted.toml": entry})
    assert verdict(repo)[1]["open_regressions"] == []
