"""The overview, a series' page and its layers' page, in Chromium."""

import shlex

import pytest
from playwright.sync_api import expect

from perfwatch.usecases.trends import layer_history, report_series
from tests.gate.networks import conv, pointwise, pool
from tests.runs import measurement, store
from tests.support import Repo
from tests.views.histories import commit_many, land_engines, store_many, troubled_team
from tests.views.html.browsing import HOSTILE, PHONE, check_every_page, open_engine, open_series, report


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("team"))
    commits = troubled_team(repo)
    repo.git("switch", "-qc", "feature")
    repo.commit("Prune the stem")
    store(repo, 0.7, model="big")
    repo.git("switch", "-q", "main")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report_series, "_COMPARISONS", (3, 3, 3))
        patch.setattr(report_series, "_ENGINES", (1, 1, 1))
        return report(repo), commits


def open_model(page, site, model):
    page.goto((site / "index.html").as_uri())
    page.locator("#series").get_by_role("link", name=f"{model} A100").click()
    page.wait_for_url("**/series/*")


def drawn_values(page):
    return page.evaluate("document.querySelector('.chart.large').data.find((trace) => trace.customdata).y")


def drawn_marks(page, state):
    script = "(name) => document.querySelector('.chart.large').data.find((trace) => trace.name === name).y"
    return page.evaluate(script, state)


def click_point(page, x, y):
    """Plotly gives a click to the point whose label it shows, and shows that a moment after the move."""
    page.mouse.move(x, y)
    page.locator(".chart.large .hovertext").wait_for()
    page.mouse.click(x, y)
    page.wait_for_url("**/series/*#*point=*")


def test_every_page_fits_a_phone_and_every_link_works(page, site):
    assert len(check_every_page(page, site)) == 8


def test_a_point_leads_to_its_commit_and_its_comparison(page, site):
    open_series(page, site)
    chart = page.locator(".chart.large")
    box = chart.bounding_box()
    click_point(page, box["x"] + box["width"] / 2, box["y"] + 150)
    expect(page.locator("#point")).to_contain_text("Switch to qat-residual")
    assert "0.5458 ms" in page.inner_text("#point")
    chart.press("ArrowRight")
    page.locator("#point").get_by_role("link", name="Comparison").click()
    page.wait_for_url("**/comparisons/*")
    assert page.inner_text("h1").startswith("FAIL")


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
    expect(page.locator(".chart.large")).not_to_contain_text(commits[-1].sha[:8])
    click_point(page, box["x"] + 600, box["y"] + 100)
    done = repo.perfwatch(*shlex.split(page.inner_text("#point code"))[1:])
    assert done.code == 0, done.err
    assert page.inner_text("#point .sha") in (repo.path / "comparison.html").read_text()
    page.get_by_role("button", name="All").click()
    expect(page.locator(".chart.large")).to_contain_text(commits[-1].sha[:8])


def test_the_overview_says_what_is_wrong_now(page, team):
    site, commits = team
    page.goto((site / "index.html").as_uri())
    tallies = [text.split("\n")[:2] for text in page.locator("#tallies > div").all_inner_texts()]
    assert {name: count.split()[0] for name, count in tallies} == {
        "Slower": "2",
        "Drifting": "1",
        "Failing": "0",
        "Other warnings": "1",
    }
    states = page.locator("#series .badge").all_inner_texts()
    assert states == ["slower +62.0%", "slower +62.0%", f"drift {1.009**18 - 1:+.1%}", "warn", "pass"]
    assert "100.00 → 150.00 MiB (+50.0%)" in page.inner_text("#warnings")
    (entry,) = page.locator("#regressions .entry").all_inner_texts()
    assert entry.startswith(f"{commits[10].sha[:8]} Change number 10")
    assert entry.count("+62.0%") == 2
    # The L4 has no run of the latest commit.
    assert "Change number 18" in page.inner_text("#gpus h3")
    rows = [text.split() for text in page.locator("#gpus tbody tr").all_inner_texts()]
    assert [(row[0], row[3], row[4][:-1]) for row in rows] == [
        ("A100", "1.6200", "1.00"),
        ("L4", "4.0500", "2.50"),
    ]

    page.set_viewport_size(PHONE)
    assert all("Change number" in text for text in page.locator("#series tbody tr").all_inner_texts())
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.locator("#regressions").get_by_role("link", name="slow A100").click()
    page.wait_for_url("**/series/*")
    expect(page.locator("#point")).to_contain_text("Change number 10")


def test_a_chart_marks_regressions_and_tool_changes_and_leaves_branches_out(page, team):
    open_model(page, team[0], "big")
    assert (drawn_marks(page, "accepted"), drawn_marks(page, "open")) == ([1.2], [])
    assert drawn_values(page) == [1] * 6 + [1.2] * 14
    assert "branch feature" in page.inner_text("#others")
    open_model(page, team[0], "slow")
    assert (drawn_marks(page, "accepted"), drawn_marks(page, "open")) == ([], [1.62])
    assert "driver 550 → 570" in page.text_content(".chart.large")
    paper = "document.querySelector('.chart.large').layout.paper_bgcolor"
    assert page.evaluate(paper) == "#fff"
    page.emulate_media(color_scheme="dark")
    expect(page.locator(".chart.large .main-svg").first).to_have_css("background-color", "rgb(26, 30, 36)")


