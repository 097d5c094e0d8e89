import itertools

import click
import pytest
from msgspec.structs import replace

from perfwatch.gate.verdict import (
    Change,
    Check,
    CommitTotals,
    Comparison,
    Judgement,
    Regression,
    Result,
    Verdict,
)
from perfwatch.metrics import Totals
from perfwatch.views.html.comparison import comparison_page
from perfwatch.views.verdict.markdown import render_markdown
from perfwatch.views.verdict.terminal import render_verdict
from perfwatch.views.verdict.wording import causes_of, rest_ms
from tests.support import perfwatch


def latency(status, head):
    return Check(rule="latency", status=status, base=1.0, head=head, limit=1.05)


def change(name, delta_ms, cause, advice=None, detail=None):
    return Change(base=(name,), head=(name,), delta_ms=delta_ms, cause=cause, advice=advice, detail=detail)


PASSED = Result(
    model="resnet",
    gpu="A100",
    verdict="pass",
    base=CommitTotals(commit="a" * 40, totals=Totals()),
    head=CommitTotals(commit="b" * 40, totals=Totals()),
    checks=(latency("pass", 1.01),),
    changes=(change("stem", 0.01, "same_kernel", "Check the machine."),),
    input_summary="Nothing changed.",
)
FAILED = replace(
    PASSED,
    verdict="fail",
    checks=(replace(latency("fail", 1.5), note="timed alternately"),),
    changes=(
        change("stem", 0.2, "tactic", "Reuse the cache.", "runs b, was a"),
        change("fc", -0.05, "less_work"),
    ),
    input_summary="Changed: driver (550 → 560).",
    unexplained_ms=0.35,
    open_regressions=(
        Regression(commit="c" * 40, previous_commit="d" * 40, before_ms=0.8, after_ms=1.0, state="open"),
    ),
    notes=("Weak evidence.",),
    accept_command='perfwatch accept --reason "…"',
)


def rendered(*results, width=80, notes=()):
    return click.unstyle(render_verdict(Verdict.of(results, notes), width))


def test_a_failure_says_what_why_and_what_next():
    assert rendered(FAILED).splitlines() == [
        "FAIL  resnet on A100  aaaaaaaa → bbbbbbbb",
        "  fail  latency  1.0000 → 1.5000 ms (+50.0%), limit 1.0500 ms (+5.0%)",
        "        timed alternately",
        "",
        "Layers  +0.1500 ms in all",
        "  +0.2000  tactic changed  stem",
        "             runs b, was a",
        "  -0.0500  the other layers",
        "",
        "Time    The layers leave +0.3500 ms unexplained: look at launch overhead, the",
        "        host and the timing mode.",
        "Build   Changed: driver (550 → 560).",
        "Open    Slower since cccccccc: 0.8000 → 1.0000 ms (+25.0%).",
        "Note    Weak evidence.",
        "Try     Reuse the cache.",
        'Next    If intended: perfwatch accept --reason "…". For all layers: --html FILE.',
    ]


@pytest.mark.parametrize("columns", [80, 100])
def test_real_failures_fit_one_screen(corpus, columns):
    builds = [
        *itertools.permutations(sorted(corpus.glob("resnet18-a100-*")), 2),
        (corpus / "controlnet-trt8-commits/b", corpus / "controlnet-trt8-commits/c"),
    ]
    assert len(builds) == 21
    for base, head in builds:
        lines = perfwatch("diff", base, head, env={"COLUMNS": str(columns)}).out.splitlines()
        assert lines[0].startswith(("FAIL", "PASS"))
        assert len(lines) < 24
        assert max(map(len, lines)) <= columns


def test_the_qat_verdict_names_the_stem_and_groups_the_reformats(corpus):
    builds = (corpus / f"resnet18-a100-{build}" for build in ("qat-residual", "qat"))
    text = perfwatch("diff", *builds, env={"COLUMNS": "80"}).out
    expected = [
        "+0.3645 ms",
        "+0.2243  fusion lost",
        "+0.1362  reformat added (7)",
        "reformat added (2)",
        "Try",
    ]
    assert sorted(expected, key=text.index) == expected
    assert "accept" not in text


def test_a_quiet_pass_is_short():
    assert rendered(PASSED).splitlines()[1:] == [
        "  pass  latency  1.0000 → 1.0100 ms (+1.0%), limit 1.0500 ms (+5.0%)"
    ]


def test_a_pass_shows_its_gain():
    changes = (change("fc", 0.01, "tactic", "Reuse the cache."), change("stem", -0.21, "fusion_gained"))
    text = rendered(replace(PASSED, checks=(latency("pass", 0.8),), changes=changes))
    assert "(-20.0%), faster" in text
    assert "-0.2100  fusion gained  stem" in text
    assert "Try" not in text


def test_new_is_said_loudly():
    new = Result(
        model="bert",
        gpu="L4",
        verdict="new",
        reason="No earlier run.",
        notes=("No earlier run.", "Other series: bert on T4."),
    )
    assert click.style("  No earlier run.", fg="yellow", bold=True) in render_verdict(Verdict.of([new]), 80)
    assert rendered(new) == "NEW  bert on L4\n  No earlier run.\n\nNote    Other series: bert on T4."


