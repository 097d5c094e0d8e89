"""What `report` writes. tests/views/html/test_browser.py uses the pages as a reader would."""

import re
import shutil

import pytest
from filelock import FileLock

from perfwatch.usecases.trends import report_series
from perfwatch.usecases.trends.report import forge_commit_url
from tests.runs import land, measurement, store, verdict
from tests.support import Repo, perfwatch
from tests.views.histories import commit_many, store_many


def write(repo, *arguments):
    done = repo.perfwatch("report", "-o", "site", *arguments)
    assert done.code == 0, done.err
    return repo.path / "site"


def verdict_on_page(site, sha):
    (page,) = site.glob(f"comparisons/*-{sha[:12]}.html")
    return re.search(r"<title>(\w+)", page.read_text())[1].lower()


def test_each_comparison_says_what_compare_said_at_that_commit(repo):
    land(repo, 1.0)
    said = {}
    for ms, reformats_ms in ((1.01, ()), (1.3, ()), (1.3, (0.2,)), (1.0, ()), (1.2, ())):
        sha = land(repo, ms, reformats_ms=reformats_ms)
        said[sha] = verdict(repo)[1]["verdict"]
    store(repo, 1.0, gpu="L4", at="HEAD~1")
    assert list(said.values()) == ["pass", "fail", "fail", "pass", "fail"]
    site = write(repo, "--gpu", "A100")
    assert {sha: verdict_on_page(site, sha) for sha in said} == said


@pytest.mark.parametrize("place", ["shallow clone", "other repository", "no repository"])
def test_it_works_where_git_lacks_the_commits(repo, tmp_path, place):
    shas = [land(repo, ms) for ms in (1.0, 1.0, 1.5, 1.5)]
    folder = tmp_path / "elsewhere"
    if place == "shallow clone":
        repo.git("clone", "-q", "--depth=1", repo.path.as_uri(), folder)
    elif place == "other repository":
        Repo(folder).commit("unrelated")
    folder.mkdir(exist_ok=True)
    done = perfwatch("report", "-o", "site", "--db", repo.path / ".perfwatch/history.duckdb", cwd=folder)
    assert done.code == 0, done.err
    assert [verdict_on_page(folder / "site", sha) for sha in shas[1:]] == ["pass", "fail", "pass"]


def test_pages_are_bounded_but_an_old_open_regression_has_one(repo, monkeypatch):
    monkeypatch.setattr(report_series, "_COMPARISONS", (4, 1, 4))
    monkeypatch.setattr(report_series, "_ENGINES", (3, 1, 3))
    commits = commit_many(repo, 30)
    store_many(repo, (("net", "A100", one, measurement(1 + (at > 2))) for at, one in enumerate(commits)))
    site = write(repo)
    compared = {page.stem[-12:] for page in site.glob("comparisons/*")}
    assert compared == {commits[at].sha[:12] for at in (3, 27, 28, 29)}
    assert len(list(site.glob("engines/*"))) == 3
    assert "For another commit" in next(site.glob("series/*.html")).read_text()


def test_a_new_report_removes_its_old_pages_and_nothing_else(repo):
    land(repo, model="kept")
    gone = store(repo, model="gone")
    site = write(repo)
    page = (site / f"engines/{gone[:12]}.html").read_text()
    own = {"CNAME": "x", "notes/a.html": "x", "engines/0123456789ab.html": "x", "engines/copy.html": page}
    for name, text in own.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
    write(repo, "--model", "kept")
    assert not (site / f"engines/{gone[:12]}.html").exists()
    assert len(list(site.glob("series/*.html"))) == len(list(site.glob("layers/*"))) == 1
    assert {name: (site / name).read_text() for name in own} == own


def test_it_refuses_to_overwrite_the_users_index(repo):
    land(repo)
    (repo.path / "index.html").write_text("my site")
    done = repo.perfwatch("report", "-o", ".")
    assert done.code == 2
    assert "index.html is no page of a perfwatch report" in done.err
    assert (repo.path / "index.html").read_text() == "my site"
    assert not (repo.path / "series").exists()


def test_it_does_without_graphviz(repo, tmp_path):
    land(repo)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    done = repo.perfwatch("report", "-o", "site", env={"PATH": str(tmp_path / "bin")})
    assert done.code == 0
    assert "Graphviz" in done.err
    assert "No graph" in next(repo.path.glob("site/engines/*")).read_text()


def test_other_jobs_can_use_the_history_while_a_graph_is_laid_out(repo, monkeypatch):
    def lay_out(engine):
        with FileLock(repo.path / ".perfwatch/history.duckdb.lock", timeout=0):
            return "<svg>laid out</svg>"

    land(repo)
    monkeypatch.setattr(report_series, "engine_svg", lay_out)
    assert "laid out" in next(write(repo).glob("engines/*")).read_text()


def test_an_empty_history_gives_a_page_that_says_so(repo):
    assert "has no runs" in (write(repo) / "index.html").read_text()


def test_commits_link_to_the_forge_without_credentials(repo):
    sha = land(repo)
    repo.git("remote", "add", "origin", "https://bot:hunter2@forge.invalid/team/vision.git")
    pages = [page.read_text() for page in write(repo).rglob("*.html")]
    assert all(f'href="https://forge.invalid/team/vision/commit/{sha}"' in page for page in pages)
    assert not any("hunter2" in page for page in pages)


@pytest.mark.parametrize(
    ("origin", "url"),
    [
        ("git@github.com:team/vision.git", "https://github.com/team/vision/commit/"),
        ("ssh://git@ssh.github.com:443/team/vision.git", "https://github.com/team/vision/commit/"),
        ("http://token@forge.invalid:3000/a/b/c/?key=secret", "http://forge.invalid:3000/a/b/c/commit/"),
        ("git@bitbucket.org:team/vision.git", "https://bitbucket.org/team/vision/commits/"),
        ('https://forge.invalid/a"b', "https://forge.invalid/a%22b/commit/"),
        ("https://bot:12/34@forge.invalid/team/vision", None),
        ("https://bot:pass/word@forge.invalid/team/vision", None),
        ("/srv/git/vision.git", None),
        ("C:/git/vision", None),
        ("file:///srv/git/vision.git", None),
        ("", None),
    ],
)
def test_the_forge_of_a_remote(origin, url):
    assert forge_commit_url(origin) == url
