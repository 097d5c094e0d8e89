"""A report that is written over an earlier one equals a fresh one."""

import shutil

import pytest

from perfwatch.usecases.trends import report_series
from tests.runs import land
from tests.support import Repo


def files_of(repo, folder):
    done = repo.perfwatch("report", "-o", folder)
    assert done.code == 0, done.err
    site = repo.path / folder
    return {path.relative_to(site): path.read_bytes() for path in site.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("original") / "team")
    for ms, reformats_ms in ((1.0, ()), (1.01, ()), (1.3, (0.2,)), (1.31, (0.2,)), (1.3, (0.2,))):
        land(repo, ms, reformats_ms=reformats_ms)
    return repo


@pytest.fixture
def team(original, tmp_path, monkeypatch):
    """With so few pages that a new run pushes some out."""
    monkeypatch.setattr(report_series, "_COMPARISONS", (4, 1, 4))
    monkeypatch.setattr(report_series, "_ENGINES", (2, 1, 2))
    return Repo(shutil.copytree(original.path, tmp_path / "team"), init=False)


def command(repo, *arguments):
    done = repo.perfwatch(*arguments)
    assert done.code == 0, done.err
    return done


def void(repo, _):
    points = command(repo, "history", "--format", "json").json["series"][0]["points"]
    command(repo, "void", points[1]["run_ids"][0], "--reason", "a bad run")


def damage(repo, _):
    next(repo.path.glob("site/comparisons/*")).unlink()
    (repo.path / "site/series/plotly.min.js").unlink()
    page = next(repo.path.glob("site/engines/*"))
    page.write_bytes(page.read_bytes()[:2000])


def lose_graphviz(repo, monkeypatch):
    (tools := repo.path.parent / "bin").mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tools))


CHANGES = {
    "a new run": lambda repo, _: land(repo, 1.0),
    "a void": void,
    "an alias": lambda repo, _: command(repo, "alias", "net", "renamed"),
    "no Graphviz": lose_graphviz,
    "deleted and cut pages": damage,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_an_updated_site_equals_a_fresh_one(team, monkeypatch, change):
    before = files_of(team, "site")
    change(team, monkeypatch)
    updated, fresh = files_of(team, "site"), files_of(team, "fresh")
    assert [name for name in {*updated, *fresh} if updated.get(name) != fresh.get(name)] == []
    assert (fresh == before) == (change is damage)
