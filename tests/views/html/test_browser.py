"""The pages in Chromium, opened as files. Every test also fails on a console error or a request."""

import json
import shlex
import shutil
from urllib.parse import urldefrag, urljoin

import pytest
from playwright.sync_api import sync_playwright

from perfwatch.engine.measurement import Profile
from perfwatch.gate.verdict import Judgement
from perfwatch.views.html.comparison import comparison_page
from tests.runs import land, layer_info, measurement, store
from tests.support import Repo, require
from tests.views.histories import commit_many, store_many

HOSTILE = "</script><script>alert(1)</script><img src=x>\"'&amp;{{7*7}}"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    require(chromium, "needs chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 900}, offline=True)
    page, faults = context.new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda ask: ask.is_navigation_request() or faults.append(ask.url))
    yield page
    context.close()
    assert faults == []


def report(repo):
    done = repo.perfwatch("report", "-o", "site")
    assert done.code == 0, done.err
    return repo.path / "site"


@pytest.fixture(scope="module")
def site(tmp_path_factory, corpus):
    repo = Repo(tmp_path_factory.mktemp("vision"))
    for case in ("fp16", "qat-residual", "qat"):
        repo.commit(f"Switch to {case}")
        assert repo.perfwatch("ingest", corpus / f"resnet18-a100-{case}", "--model", "resnet").code == 0
    return report(repo)


def open_series(page, site):
    page.goto((site / "index.html").as_uri())
    page.locator("#series a").first.click()
    page.wait_for_load_state()


def open_engine(page, site):
    open_series(page, site)
    page.get_by_role("link", name="Latest engine").click()
    page.wait_for_load_state()


def column(page, number):
    return page.locator(f"table.sortable tbody tr:visible td:nth-child({number})").all_inner_texts()


def check_every_page(page, site):
    """Each fits a phone, and its links lead somewhere. Returns their text."""
    pages, reached, texts = {path.as_uri() for path in site.rglob("*.html")}, set(), []
    page.set_viewport_size(PHONE)
    for url in sorted(pages):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], url
        links = page.evaluate("[...document.querySelectorAll('a[href]')].map(a => a.getAttribute('href'))")
        targets = {urldefrag(urljoin(url, link)) for link in links}
        ids = set(page.evaluate("[...document.querySelectorAll('[id]')].map(found => found.id)"))
        assert {target.fragment for target in targets if target.url == url} <= ids
        reached |= {target.url for target in targets}
        texts.append(page.inner_text("body"))
    assert reached == pages
    return texts


def test_every_page_fits_a_phone_and_every_link_works(page, site):
    assert len(check_every_page(page, site)) == 7


def test_a_point_leads_to_its_commit_and_its_comparison(page, site):
    open_series(page, site)
    chart = page.locator(".chart.large")
    chart.click(position={"x": chart.bounding_box()["width"] / 2, "y": 150})
    assert "Switch to qat-residual" in page.inner_text("#point")
    assert "0.5458 ms" in page.inner_text("#point")
    chart.press("ArrowRight")
    page.locator("#point").get_by_role("link", name="Comparison").click()
    page.wait_for_load_state()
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
    assert column(page, 9)[0] == "2.36 M"  # 512 x 512 x 9, by its value and not its text

    page.select_option("select", "Reformat")
    assert page.inner_text("output") == "12 of 37"
    page.fill("input", "COPYNODE maxpool")
    assert column(page, 2) == ["Reformatting CopyNode for Output Tensor 0 to MaxPool_12"]
    page.locator(".treemap a").first.click()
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
    assert column(page, 2) == list(names)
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


def test_a_long_history_zooms_and_gives_the_command_for_an_old_point(page, repo):
    commits = commit_many(repo, 150)
    store_many(
        repo, (("my net", "A100", one, measurement(1 + at % 3 / 100)) for at, one in enumerate(commits))
    )
    open_series(page, report(repo))
    box = page.locator(".chart.large").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 100)
    page.mouse.up()
    assert commits[-1].sha[:8] not in page.text_content(".chart.large")
    page.mouse.click(box["x"] + 600, box["y"] + 100)
    done = repo.perfwatch(*shlex.split(page.inner_text("#point code"))[1:])
    assert done.code == 0, done.err
    assert page.inner_text("#point .sha") in (repo.path / "comparison.html").read_text()
    page.get_by_role("button", name="All").click()
    assert commits[-1].sha[:8] in page.text_content(".chart.large")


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
    assert headings == ["UNJUDGED missing", "PASS steady on A100", "NEW fresh on A100"]
    assert "no run of it" in page.locator(".notice").first.inner_text()

    (repo.path / "page.html").write_text(comparison_page(Judgement.of([], ["No run at HEAD."])), "utf-8")
    page.reload()
    assert page.inner_text("main").split("\n")[0] == "UNJUDGED Nothing was judged"
    assert page.inner_text(".notice") == "No run at HEAD."