def test_no_result_is_no_pass():
    assert (
        rendered(notes=["No run at HEAD."])
        == "Note    No run at HEAD.\nVerdict: UNJUDGED (nothing was judged)"
    )


def test_with_several_results_a_pass_takes_one_line():
    warned = (latency("pass", 0.8), Check(rule="params", status="warn"))
    lines = rendered(PASSED, FAILED, replace(PASSED, model="bert", checks=warned)).splitlines()
    assert lines[0].startswith("FAIL")
    assert lines[-3:] == [
        "PASS  resnet on A100  1.0100 ms (+1.0%)",
        "PASS  bert on A100  0.8000 ms (-20.0%, faster)  warns: params",
        "Verdict: FAIL (1 fail, 2 pass)",
    ]


def test_results_that_differ_only_in_their_shapes_can_be_told_apart():
    lines = rendered(
        *(replace(PASSED, backend="trtexec", shapes=shapes) for shapes in ("1x3", "8x3"))
    ).splitlines()
    assert [line.split("  ")[1] for line in lines[:2]] == [
        "resnet on A100 (trtexec, 1x3)",
        "resnet on A100 (trtexec, 8x3)",
    ]


@pytest.mark.parametrize("width", [40, 61, 80])
def test_long_and_strange_names_stay_text_and_inside_the_width(width):
    name = "::error::x\x1b[2J\n ##[group]\u202e " * 20
    checks = (replace(latency("fail", 2), note=name), Check(rule="layer_latency", status="warn", note=name))
    strange = {"model": name, "gpu": name, "notes": (name,), "input_summary": name}
    plain = change(name, 1, "tactic", name, name)
    rooted = replace(plain, root_cause=name, operator=name)
    failed = replace(FAILED, checks=checks, changes=(plain, plain, rooted), **strange)
    results = failed, replace(PASSED, **strange), replace(PASSED, verdict="unjudged", **strange)
    for line in rendered(*results, width=width).split("\n"):
        assert line.isprintable()
        assert not line.lstrip().startswith("::")
        assert "##[" not in line
        assert len(line) <= width


def test_noise_in_many_layers_does_not_outrank_one_real_cause():
    noise = [change(f"n{at}", 0.01 if at % 2 else -0.01, "same_kernel") for at in range(200)]
    changes = sorted([change("stem", 0.1, "precision"), *noise], key=lambda one: -one.delta_ms)
    shown = causes_of(replace(FAILED, changes=changes), 5)
    assert [group.label for group in shown] == ["precision changed"]
    assert rest_ms(changes, shown) is None


def test_a_failed_reformat_rule_always_shows_the_reformats():
    changes = (change("a", 9, "tactic"), change("b", 8, "precision"), change("r", 0.01, "reformat_added"))
    result = replace(FAILED, checks=(Check(rule="reformat_count", status="fail"),), changes=changes)
    assert [group.label for group in causes_of(result, 2)] == ["reformat added", "tactic changed"]
    slower_too = replace(result, checks=(*result.checks, latency("fail", 2)))
    assert [group.label for group in causes_of(slower_too, 2)] == ["tactic changed", "reformat added"]


@pytest.mark.parametrize(("names", "shown"), [(("n=1", "n=8"), "(n=8)"), (("n=1", "n=1"), "(8x3)")])
def test_series_are_told_apart_by_their_dimensions_names(names, shown):
    results = [
        replace(PASSED, shapes=shapes, dimensions=name)
        for shapes, name in zip(("1x3", "8x3"), names, strict=True)
    ]
    assert shown in rendered(*results)


def test_onnx_runtime_has_kernels_and_no_tactics():
    result = replace(FAILED, backend_name="onnxruntime", changes=(change("a", 9, "tactic"),))
    assert [group.label for group in causes_of(result, 2)] == ["kernel changed"]


def test_a_pass_lists_no_skipped_rules():
    others = Check(rule="drift", status="skipped"), Check(rule="flops", status="pass")
    assert rendered(replace(PASSED, checks=(*PASSED.checks, *others))).splitlines()[2:] == ["  pass  flops"]


def test_every_view_makes_the_same_remarks_in_the_same_order():
    judgement = Judgement.of([Comparison(FAILED)])
    remarks = ["+0.3500 ms unexplained", "driver (550 → 560)", "Slower since cccccccc", "Weak evidence."]
    for text in (rendered(FAILED), render_markdown(judgement.verdict), comparison_page(judgement)):
        assert sorted([*remarks, "perfwatch accept"], key=text.index) == [*remarks, "perfwatch accept"]


def test_a_counts_limit_is_the_most_that_passes():
    count = Check(rule="layers", status="fail", base=4, head=6, limit=5.6, unit="count")
    assert "4 → 6 (+50.0%), limit 5 (+25.0%)" in rendered(replace(FAILED, checks=(count,)))


def test_a_budget_has_a_limit_and_no_baseline():
    budget = Check(rule="max_latency_ms", status="fail", head=3, limit=2)
    assert "fail  max_latency_ms  3.0000 ms, limit 2.0000 ms" in rendered(replace(FAILED, checks=(budget,)))
