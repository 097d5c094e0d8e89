"""`history`, and through its JSON the lines that plots and the report draw."""

import json

import pytest

from tests.gate.networks import conv, pointwise, pool
from tests.runs import check, land, measurement, store, verdict
from tests.views.histories import commit_many, land_engines, store_many, troubled_team


def series(repo, *arguments):
    done = repo.perfwatch("history", *arguments, "--format", "json")
    assert done.code == 0, done.err
    (only,) = done.json["series"]
    return only


def values(found):
    return [point["value"] for point in found["points"]]


def steps(found):
    return [(step["before"], step["after"], step["state"]) for step in found["steps"]]


def test_the_real_cases_give_their_known_figures(repo, corpus):
    for case in ("fp16", "qat-residual", "qat"):
        repo.commit(case)
        assert repo.perfwatch("ingest", corpus / f"resnet18-a100-{case}", "--model", "resnet").code == 0
    assert values(series(repo)) == pytest.approx([0.8622, 0.5458, 0.8826], abs=5e-5)
    assert steps(series(repo, "--total", "reformat_count")) == [(2, 3, "up"), (3, 12, "up")]
    # The first convolution has another name in each, and in the middle one it holds the pooling too.
    stem = series(repo, "--layer", "Conv_9")
    assert values(stem) == pytest.approx([0.1116, 0.0727, 0.2017], abs=5e-5)
    assert [step["state"] for step in stem["steps"]] == ["down", "up"]


def test_a_step_has_its_range_of_commits(repo):
    before = land(repo, 1.0)
    repo.commit("unmeasured")
    repo.commit("unmeasured")
    after = land(repo, 1.5)
    (step,) = series(repo)["steps"]
    assert (step["previous_commit"], step["commit"], step["commits"]) == (before, after, 3)
    assert f"{before[:8]}..{after[:8]}" in repo.perfwatch("history").out


def test_regressions_are_open_accepted_or_fixed(repo):
    for ms in (1.0, 1.5, 1.0, 1.2):
        land(repo, ms)
    assert repo.perfwatch("accept", "--reason", "a larger head").code == 0
    land(repo, 2.0)
    states = [(1.0, 1.5, "mended"), (1.5, 1.0, "down"), (1.0, 1.2, "accepted"), (1.2, 2.0, "open")]
    assert steps(series(repo)) == states
    assert "fixed regression" in repo.perfwatch("history").out


def test_the_band_is_the_one_that_compare_uses(repo):
    for ms in (1.0, 1.02, 0.99, 1.01):
        land(repo, ms)
    latency, last = check(verdict(repo)[1], "latency"), series(repo)["points"][-1]
    assert (last["level"], last["limit"]) == pytest.approx((latency["base"], latency["limit"]))


def test_a_time_of_zero_is_a_point_and_leaves_later_steps_in_place(repo):
    shas = [land(repo, reformats_ms=times) for times in ((), (0.1,), (0.1,), (), (0.1,), (0.3,))]
    found = series(repo, "--total", "reformat_ms")
    assert values(found) == [0, 0.1, 0.1, 0, 0.1, 0.3]
    assert steps(found) == [(0, 0.1, "up"), (0.1, 0, "down"), (0, 0.1, "up"), (0.1, 0.3, "up")]
    assert [step["commit"] for step in found["steps"]] == [shas[1], *shas[3:]]


def test_an_unknown_latency_is_null_and_never_the_layers_sum(repo):
    land(repo, None, layers_ms=3.0)
    assert (series(repo)["total"], values(series(repo))) == ("layer_sum_ms", [3.0])
    land(repo, 1.0)
    assert (series(repo)["total"], values(series(repo))) == ("latency_ms", [None, 1.0])


def test_a_tool_changes_only_between_known_versions(repo):
    for driver in (None, "550", None, "550", "570"):
        land(repo, driver=driver)
    changes = [point["changes"] for point in series(repo)["points"]]
    assert changes == [[], [], [], [], [{"what": "driver", "base": "550", "head": "570"}]]


def test_every_run_is_listed_with_an_id_that_void_takes(repo):
    repo.commit()
    run_ids = [store(repo, 1.0), store(repo, 9.0), store(repo, 1.04), store(repo, 1.2, dirty=True)]
    repo.git("switch", "-qc", "feature")
    repo.commit()
    run_ids += [store(repo, 1.3), store(repo, 1.4, event="pull_request"), store(repo, 1.5, disturbed=True)]
    repo.git("switch", "-q", "main")
    text = repo.perfwatch("history").out
    assert all(run_id[:12] in text for run_id in run_ids)
    reasons = [other["reason"] for other in series(repo)["others"]]
    assert reasons == ["dirty tree", "branch feature", "pull request", "disturbed"]

    spike = next(line.split()[0] for line in text.splitlines() if "9.0000" in line)
    assert repo.perfwatch("void", spike, "--reason", "a spike").code == 0
    assert values(series(repo)) == [1.02]


