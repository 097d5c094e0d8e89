"""The pages in Chromium, opened as files. Every test also fails on a console error or a request."""

import json
import shutil

import pytest

from perfwatch.engine.measurement import Profile
from perfwatch.gate.verdict import Judgement
from perfwatch.views.html.comparison import comparison_page
from tests.runs import land, layer_info, store
from tests.support import require
from tests.views.html.browsing import HOSTILE, check_every_page, open_engine, open_series, report


def column(page, number, part=""):
    return page.locator(f"table.sortable tbody tr:visible td:nth-child({number}) {part}").all_inner_texts()


def layer_names(page):
    return column(page, 2, "> div > :first-child")


def test_a_comparison_adds_up_and_filters_by_cause(page, site):
    open_series(page, site)
    page.locator("#point").get_by_role("link", name="Comparison").click()
    page.wait_for_url("**/comparisons/*")
    assert page.inner_text("h1").startswith("FAIL")
    figures = [float(text) for text in page.locator(".waterfall .num").all_inner_texts()]
    assert (figures[0], figures[-1]) == (0.5458, 0.8826)
    assert sum(figures[:-1]) == pytest.approx(0.8826, abs=3e-4)

    page.select_option("select", "fusion lost")
    assert len(column(page, 2)) == 1
    assert "MaxPool_12" in column(page, 2)[0]


def test_the_layer_table_sorts_and_filters(page, site):
    open_engine(page, site)
    assert "58,050,347,008" in page.inner_text(".figures")
    page.get_by_role("button", name="Time").click()
    times = list(map(float, column(page, 3)))
    assert (len(times), times) == (37, sorted(times, reverse=True))
    page.get_by_role("button", name="Time").click()
    assert list(map(float, column(page, 3))) == sorted(times)
    page.get_by_role("button", name="Parameters").click()
    assert column(page, 10)[0] == "2.36 M"  # 512 x 512 x 9, by its value and not its text

    page.select_option("#layers select", "Reformat")
    assert page.inner_text("#layers output") == "12 of 37, 0.2785 ms"
    page.fill("#layers input", "COPYNODE maxpool")
    assert layer_names(page) == ["Reformatting CopyNode for Output Tensor 0 to MaxPool_12"]
    page.locator(".treemap a").first.click()
    page.locator(".picked:visible").get_by_role("link", name="table").click()
    assert "Conv_9" in page.locator("tr:target:visible").inner_text()


def test_the_engine_has_every_chart(page, site):
    require(shutil.which("dot"), "needs Graphviz")
    open_engine(page, site)
    for label in ("Time by layer", "Distribution", "Roofline", "Weight sizes", "Activation sizes"):
        assert page.get_by_role("img", name=label).locator("rect, circle").count() > 3
    assert "25.4%" in page.locator(".card", has_text="Time by type").inner_text()  # 0.2785 of 1.0957
    assert "INT8" in page.locator(".card", has_text="Time by precision").inner_text()
    assert "standalone_qdq" in page.inner_text("#findings")
    assert "MaxPool_12" in page.text_content("#graph svg")


def test_it_follows_the_readers_light_or_dark(page, site):
    def brightness(part):
        color = page.evaluate(f"getComputedStyle(document.body).{part}")
        return sum(map(int, color[4:-1].split(","))) / 3

    page.goto((site / "index.html").as_uri())
    assert brightness("color") < 60 < 200 < brightness("backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert brightness("backgroundColor") < 60 < 200 < brightness("color")


def test_names_stay_text(page, repo):
    names = ("<script>", HOSTILE + "w" * 300)
    layers = {
        "layer_info": json.dumps(layer_info(names=names)),
        "profile": Profile(names=names, mean_ms=(1, 2)),
    }
    for ms in (1.0, 2.0):
        repo.commit(HOSTILE)
        store(repo, ms, model=HOSTILE, gpu="<!--<script>" + "g" * 80, driver=f"{HOSTILE}{ms}", **layers)
    repo.git("switch", "-qc", "<b>")
    repo.commit(HOSTILE)
    store(repo, model=HOSTILE, gpu="<!--<script>" + "g" * 80)
    repo.git("switch", "-q", "main")
    site = report(repo)
    assert all(HOSTILE in text for text in check_every_page(page, site))
    open_series(page, site)
    assert HOSTILE in page.inner_text("#point")
    open_engine(page, site)
    assert layer_names(page) == list(names)
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)


def test_runs_with_parts_missing_have_pages_too(page, repo):
    for _ in range(2):
        land(repo, model="no layers", layer_info=None, profile=None)
        store(repo, None, model="no times", profile=None)
        store(repo, None, model="names only", layer_info=None)
        store(repo, model="idle", layers_ms=0)
    store(repo, model="dirty", dirty=True)
    text = "\n".join(check_every_page(page, report(repo)))
    assert "no run on the main line" in text
    assert not {"None", "nan", "NaN", "undefined", "null"} & set(text.split())


def test_diff_writes_one_file_that_stands_alone(page, repo, corpus):
    sides = (corpus / f"resnet18-a100-{case}" for case in ("qat-residual", "qat"))
    assert repo.perfwatch("diff", *sides, "--html", "out/diff.html").code == 1
    (only,) = (repo.path / "out").iterdir()
    page.goto(only.as_uri())
    assert sum(map(float, column(page, 6))) == pytest.approx(1.0957 - 0.7311, abs=1e-3)
    assert "accept" not in page.inner_text("main")


def test_a_page_says_why_there_is_no_verdict(page, repo):
    land(repo, model="steady")
    store(repo, model="missing")
    land(repo, model="steady")
    store(repo, model="fresh")
    assert repo.perfwatch("compare", "--html", "page.html").code == 3
    page.goto((repo.path / "page.html").as_uri())
    headings = page.locator("h2").all_inner_texts()
    assert [heading.partition(" on ")[0] for heading in headings] == [
        "UNJUDGED missing",
        "PASS steady",
        "NEW fresh",
    ]
    assert "no run of it" in page.locator(".notice").first.inner_text()

    (repo.path / "page.html").write_text(comparison_page(Judgement.of([], ["No run at HEAD."])), "utf-8")
    page.reload()
    assert page.inner_text("main").split("\n")[0] == "UNJUDGED Nothing was judged"
    assert page.inner_text(".notice") == "No run at HEAD."
