"""What a reviewer reads first, in each view."""

import html
import json
import re

import pytest

from tests.support import perfwatch


def test_a_transformer_in_fp32_reads_alike_in_every_view(corpus, tmp_path):
    sides = [corpus / "depth-anything-trt10" / side for side in ("fp16", "fp32")]
    terminal = perfwatch("diff", *sides, "--html", tmp_path / "page.html", env={"COLUMNS": "80"}).out
    markdown = perfwatch("diff", *sides, "--format", "markdown").out
    page = html.unescape(re.sub("<[^>]*>", " ", (tmp_path / "page.html").read_text().partition("<main")[2]))
    for text in (terminal, markdown, page):
        text = " ".join(text.split())
        assert "The transformer runs in FP32 instead of FP16, so attention is not fused" in text
        assert "in each of 12 blocks" in text
        assert re.search(r"Try\W+(\w+ \w+ \w+ \w+ \w+)", text)[1] == "Attention now runs in FP32"
    assert len(terminal.splitlines()) < 24


def test_a_gain_is_explained_though_a_rule_warns(corpus):
    finished = perfwatch("diff", *(corpus / "controlnet-trt8-commits" / side for side in "ab"))
    assert "warn  reformat_count" in finished.out
    assert re.search(r"in all\n  -5\.\d+  The engine runs in FP16 instead of FP32\n", finished.out)


@pytest.mark.parametrize(
    ("base", "head"),
    [
        ("resnet18-a100-fp16", "resnet18-a100-qat"),
        ("resnet18-a100-qat-residual", "resnet18-a100-qat"),
        ("controlnet-trt8-commits/b", "controlnet-trt8-commits/c"),
        ("controlnet-trt8-commits/b", "controlnet-trt8-commits/a"),
    ],
)
def test_a_cause_has_one_figure_and_the_causes_add_up(corpus, base, head):
    sides = (corpus / base, corpus / head)
    [result] = json.loads(perfwatch("diff", *sides, "--format", "json").out)["results"]
    moved_ms = result["head"]["totals"]["layer_sum_ms"] - result["base"]["totals"]["layer_sum_ms"]
    markdown = perfwatch("diff", *sides, "--format", "markdown").out.partition("| Cause |")[2]
    *rows, total = re.findall(r"^\| [^|]+ \| \**([-+][\d.]+)", markdown, re.MULTILINE)
    terminal = re.findall(r"^ +([-+][\d.]+)  ", perfwatch("diff", *sides).out, re.MULTILINE)
    for figures in (rows, terminal, [total]):
        assert sum(map(float, figures)) == pytest.approx(moved_ms, abs=3e-4)
    assert terminal[:-1] == rows[: len(terminal) - 1]


def test_a_gain_is_the_first_cause_though_its_reformats_fail(corpus):
    sides = [corpus / f"resnet18-a100-{precision}" for precision in ("fp32", "fp16")]
    finished = perfwatch("diff", *sides)
    causes = re.findall(r"^ +([-+][\d.]+)  (.*?)(?:  |$)", finished.out, re.MULTILINE)
    assert finished.code == 1
    assert causes == [
        ("-1.1950", "The engine runs in FP16 instead of FP32"),
        ("+0.0881", "reformat added (2)"),
    ]
    assert "--vary input_formats=" in finished.out


def checks_of(corpus, *builds):
    sides = [corpus / f"resnet18-a100-{build}" for build in builds]
    [result] = perfwatch("diff", *sides, "--format", "json").json["results"]
    return {check["rule"]: check for check in result["checks"]}


def test_the_rules_have_figures_that_say_something_of_a_gain(corpus):
    checks = checks_of(corpus, "fp32", "fp16")
    share, layer = checks["precision_share"], checks["layer_latency"]
    assert (share["base"], share["head"], share["note"]) == (1, 0, "the share of MACs that run in FP32")
    (profile,) = (corpus / "resnet18-a100-fp16").glob("*.engine.profile.json")
    times = {row["name"]: row["averageMs"] for row in json.loads(profile.read_text())[1:]}
    assert (layer["status"], layer["head"]) == ("pass", pytest.approx(times[layer["note"]]))
    assert layer["head"] > 0


def test_the_time_of_a_lost_fusion_stands_under_all_its_names(corpus, tmp_path):
    names = ["conv1.weight + QuantizeLinear_7 + Conv_9", "MaxPool_12"]
    note = checks_of(corpus, "qat-residual", "qat")["layer_latency"]["note"]
    assert note.startswith(f"{names[0]}, {names[1]} together")
    sides = [corpus / f"resnet18-a100-{build}" for build in ("qat-residual", "qat")]
    perfwatch("diff", *sides, "--html", tmp_path / "page.html")
    row = (
        (tmp_path / "page.html")
        .read_text()
        .partition("<span>layer_latency</span>")[2]
        .partition("<small>")[0]
    )
    assert re.findall(r'<div class="name"><span>(.*?)</span>', row) == names
