"""A graph that is many screens tall, in Chromium: ControlNet's."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from perfwatch.engine.measurement import Profile
from tests.runs import layer_info, store
from tests.support import Repo, perfwatch, require
from tests.views.html.browsing import HOSTILE, report

CASE = "controlnet-trt8-commits/c"
_IS_ON_SCREEN = """() => {
  const node = document.querySelector(".sheet .chosen");
  if (!node) return false;
  const box = node.getBoundingClientRect();
  return node.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
}"""


@pytest.fixture(scope="module")
def large(tmp_path_factory, corpus):
    require(shutil.which("dot"), "needs Graphviz")
    repo = Repo(tmp_path_factory.mktemp("controlnet"))
    repo.commit()
    assert repo.perfwatch("ingest", corpus / CASE, "--model", "controlnet", "--gpu", "A10").code == 0
    return only_engine(repo)


@pytest.fixture(scope="module")
def by_time(corpus):
    rows = json.loads((corpus / CASE / "profile.json").read_text())[1:]
    return [row["name"] for row in sorted(rows, key=lambda row: -row["averageMs"])]


def only_engine(repo):
    (path,) = report(repo).glob("engines/*.html")
    return path.as_uri()


def shown_layer(page):
    """The name of the chosen layer, whose box must be on the screen with nothing over it."""
    page.wait_for_function(_IS_ON_SCREEN)
    return page.inner_text("#graph .picked .name")


def height(page):
    return page.locator(".sheet svg").bounding_box()["height"]


def fill_of(page, selector):
    """Red, green and blue as painted, from 0 to 255."""
    return page.locator(selector).first.evaluate(
        """shape => {
          const paper = document.createElement("canvas").getContext("2d"), style = getComputedStyle(shape);
          paper.fillStyle = shape instanceof SVGElement ? style.fill : style.backgroundColor;
          paper.fillRect(0, 0, 1, 1);
          return [...paper.getImageData(0, 0, 1, 1).data.slice(0, 3)];
        }"""
    )


@pytest.mark.parametrize("width", [1280, 390])
def test_the_slowest_layers_are_told_apart_and_lead_into_the_graph(page, large, by_time, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(large)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert len(set(page.locator(".slowest .name > a").all_inner_texts())) == 10
    for rank in (5, 5, 0):  # a second click on one link leads there again
        page.locator(".slowest").get_by_role("link", name="graph").nth(rank).click()
        expect(page.locator("#graph .picked .name")).to_have_text(by_time[rank])
        assert shown_layer(page) == by_time[rank]
    page.locator("#graph .picked").get_by_role("link", name="table").click()
    expect(page.locator("tr:target")).to_contain_text(by_time[0])


def test_search_steps_through_what_it_finds(page, large, by_time):
    page.goto(large)
    page.fill("#graph input", " foreignnode  TRANSFORMER_blocks")
    wanted = {name for name in by_time if name.startswith("{ForeignNode") and "transformer_blocks" in name}
    found = set()
    for number in range(len(wanted)):
        assert page.inner_text("#graph output") == f"{number + 1} of {len(wanted)}"
        found.add(shown_layer(page))
        page.press("#graph input", "Enter")
    assert found == wanted
    page.fill("#graph input", "no such layer(")
    page.press("#graph input", "Enter")
    assert page.inner_text("#graph output") == "0 found"


def test_colour_by_time_shows_the_slowest_and_steps_down_from_it(page, large, by_time):
    page.goto(large)
    page.select_option("#graph select", "time")
    greens = []
    for name in by_time[:8]:
        page.get_by_role("button", name="Next layer").click()
        assert shown_layer(page) == name
        greens.append(fill_of(page, ".sheet .chosen :is(path, polygon)")[1])
    assert greens == sorted(greens)
    assert greens[0] < greens[-1] - 50


def test_zoom_keeps_the_chosen_layer_in_view_and_a_drag_moves_the_sheet(page, large, by_time):
    page.goto(large)
    page.locator(".slowest").get_by_role("link", name="graph").nth(2).click()
    shown_layer(page)
    before = height(page)
    page.get_by_role("button", name="Zoom in").click()
    assert height(page) > 1.2 * before
    assert shown_layer(page) == by_time[2]

    box = page.locator(".sheet .chosen").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 20, box["y"] - 60, steps=4)
    page.mouse.up()
    assert page.locator(".sheet .chosen").bounding_box()["y"] == pytest.approx(box["y"] - 80, abs=2)

    page.focus(".sheet")
    for _ in range(14):
        page.keyboard.press("-")
    assert height(page) <= page.locator(".sheet").bounding_box()["height"] + 1


def test_the_sheet_is_dark_on_a_dark_page(page, large):
    page.emulate_media(color_scheme="dark")
    page.goto(large)
    assert not page.locator(".sheet .graph > polygon:visible").count()
    for part in (".sheet", ".sheet [data-layer] :is(path, polygon)", ".node:not([data-layer]) path"):
        assert max(fill_of(page, part)) < 110
    assert min(fill_of(page, ".sheet [data-layer] text")) > 200


def test_back_finds_the_graph_and_the_table_as_they_were_left(page, large):
    page.goto(large)
    page.select_option("#layers select", "Myelin")
    page.get_by_role("button", name="Time", exact=True).click()
    page.select_option("#graph select", "time")
    page.fill("#graph input", "reformat")
    page.get_by_role("button", name="Next layer").click()
    page.get_by_role("button", name="Zoom out").click()

    def state():
        page.locator("#graph").scroll_into_view_if_needed()
        rows = page.locator("#layers tbody tr:visible").all_inner_texts()
        return rows, shown_layer(page), page.inner_text("#graph output"), round(height(page))

    left = state()
    assert len(left[0]) == 7
    page.get_by_role("link", name="Overview").click()
    page.wait_for_url("**/index.html")
    page.go_back()
    assert state() == left


def test_hostile_names_stay_text_in_the_graph_and_the_charts(page, repo):
    require(shutil.which("dot"), "needs Graphviz")
    names = ('<g data-layer="9"', HOSTILE)
    repo.commit()
    store(repo, layer_info=json.dumps(layer_info(names=names)), profile=Profile(names=names, mean_ms=(1, 2)))
    page.goto(only_engine(repo))
    for name in names:
        page.fill("#graph input", name)
        assert shown_layer(page) == name
    page.locator(".treemap a").first.click()
    assert page.locator(".of-chart:visible .name").inner_text() == HOSTILE
    assert not page.locator("main :is(script, img)").count()


def test_an_engine_with_nothing_to_draw_has_a_page(page, repo):
    info = layer_info()
    info["Layers"] = [layer | {"LayerType": "NoOp", "ParameterType": "NoOp"} for layer in info["Layers"]]
    repo.commit()
    store(repo, layer_info=json.dumps(info), profile=None)
    page.goto(only_engine(repo) + "#node-1")
    assert "conv_b" in page.inner_text("tr:target")


@pytest.fixture(scope="module")
def depth_pro(tmp_path_factory, corpus):
    """The page of an export, made where there is no repository, and the summary printed with it."""
    require(shutil.which("dot"), "needs Graphviz")
    folder = tmp_path_factory.mktemp("depth-pro")
    done = perfwatch("summary", corpus / "depth-pro-trt10", "--html", "pages/engine.html", cwd=folder)
    assert done.code == 0, done.err
    assert [path.name for path in folder.rglob("*")] == ["pages", "engine.html"]
    return (folder / "pages/engine.html").as_uri(), done.out


def test_a_kind_of_work_finds_the_layers_that_the_summary_counts(page, depth_pro):
    url, summary = depth_pro
    page.goto(url)
    for word, layers in (("reformat", 154), ("Attention", 72)):
        row = next(line.split() for line in summary.splitlines() if line.startswith(word.lower()))
        assert row[1] == str(layers)
        page.fill("#layers input", word)
        assert page.inner_text("#layers output") == f"{layers} of 732, {row[2]} ms"
        page.fill("#graph input", word)
        assert page.inner_text("#graph output") == f"1 of {layers}"


def test_the_tags_of_a_far_link_lead_to_its_other_end(page, depth_pro, corpus):
    graph = corpus / "depth-pro-trt10/net.graph.json"
    layers = {layer["Name"]: layer for layer in json.loads(graph.read_text())["Layers"]}
    page.goto(depth_pro[0])
    departure = page.locator(".sheet .node", has_text="read further down").first
    tensor = departure.locator("title").first.text_content().splitlines()[0]
    departure.click()
    assert tensor in [read["Name"] for read in layers[shown_layer(page)]["Inputs"]]
    page.locator(".sheet [data-leads-to]", has_text=tensor).filter(has_text="from ").first.click()
    assert tensor in [written["Name"] for written in layers[shown_layer(page)]["Outputs"]]
