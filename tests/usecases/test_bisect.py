"""`bisect`, on histories whose truth the test knows."""

import math
import re
import shlex

import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfwatch.gate.bisection import next_position
from perfwatch.metrics import RULES
from tests.runners.models import node, serialized
from tests.usecases.old_commits import files_of, history, machine, model, settings, stored
from tests.usecases.test_backfill import measured, steps

__all__ = ["machine"]


def bisect(repo, *arguments, code=0):
    done = repo.perfwatch("bisect", *arguments, "--format", "json")
    assert done.code == code, done.err
    return done.json


def latency(verdict):
    return next(check for check in verdict["results"][0]["checks"] if check["rule"] == "latency")


@given(st.integers(1, 200), st.data())
def test_the_search_narrows_as_far_as_skipped_commits_allow(count, data):
    first_bad = data.draw(st.integers(1, count))
    broken = data.draw(st.sets(st.integers(1, count))) - {count}
    good, bad, tried = 0, count, []
    while (at := next_position(good, bad, broken.intersection(tried))) is not None:
        tried.append(at)
        if at not in broken:
            good, bad = (good, at) if at >= first_bad else (at, bad)
    assert good < first_bad <= bad
    assert set(range(good + 1, bad)) <= broken
    assert len(set(tried)) == len(tried) <= (count if broken else math.ceil(math.log2(count)))


@pytest.mark.parametrize("bad", [1, 13, 31])
def test_one_bad_commit_in_31_takes_at_most_7_builds(repo, machine, bad):
    shas = history(repo, [1] * bad + [1.1] * (32 - bad))
    before = files_of(repo.path)
    found = bisect(repo, shas[0])
    assert (found["first_bad"], found["candidates"], found["notes"]) == (shas[bad], [shas[bad]], [])
    assert machine.builds <= 7
    for step in found["steps"]:
        assert step["ratio"] == pytest.approx(1.1 if shas.index(step["commit"]) >= bad else 1)
    assert set(stored(repo)) == {shas[0], *(step["commit"] for step in found["steps"])}
    assert files_of(repo.path) == before
    ordinary = repo.perfwatch("compare", shas[bad - 1], shas[bad], "--format", "json")
    assert (ordinary.code, ordinary.json) == (1, found["verdict"])
    assert latency(ordinary.json)["measure"] == "paired_ms"


def test_a_model_drawn_anew_by_each_prepare_is_built_once_a_commit(repo, machine, tmp_path):
    drawn = settings(
        f'onnx = "a.onnx"\nprepare = "cp model.onnx a.onnx; git rev-parse HEAD >> {tmp_path}/log"'
    )
    shas = [
        repo.commit(files={"perfwatch.toml": drawn, "model.onnx": model(ms, at)})
        for at, ms in enumerate([1, 1, 2, 2, 2])
    ]
    assert bisect(repo, shas[0])["first_bad"] == shas[2]
    assert sorted((tmp_path / "log").read_text().split()) == sorted({*stored(repo)})


def test_it_ends_with_the_commits_causes(repo, machine):
    good, _ = history(repo, [1, 1])
    bad = repo.commit("Add | layers\x1b[31m", {"model.onnx": model(2, count=3)})
    repo.commit()
    out = repo.perfwatch("bisect", good).out
    assert f"The first bad commit is {bad[:8]}: Add | layers" in out
    assert "\x1b" not in out
    assert re.search(r"FAIL .*\+100\.0%.*added", out, re.DOTALL)
    assert "`Add \\| layers" in repo.perfwatch("bisect", good, "--format", "markdown").out


def test_a_second_search_measures_only_the_ends(repo, machine):
    shas = history(repo, [1, 1, 1, 2, 2, 2, 2, 2, 2])
    bisect(repo, shas[0])
    runs, builds, machine.slowness = stored(repo), machine.builds, 1.3
    assert bisect(repo, shas[0])["first_bad"] == shas[3]
    assert (sorted(stored(repo)), machine.builds) == (sorted([*runs, shas[0], shas[-1]]), builds)


def test_it_keeps_goods_engine_in_a_cache_of_no_size(repo, machine):
    shas = history(repo, [1, 1, 2, 2, 2])
    (repo.path / "perfwatch.toml").write_text(settings().replace("[runner]", "[runner]\ncache_size_gib = 0"))
    assert {step["check"]["measure"] for step in bisect(repo, shas[0])["steps"]} == {"paired_ms"}


