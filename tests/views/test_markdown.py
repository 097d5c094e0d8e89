import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfwatch.gate.verdict import Change, Check, CommitTotals, Result, Verdict
from perfwatch.metrics import Totals
from perfwatch.views.text.markdown import paragraph, prose
from perfwatch.views.verdict.markdown import render_markdown
from tests.github.hostile import NAMES, Page, assert_inert
from tests.support import perfwatch


def result(name="resnet", verdict="fail", **fields):
    head_ms = 1.5 if verdict == "fail" else 1.0
    change = Change(base=(name,), head=(name,), delta_ms=0.5, cause="tactic", detail=name, advice=name)
    return Result(
        **{
            "model": name,
            "gpu": name,
            "verdict": verdict,
            "base": CommitTotals(commit="a" * 40, totals=Totals(latency_ms=1.0, reformat_count=2)),
            "head": CommitTotals(commit="b" * 40, totals=Totals(latency_ms=head_ms, reformat_count=3)),
            "checks": (Check(rule="latency", status=verdict, base=1.0, head=head_ms, limit=1.05),),
            "changes": (change,),
            "recent_ms": (1.0, 1.0, head_ms),
            "accept_command": "perfwatch accept" if verdict == "fail" else None,
            **fields,
        }
    )


def test_a_failure_shows_figures_trend_causes_and_the_way_to_accept():
    text = render_markdown(Verdict.of([result("quiet", "pass"), result()]))
    overview, causes = Page(text).tables
    assert text.startswith("## ❌ perfwatch: performance regressed (1 fail, 1 pass)")
    figures = ["1.0000", "1.5000 ms", "+50.0%", "1.0500 ms (+5.0%)", "2 → 3", "▁▁█"]
    assert overview[1] == ["❌ fail", "resnet", "resnet", *figures]
    assert overview[2][:2] == ["✅ pass", "quiet"]
    assert causes[1][:3] == ["tactic changed", "+0.5000", "resnet"]
    assert "perfwatch accept" in text


def test_real_engines_that_lost_their_fusions(corpus):
    fused, unfused = corpus / "resnet18-a100-qat-residual", corpus / "resnet18-a100-qat"
    finished = perfwatch("diff", fused, unfused, "--format", "markdown")
    assert finished.code == 1
    assert any(row[0].startswith("fusion lost") for row in assert_inert(finished.out).tables[1])
    assert "perfwatch accept" not in finished.out


def test_series_of_one_model_and_gpu_are_told_apart():
    results = [result(shapes=shapes, backend="tensorrt") for shapes in ("1x3", "8x3")]
    rows = Page(render_markdown(Verdict.of(results))).tables[0][1:]
    assert [row[2] for row in rows] == ["resnet (tensorrt, 1x3)", "resnet (tensorrt, 8x3)"]


@pytest.mark.parametrize("outcome", ["new", "unjudged"])
def test_no_judgement_says_why(outcome):
    alone = Result(model="m", gpu=None, verdict=outcome, reason="Because of this.")
    text = render_markdown(Verdict.of([alone]))
    assert "Because of this." in text
    assert "✅" not in text


def test_notices_stand_above_all_results():
    text = render_markdown(Verdict.of([result()], ["A note."], ["It loosens a threshold."]))
    assert text.index("It loosens") < text.index("A note.") < text.index("| Verdict")


@pytest.mark.parametrize("name", NAMES)
def test_hostile_names_stay_text(name):
    told = result(name, notes=(f"Of {name}.", name), input_summary=name)
    folded = result(name, "pass", notes=(name,))
    assert "details" in assert_inert(render_markdown(Verdict.of([folded]))).tags
    page = assert_inert(render_markdown(Verdict.of([told], [name, f"It said:\n{name}\n```"], [name])))
    shown = name.replace("\n", "\\n").replace("\r", "\\r").replace("##[", "## [")
    model, gpu, baseline = page.tables[0][1][1:4]
    assert (model.lstrip("\\"), gpu.lstrip("\\"), baseline) == (shown, shown, "1.0000")


@given(st.lists(st.sampled_from([*"`\\|<>[]()*_#@:.-+=1a \n&$!~", "``", "www.", "<b>"]), max_size=12))
def test_any_sentence_stays_one_paragraph_of_text(parts):
    text = "".join(parts)
    assert assert_inert(prose(text)).tags <= {"p", "code"}
    assert assert_inert(paragraph(text)).tags <= {"p", "code", "pre"}


@pytest.mark.parametrize("limit", [4_000, 20_000, 65_000])
def test_long_output_is_cut_by_rows_the_mildest_first(limit):
    results = [result(f"модель-{n}" * 9, "pass") for n in range(900)] + [
        result(f"slow{n}") for n in range(100)
    ]
    text = render_markdown(Verdict.of(results, ["note " * 500] * 50, ["notice " * 500] * 50), limit)
    rows = assert_inert(text).tables[0][1:]
    assert limit / 2 < len(text.encode()) <= limit
    assert [row[1] for row in rows[:100]] == [f"slow{n}" for n in range(min(len(rows), 100))]
    assert f"{1000 - len(rows)} more row(s)" in text
    assert "### ❌ `slow0`" in text


@pytest.mark.parametrize(("rule", "what"), [("accuracy", "accuracy"), ("latency", "performance")])
def test_the_headline_says_what_regressed(rule, what):
    result = Result(model="net", gpu="A100", verdict="fail", checks=(Check(rule=rule, status="fail"),))
    assert f"{what} regressed" in render_markdown(Verdict.of([result])).splitlines()[0]
