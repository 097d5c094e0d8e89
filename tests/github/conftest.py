import shutil

import pytest

from tests.github.hub import Hub
from tests.github.team import Team


@pytest.fixture(scope="module", autouse=True)
def _no_proxy_for_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "hub").mkdir()
    with Hub(tmp_path / "hub") as server:
        yield server


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, corpus):
    """The folder of a team whose main branch has been measured once, and how that job ended."""
    with pytest.MonkeyPatch.context() as patch, Hub(tmp_path_factory.mktemp("first")) as server:
        patch.setenv("no_proxy", "127.0.0.1")
        team = Team(server, corpus)
        return team, team.gate(team.push(), team.fast)


@pytest.fixture
def team(hub, corpus, first_run):
    for name in ("clone", "acme"):
        shutil.copytree(first_run[0].hub.folder / name, hub.folder / name)
    return Team(hub, corpus)