def test_a_long_history_is_cut_but_keeps_its_open_regressions(repo):
    commits = commit_many(repo, 30)
    store_many(repo, (("net", "A100", commit, measurement(1.2**at)) for at, commit in enumerate(commits)))
    text = repo.perfwatch("history").out
    assert "older commits (10)" in text
    assert commits[1].sha[:8] in text
    assert commits[0].sha[:8] not in text
    assert commits[0].sha[:8] in repo.perfwatch("history", "--all").out


@pytest.mark.parametrize("width", [60, 80, 120])
def test_it_fits_the_terminal_with_whole_ids_and_no_escapes(repo, width):
    land(repo, 1.0, model="\x1b[31m" + "m" * 70, driver="550")
    repo.commit("\x1b[2J" + "a long subject " * 10)
    run_id = store(repo, 1.5, model="\x1b[31m" + "m" * 70, driver="570")
    text = repo.perfwatch("history", env={"COLUMNS": str(width)}).out
    assert max(map(len, text.splitlines())) <= width
    assert run_id[:12] in text
    assert "\\x1b[31m" in text


def test_a_layer_is_followed_through_a_rename_and_a_fusion_and_back(repo):
    stem, tail = conv("stem", kernel=7, ms=0.5), pool("pool", side=8, ms=0.3)
    apart = [stem, conv("body", ms=0.1), pointwise("relu", ms=0.04), tail]
    renamed = [stem, conv("trunk", ms=0.11), pointwise("relu", ms=0.04), tail]
    fused = [stem, conv("trunk + relu", ms=0.15, activation="RELU"), tail]
    again = [stem, conv("core", ms=0.1), pointwise("relu", ms=0.04), tail]
    land_engines(repo, apart, renamed, fused, again)
    for name in ("body", "core"):
        found = series(repo, "--layer", name)
        assert values(found) == [0.1, 0.11, 0.15, 0.1]
        changes = [change["what"] for point in found["points"] for change in point["changes"]]
        assert changes == ["renamed", "fused", "split"]
        assert found["steps"] == []
    assert values(series(repo, "--layer", "trunk + relu")) == pytest.approx([0.14, 0.15, 0.15, 0.14])


def test_a_layer_that_is_gone_for_a_while_is_found_again(repo):
    first, last = conv("a", kernel=7), conv("c", kernel=1)
    land_engines(repo, [first, conv("b", ms=0.2), last], [first, last], [first, conv("x", ms=0.3), last])
    assert values(series(repo, "--layer", "b")) == [0.2, None, 0.3]


def test_a_name_that_passed_to_another_layer_means_its_latest_bearer(repo):
    old = [conv("Conv_0", kernel=3, ms=0.3), conv("Conv_1", kernel=5, ms=0.5)]
    new = [
        conv("Conv_0", kernel=1, ms=0.1),
        conv("Conv_1", kernel=3, ms=0.3),
        conv("Conv_2", kernel=5, ms=0.5),
    ]
    land_engines(repo, old, new)
    assert values(series(repo, "--layer", "Conv_1")) == [0.3, 0.3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--layer", " "), "--layer is empty"),
        (("--layer", "it's (not%"), "No run has a layer named"),
        (("--model", "other"), "It has: net on A100"),
        (("--total", "speed"), "latency_ms"),
        (("--total", "flops", "--layer", "conv_a"), "not both"),
    ],
)
def test_a_bad_choice_is_explained(repo, arguments, message):
    land(repo)
    done = repo.perfwatch("history", *arguments)
    assert done.code == 2
    assert message in done.err


def test_an_empty_history_says_how_to_fill_it(repo):
    done = repo.perfwatch("history", "--format", "json")
    assert (done.code, done.json) == (0, {"series": []})
    assert "perfwatch ingest" in done.err