@pytest.mark.parametrize("slowness", [0.75, 1.3])
def test_its_runs_make_no_other_verdict_wrong(repo, machine, slowness):
    """Commit 5 was paired with GOOD, and now follows a run of another day."""
    shas = history(repo, [1, 1, 1, 1.2, 1.2, 1.2, 1.2, 1.2, 1.2])
    for at in (0, 5):
        measured(repo, "--commits", f"{shas[at]}^!")
    machine.slowness = slowness
    assert bisect(repo, shas[0])["first_bad"] == shas[3]
    assert steps(repo) == [shas[3]]
    for sha in sorted(set(stored(repo)) - {shas[0]}):
        verdict = repo.perfwatch("compare", f"{sha}~1", sha, "--format", "json").json
        check = latency(verdict)
        assert check["head"] / check["base"] == pytest.approx(1.2 if sha == shas[3] else 1)
    repo.commit(files={"model.onnx": model(1.3)})
    measured(repo)
    assert repo.perfwatch("compare").code == 1


def test_it_steps_around_commits_that_do_not_build(repo, machine):
    shas = history(repo, [1, 1, 1, None, None, None, 1, 2, 2])
    found = bisect(repo, shas[0])
    assert found["first_bad"] == shas[7]
    assert (found["steps"][1]["commit"], found["steps"][1]["ratio"]) == (shas[4], None)


def test_commits_that_do_not_build_may_leave_several(repo, machine):
    shas = history(repo, [1, 1, None, None, 2, 2])
    found = bisect(repo, shas[0], code=3)
    assert (found["first_bad"], found["candidates"]) == (None, shas[2:5])
    assert f"{shas[2][:7]}:model.onnx" in repo.perfwatch("bisect", shas[0]).out


def test_a_commit_too_noisy_to_judge_is_not_blamed(repo, machine):
    shas = history(repo, [1, 1, 1.2, 1, 2])
    machine.scatter = {1.2: [0.5, 0.5, 1, 1, 2, 2]}
    found = bisect(repo, shas[0])
    assert (found["first_bad"], found["steps"][1]["status"]) == (shas[4], "skipped")
    assert stored(repo).count(shas[2]) == 2


def test_small_steps_that_add_up(repo, machine):
    shas = history(repo, [1.02**at for at in range(9)])
    found = bisect(repo, shas[0])
    assert (found["first_bad"], found["verdict"]["verdict"]) == (shas[3], "pass")
    assert "smaller steps add up" in found["notes"][0]
    assert "worse again" in found["notes"][1]
    assert bisect(repo, shas[0], "--rule", "drift")["first_bad"] == shas[5]
    assert bisect(repo, shas[0], "--threshold", "14%")["first_bad"] == shas[7]


def test_where_the_tools_were_to_blame_no_commit_is(repo, machine, monkeypatch):
    shas = history(repo, [1] * 4)
    measured(repo, "--commits", shas[0])
    before, machine.slowness = onnxruntime.__version__, 1.3
    monkeypatch.setattr(onnxruntime, "__version__", "9.9")
    measured(repo)
    assert repo.perfwatch("compare").code == 1
    found = bisect(repo, shas[0])
    assert (found["first_bad"], found["candidates"], len(found["steps"])) == (None, [], 1)
    assert f"onnxruntime {before} to 9.9" in found["notes"][1]


@pytest.mark.parametrize("rule", ["params", "flops", "engine_size", "outputs"])
def test_another_rule(repo, machine, rule):
    files = [
        {"perfwatch.toml": settings(), "model.onnx": model(1 + at, count=1 + (at >= 3))} for at in range(6)
    ]
    shas = [repo.commit(files=contents) for contents in files]
    assert bisect(repo, shas[0], "--rule", rule)["first_bad"] == shas[3]


