"""How a stored second measurement decides."""

import json

import pytest

from perfwatch.usecases.measure.pairs import needs_of
from perfwatch.usecases.measure.record import make_run
from perfwatch.usecases.workspace import Workspace
from tests.runs import check, land, layer_info, measurement, pair_with, store, verdict


@pytest.fixture
def base_run(repo):
    repo.commit()
    return store(repo, 1.0, engine="old")


def alternately(base_run, ratio):
    base_ms = (1.3, 1.1, 1.5, 1.2, 1.4)
    return pair_with(base_run, base_ms, [ms * ratio for ms in base_ms], borrowed=("driver",))


@pytest.mark.parametrize(("alone_ms", "ratio", "code"), [(1.2, 1.01, 0), (1.2, 1.2, 1), (1.0, 1.15, 1)])
def test_the_pair_decides(repo, base_run, alone_ms, ratio, code):
    land(repo, alone_ms, engine="new", pair=alternately(base_run, ratio))
    found, result = verdict(repo)
    assert (found, check(result, "latency")["head"]) == (code, pytest.approx(1.3 * ratio))


@pytest.mark.parametrize(("event", "code", "status"), [("push", 1, "fail"), ("pull_request", 1, "fail")])
def test_a_pair_does_not_clear_an_upgrade(repo, base_run, event, code, status):
    land(repo, 1.2, engine="new", driver="560", event=event, pair=alternately(base_run, 1.0))
    found, result = verdict(repo)
    assert (found, check(result, "latency")["status"]) == (code, status)
    assert "driver 550 to 560" in check(result, "latency")["note"]
    assert "To tell whether the runner changed" in " ".join(result["notes"])


def test_a_pair_counts_only_against_the_run_it_was_timed_with(repo, base_run):
    land(repo, 1.0, engine="between")
    land(repo, 1.2, engine="new", pair=alternately(base_run, 1.0))
    assert (verdict(repo)[0], verdict(repo, "HEAD~2")[0]) == (1, 0)


@pytest.mark.parametrize(("reformat_ms", "ratio", "code"), [(0.28, 1.04, 0), (0.4, 1.04, 1), (0.4, 1.0, 0)])
def test_a_slow_day_excuses_reformats_as_far_as_it_slowed_the_other_kernels(repo, reformat_ms, ratio, code):
    repo.commit()
    info = json.dumps({"Layers": [layer | {"TacticName": "one"} for layer in layer_info(1)["Layers"]]})
    base_run = store(repo, 1.0, engine="old", reformats_ms=[0.2], layer_info=info)
    slow_day = {"layers_ms": 1.4, "reformats_ms": [reformat_ms], "pair": alternately(base_run, ratio)}
    land(repo, 1.4, engine="new", layer_info=info, **slow_day)
    assert verdict(repo)[0] == code


def test_paired_times_never_join_the_baseline(repo, base_run):
    land(repo, 1.2, engine="new", pair=alternately(base_run, 1.0))
    land(repo, 1.1, engine="newer")
    code, result = verdict(repo)
    assert (code, check(result, "latency")["base"], result["open_regressions"]) == (1, 1.0, [])


@pytest.mark.parametrize(("again_ms", "code"), [((1.01, 1.02), 0), ((1.2, 1.02), 1)])
def test_without_the_old_engine_the_new_one_is_measured_again(repo, base_run, again_ms, code):
    land(repo, 1.2, engine="new", repeats={"repeats_ms": again_ms, "why_unpaired": "it no longer builds"})
    found, result = verdict(repo)
    assert found == code
    assert "it no longer builds" in check(result, "latency")["note"]


@pytest.mark.parametrize(("ms", "slower"), [(1.04, False), (1.06, True)])
def test_run_suspects_what_is_over_the_threshold(repo, base_run, ms, slower):
    repo.commit("next")
    workspace = Workspace.discover(cwd=repo.path)
    needs = needs_of(workspace, make_run(workspace, "net", measurement(ms, engine="new")))
    assert (needs.partner, needs.looks_slower) == (base_run, slower)
    assert needs_of(workspace, make_run(workspace, "other", measurement(ms))).partner is None


@pytest.mark.parametrize(("alone_ms", "ratio", "failed"), [(1.2, 1.01, []), (1.0, 1.15, [1])])
def test_the_pair_decides_in_backtest_too(repo, base_run, alone_ms, ratio, failed):
    land(repo, alone_ms, engine="new", pair=alternately(base_run, ratio))
    (series,) = repo.perfwatch("backtest", "--format", "json").json["series"].values()
    assert series["failed"] == failed
