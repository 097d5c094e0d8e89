"""A comparison in Chromium, as a reviewer reads it."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.runs import land, write_export
from tests.support import perfwatch, require
from tests.views.html.browsing import HOSTILE


def open_diff(page, folder, base, head):
    assert perfwatch("diff", base, head, "--html", folder / "diff.html").code in (0, 1)
    page.goto((folder / "diff.html").as_uri())


def open_lost_fusion(page, site):
    (path,) = (path for path in site.glob("comparisons/*") if "+0.2243" in path.read_text("utf-8"))
    page.goto(path.as_uri())


def followed(page):
    """What the page of a history says that it shows."""
    return page.inner_text("#heading:not(:empty)")


def test_a_phone_shows_whole_names_under_their_headings(page, corpus, tmp_path):
    base, head = (corpus / "controlnet-trt8-commits" / side for side in "bc")
    page.set_viewport_size({"width": 390, "height": 800})
    open_diff(page, tmp_path, base, head)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    too_wide = "frames => frames.filter(frame => frame.scrollWidth > frame.clientWidth).length"
    assert page.locator(".scroll").evaluate_all(too_wide) == 0
    clipped = "cells => cells.filter(cell => cell.scrollHeight > cell.clientHeight + 1).length"
    assert page.locator(".matched td.name, .matched td.name div").evaluate_all(clipped) == 0

    edges = "cells => cells.map(cell => cell.getBoundingClientRect()).map(box => [box.left, box.right])"
    cells = page.locator(".matched tbody tr:first-child td").evaluate_all(edges)
    assert page.locator(".matched th").evaluate_all(edges) == cells

    names = {layer["Name"] for layer in json.loads((head / "layerinfo.json").read_text())["Layers"]}
    cut = page.locator(".matched .head .whole > summary").all()
    assert cut
    for summary in cut:
        assert summary.evaluate("one => getComputedStyle(one, '::after').content") == '" expand"'
        summary.click()
    shown = " ".join(page.locator(".matched td.head").all_inner_texts())
    assert not [name for name in names if " ".join(name.split()) not in shown]


@pytest.mark.parametrize("base", ["qat-residual", "fp16"])
def test_a_cause_has_one_figure_on_the_page_and_in_the_comment(page, corpus, tmp_path, base):
    sides = [corpus / f"resnet18-a100-{case}" for case in (base, "qat")]
    open_diff(page, tmp_path, *sides)
    why = [text.split(" ms ")[::-1] for text in page.locator(".why > li > :first-child").all_inner_texts()]
    bars = [bar.locator("> span").all_inner_texts()[::2] for bar in page.locator(".waterfall > div").all()]
    assert bars[1:-2] == why
    assert bars[-2][0] == "outside the layers"

    profiles = [json.loads(next(side.glob("*profile.json")).read_text())[1:] for side in sides]
    before_ms, after_ms = (sum(row["averageMs"] for row in rows) for rows in profiles)
    assert sum(float(ms) for _, ms in why) == pytest.approx(after_ms - before_ms, abs=3e-4)
    comment = perfwatch("diff", *sides, "--format", "markdown").out
    assert [[*row] for row in re.findall(r"^\| ([^|]+) \| ([-+][\d.]+) \|", comment, re.MULTILINE)] == why


def test_the_drift_row_has_the_heads_time_and_says_what_its_base_is(page, repo):
    for ms in (1.0, 1.0, 1.0, 1.5):
        land(repo, ms)
    assert repo.perfwatch("compare", "--html", "page.html").code == 1
    page.goto((repo.path / "page.html").as_uri())
    row = page.locator(".rules tr", has=page.get_by_text("drift", exact=True))
    assert row.locator("td").nth(2).inner_text() == "1.5000"
    assert row.locator("+ tr").inner_text().strip().startswith("Base is the head's time less")


def test_the_rules_that_object_come_first_with_their_units(page, corpus, tmp_path):
    open_diff(page, tmp_path, corpus / "resnet18-a100-qat-residual", corpus / "resnet18-a100-qat")
    rules = [text.split() for text in page.locator(".rules td.rule").all_inner_texts()]
    statuses = [rule[0] for rule in rules]
    assert statuses == sorted(statuses, key=lambda status: (status != "fail", status != "warn"))
    assert (rules[0], "warn" in statuses) == (["fail", "latency", "ms"], True)


def test_the_heading_names_the_exports(page, tmp_path):
    for folder in ("fp32", "<img src=x>"):
        write_export(tmp_path / folder / "out", names=("conv", HOSTILE))
    open_diff(page, tmp_path, tmp_path / "fp32/out", tmp_path / "<img src=x>/out")
    assert page.inner_text("h1") == "PASS fp32/out → <img src=x>/out"
    assert str(tmp_path / "fp32/out") in page.inner_text(".facts")
    assert HOSTILE in page.inner_text(".matched")


def test_back_finds_the_filter_applied(page, site):
    open_lost_fusion(page, site)
    rows = page.locator(".matched tbody tr:visible")
    every = rows.count()
    page.fill(".listing input", "maxpool")
    page.get_by_role("button", name="Head ms").click()
    left = rows.all_inner_texts()
    assert 0 < len(left) < every
    page.get_by_role("link", name="Head engine").click()
    page.wait_for_url("**/engines/*")
    page.go_back()
    expect(page.locator(".listing input")).to_have_value("maxpool")
    assert rows.all_inner_texts() == left


def test_a_layer_and_its_type_lead_to_their_history_and_into_the_graph(page, site):
    open_lost_fusion(page, site)
    stem = "conv1.weight + QuantizeLinear_7 + Conv_9"
    page.locator(".why > li").first.get_by_role("link", name="history").click()
    assert f"{stem} + MaxPool_12" in followed(page)
    page.go_back()
    row = page.locator(".matched tbody tr").first.locator(".head")
    row.get_by_role("link", name="TiledPooling").click()
    assert "TiledPooling" in followed(page)
    page.go_back()

    require(shutil.which("dot"), "needs Graphviz")
    row.get_by_role("link", name="graph").last.click()
    expect(page.locator("#graph .picked .name")).to_have_text("MaxPool_12")
    page.locator(".treemap a").first.click()
    page.locator(".of-chart:visible").get_by_role("link", name="history").click()
    assert stem in followed(page)