def test_it_says_what_is_wrong_now_though_the_latest_commit_passes(repo):
    commits = troubled_team(repo)
    found = {
        series["model"]: series for series in repo.perfwatch("history", "--format", "json").json["series"]
    }
    assert {row["verdict"] for row in found.values()} == {"pass"}
    warnings = {model: one["warnings"] for model, one in found.items()}
    assert warnings == {"big": [], "creep": ["drift"], "hungry": ["device_memory"], "slow": []}
    for model, rule in (("creep", "drift"), ("hungry", "device_memory")):
        assert found[model]["checks"] == [check(verdict(repo, "--model", model)[1], rule)]

    text = repo.perfwatch("history", env={"COLUMNS": "120"}).out
    # Drift counts from the median of the first three runs.
    assert f"Now: drift {1.009**18 - 1:+.1%}" in text
    assert "device_memory warns: 100.00 → 150.00 MiB (+50.0%)" in text
    assert (text.count("Now: slower +62.0%"), text.count("Now: pass")) == (2, 1)
    _, entry = text.split("Open regression at ")
    assert entry.splitlines() == [
        f"{commits[10].sha[:8]} Change number 10",
        "  +62.0% slow on A100 (trtexec, 1x8x16x16)",
        f"  +62.0% slow on L4 (trtexec, 1x8x16x16), somewhere in {commits[8].sha[:8]}..{commits[11].sha[:8]}",
    ]
    assert "Now: slower +62.0%" in repo.perfwatch("history", "--model", "slow", "--total", "layers").out


def test_a_regression_that_was_partly_won_back_shows_what_is_left(repo):
    for ms in (1.0, 2.0, 1.5, 1.5):
        land(repo, ms)
    store(repo, model="other")
    text = repo.perfwatch("history", env={"COLUMNS": "120"}).out
    assert "Now: slower +50.0%" in text
    assert "+100.0% net on A100 (trtexec, 1x8x16x16); partly won back, +50.0% is left" in text


def test_voided_runs_are_listed_with_their_reasons(repo):
    land(repo, 1.0)
    spike, only = store(repo, 9.0), store(repo, 2.0, model="other")
    for run_id, reason in ((spike, "the fan had failed"), (only, "the wrong model")):
        assert repo.perfwatch("void", run_id, "--reason", reason).code == 0
    plain = repo.perfwatch("history")
    assert spike[:12] not in plain.out
    assert "2 voided runs" in plain.err
    text = repo.perfwatch("history", "--voided").out
    assert all(words in text for words in (spike[:12], "9.0000 ms", "the fan had failed", "the wrong model"))

    assert repo.perfwatch("history", "--model", "other").code == 2
    found = repo.perfwatch("history", "--voided", "--model", "other", "--format", "json").json
    assert found["series"] == []
    assert [(run["run_id"], run["latency_ms"], run["reason"]) for run in found["voided"]] == [
        (only, 2.0, "the wrong model")
    ]


@pytest.mark.parametrize("text", ["Softmax", "softmax", " SOFTMAX "])
def test_a_part_of_six_names_is_their_sum_also_where_they_had_other_names(repo, text):
    def blocks(name, ms):
        pairs = ((conv(f"conv_{at}", kernel=at + 1), pointwise(f"/{at}/{name}", ms=ms)) for at in range(6))
        return [layer for pair in pairs for layer in pair]

    land_engines(repo, blocks("kernel", 0.01), blocks("Softmax", 0.02), blocks("Softmax", 0.05))
    assert values(series(repo, "--layer", text)) == pytest.approx([0.06, 0.12, 0.3])
    assert "Sum of all layers named" in repo.perfwatch("history", "--layer", text).out
    assert repo.perfwatch("trend", "--layer", text, "-o", "trend.svg").code == 0


def test_a_kind_or_a_type_that_an_engine_lacks_takes_no_time(repo):
    stem = conv("stem", ms=0.5)
    land_engines(repo, [stem, pool("a", ms=0.1), pool("b", ms=0.2)], [stem])
    for text in ("pooling", "Pooling", "CaskPooling"):
        assert values(series(repo, "--layer", text)) == pytest.approx([0.3, 0])


def test_attention_is_followed_when_its_fusion_is_lost(repo, corpus):
    expected = []
    # In this export, the unfused attention's two products stand on each side of its softmax.
    for case, name, around in (("fp16", "_gemm_mha_v2", [0]), ("fp32", "MaxrSubExpSumDivMul", [-1, 0, 1])):
        folder = corpus / "depth-anything-trt10" / case
        repo.commit(case)
        assert repo.perfwatch("ingest", folder, "--model", "depth", "--gpu", "RTX").code == 0
        rows = json.loads(next(folder.glob("*profile*")).read_text())[1:]
        found = [at + step for at, row in enumerate(rows) if name in row["name"] for step in around]
        expected.append(sum(rows[at]["averageMs"] for at in found))
    found = series(repo, "--layer", "attention")
    assert values(found) == pytest.approx(expected)
    assert found["points"][1]["changes"] == [{"what": "layers", "base": "12", "head": "36"}]
