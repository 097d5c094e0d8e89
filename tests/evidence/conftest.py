import pytest

from tests.evidence import made_up
from tests.usecases.old_commits import without_children


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    return made_up.compile_libraries(tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def machine(libraries, repo, tmp_path, monkeypatch):
    made = made_up.Machine(libraries)
    without_children(monkeypatch)
    monkeypatch.setattr("perfwatch.runners.trtexec.runner.TrtexecRunner", made.runner)
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(repo.path / "lib"))
    return made