def test_the_commit_that_broke_the_accuracy_or_the_score(repo, machine):
    scored = settings('onnx = "model.onnx"\nreference = "right.onnx"\nevaluate = "cat score"')
    files = {"perfwatch.toml": scored, "right.onnx": model(1)}
    shas = [
        repo.commit(
            files=files | {"model.onnx": model(1, seed=int(at >= 2)), "score": "0.5" if at >= 4 else "0.9"}
        )
        for at in range(6)
    ]
    assert bisect(repo, shas[0], "--rule", "accuracy")["first_bad"] == shas[2]
    assert bisect(repo, shas[0], "--rule", "score")["first_bad"] == shas[4]


def test_the_commit_that_added_a_reformat(repo, machine):
    def casting(casts):
        nodes = [
            node("Cast", ["x"], ["h"], to=11),
            node("Neg", ["h"], ["n"]),
            node("Cast", ["n"], ["y"], to=1),
        ]
        made = onnx.load_from_string(
            serialized(nodes if casts else [node("Neg", ["x"], ["y"])], {"x": [1, 8]})
        )
        made.doc_string = "<1 ms>"
        return made.SerializeToString()

    shas = [
        repo.commit(files={"perfwatch.toml": settings(), "model.onnx": casting(at >= 2)}) for at in range(5)
    ]
    found = bisect(repo, shas[0], "--rule", "reformat_count")
    assert (found["first_bad"], found["steps"][0]["check"]["head"]) == (shas[2], 2)


def test_no_rule_blames_a_commit_that_keeps_the_model(repo, machine):
    [good] = history(repo, [1])
    repo.commit()
    without_data = {"fallback", "score", "device_memory"}  # it has no providers, no `evaluate` and no GPU
    for rule in RULES:
        done = repo.perfwatch("bisect", good, "--rule", rule, "--format", "json")
        if rule in without_data:
            assert (done.code, f"`{rule}` cannot be judged" in done.err) == (3, True), rule
        else:
            assert (done.code, done.out and done.json["candidates"]) == (0, []), rule


def test_other_shapes_are_no_slowdown_but_a_finding_of_the_series_rule(repo, machine):
    shas = history(repo, [1, 1])
    shas += [repo.commit(files={"model.onnx": model(2, at, batch=2)}) for at in range(3)]
    done = repo.perfwatch("bisect", shas[0])
    assert (done.code, "2x16x8x8" in done.err) == (3, True)
    assert bisect(repo, shas[0], "--rule", "series")["first_bad"] == shas[2]


def test_only_the_models_that_are_bad_are_searched(repo, machine):
    both = settings() + '[models.other]\nbackend = "onnxruntime"\nonnx = "other.onnx"\n'
    shas = [
        repo.commit(files={"perfwatch.toml": both, "model.onnx": model(1, at), "other.onnx": model(ms, at)})
        for at, ms in enumerate([3, 3, 4, 4, 4])
    ]
    found = bisect(repo, shas[0])
    assert (found["first_bad"], [result["model"] for result in found["verdict"]["results"]]) == (
        shas[2],
        ["other"],
    )
    assert stored(repo, "model").count("net") == 2
    assert bisect(repo, shas[0], "--model", "net")["first_bad"] is None


def test_compare_prints_a_command_that_works(repo, machine):
    shas = history(repo, [1, 1, 2, 2])
    measured(repo, "--commits", shas[0])
    measured(repo)
    [note] = [
        note
        for note in repo.perfwatch("compare", "--format", "json").json["results"][0]["notes"]
        if "`" in note
    ]
    assert "which of 3 commits" in note
    assert bisect(repo, *shlex.split(note.split("`")[1])[2:])["first_bad"] == shas[2]
    measured(repo, "--commits", "HEAD")
    for base, head in (shas[1:3], shas[::3]):
        failed = repo.perfwatch("compare", base, head)
        assert (failed.code, "bisect" in failed.out) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["HEAD", "HEAD~1"], 2, "not an ancestor"),
        (["HEAD"], 2, "not an ancestor"),
        (["v9"], 2, "names no commit"),
        (["HEAD~1", "--rule", "speed"], 2, "is no rule"),
        (["HEAD~1", "--model", "other"], 2, "has no model"),
        (["HEAD~2", "HEAD~1"], 3, "BAD, "),
        (["HEAD~1"], 3, "GOOD, "),
    ],
)
def test_bad_input(repo, machine, arguments, code, cause):
    history(repo, [1, None, 1])
    done = repo.perfwatch("bisect", *arguments)
    assert (done.code, cause in done.err) == (code, True)