def test_back_finds_the_chosen_point(page, site):
    open_series(page, site)
    page.locator(".chart.large").press("ArrowLeft")
    page.wait_for_url("**/series/*#point=*")
    page.locator("#point").get_by_role("link", name="Comparison").click()
    page.wait_for_url("**/comparisons/*")
    page.go_back()
    expect(page.locator("#point b").first).to_have_text("Switch to qat-residual")


def test_a_real_layer_is_followed_from_its_engine(page, site):
    open_engine(page, site)
    page.goto(page.locator("#layer-1 a[href*='layers/']").first.evaluate("link => link.href"))
    expect(page.locator("#heading")).to_contain_text("Conv_")
    assert drawn_values(page) == pytest.approx([0.1116, 0.0727, 0.2017], abs=5e-5)


def test_a_layer_and_a_kind_are_followed_as_the_command_follows_them(page, repo):
    stem, tail = conv("stem", kernel=7, ms=0.5), pool("pool", side=8, ms=0.3)
    land_engines(
        repo,
        [stem, conv("body", ms=0.1), pointwise("relu", ms=0.04), tail],
        [stem, conv("trunk", ms=0.11), pointwise("relu", ms=0.04), tail],
        [stem, conv("trunk + relu", ms=0.15, activation="RELU"), tail],
        [stem, conv(HOSTILE, ms=0.1), pointwise("relu", ms=0.04), tail],
    )
    open_series(page, report(repo))
    page.get_by_role("link", name="Layers over time").click()
    page.wait_for_url("**/layers/*")

    def follow(table, name, expected):
        page.locator(table).get_by_role("link", name=name, exact=True).first.click()
        expect(page.locator("#heading")).to_contain_text(name)
        assert drawn_values(page) == pytest.approx(expected)
        arguments = shlex.split(page.inner_text("#command"))[2:]
        (series,) = repo.perfwatch("history", *arguments, "--format", "json").json["series"]
        assert [point["value"] for point in series["points"]] == pytest.approx(expected)

    follow("#kinds", "convolution", [0.6, 0.61, 0.65, 0.6])
    follow("#types", "PointWiseV2", [0.04, 0.04, 0, 0.04])
    follow("#layers", HOSTILE, [0.1, 0.11, 0.15, 0.1])
    changes = page.locator("#changes td:nth-child(2)").all_inner_texts()
    assert [text.split()[0] for text in changes] == ["split", "fused", "renamed"]
    follow("#changes", "trunk + relu", [0.14, 0.15, 0.15, 0.14])
    page.go_back()
    expect(page.locator("#heading")).to_have_text(HOSTILE)


def test_a_long_history_of_layers_keeps_its_ends_and_its_step(page, repo, monkeypatch):
    monkeypatch.setattr(layer_history, "_MOST_POINTS", 12)
    monkeypatch.setattr(report_series, "_COMPARISONS", (1, 1, 1))
    times = [(1 + at / 1000) * (2 if at > 37 else 1) for at in range(60)]
    runs = zip(commit_many(repo, 60), times, strict=True)
    store_many(repo, (("net", "A100", one, measurement(ms, layers_ms=ms)) for one, ms in runs))
    page.goto(next(report(repo).glob("layers/*")).as_uri())
    drawn = drawn_values(page)
    assert len(drawn) == 12
    assert {times[at] for at in (0, 37, 38, 58, 59)} <= set(drawn)
    assert "12 of 60 commits" in page.inner_text("#followed")


def test_the_overview_sorts_by_state_with_the_worst_first(page, team):
    page.goto((team[0] / "index.html").as_uri())
    page.get_by_role("button", name="Model").click()
    page.get_by_role("button", name="State").click()
    states = page.locator("#series .states a:first-child").all_text_contents()
    assert [state.split()[0] for state in states] == ["slower", "slower", "drift", "warn", "pass"]


def test_a_drift_leads_to_its_whole_span(page, team):
    site, commits = team
    page.goto((site / "index.html").as_uri())
    page.locator("#warnings .entry", has_text="creep").get_by_role("link", name="Comparison").click()
    page.wait_for_url("**/comparisons/*")
    # It is measured from the median of the first three commits, and 18 follow that one.
    assert page.inner_text("h1").startswith(f"DRIFT {1.009**18 - 1:+.1%}")
    assert f"since {commits[1].sha[:8]} Change number 1." in page.inner_text(".notice")
    rows = [text.split() for text in page.locator("#commits tbody tr").all_inner_texts()]
    assert [(row[1], row[-1]) for row in rows] == [(commit.sha[:8], "+0.9%") for commit in commits[2:]]
    assert page.locator(".matched tbody tr").count() > 0
