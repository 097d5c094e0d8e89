import os
import shutil
import urllib.request

import pytest
from hypothesis import HealthCheck, settings

from tests.support import ROOT, SHARED, Recordings, Repo, require

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# From the readers to the verdict, with no build, browser, server or download.
QUICK = (
    "engine/*",
    "readers/test_corpus.py",
    "readers/test_export.py",
    "readers/test_onnx_model.py",
    "readers/test_trtexec_log.py",
    "gate/test_baseline.py",
    "gate/test_budgets.py",
    "gate/test_explain.py",
    "gate/test_lint.py",
    "gate/test_matching.py",
    "gate/test_root_causes.py",
    "gate/test_rules.py",
    "history/test_formats.py",
    "usecases/test_notices.py",
    "views/test_junit.py",
    "views/test_markdown.py",
    "views/test_verdict.py",
    "cli/test_compare.py",
    "test_settings.py",
    "test_textfile.py",
)


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    quick = {path for pattern in QUICK for path in (ROOT / "tests").glob(pattern)}
    for item in items:
        if item.path in quick:
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session", autouse=True)
def _plain_environment(tmp_path_factory):
    """No test sees the CI event, terminal, git settings or perfwatch settings of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            foreign = name.startswith(("GITHUB_", "GITLAB_", "CI_", "AWS_", "PERFWATCH_")) or name in (
                "CI",
                "COLUMNS",
            )
            if foreign and not name.startswith("PERFWATCH_TESTS_"):
                patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path_factory.mktemp("engine-cache")))
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "perfwatch tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@perfwatch.invalid")
        yield


@pytest.fixture(scope="session")
def shared():
    return Recordings(SHARED)


@pytest.fixture(scope="session")
def corpus(shared):
    return Recordings(shared / "corpus", depth=1)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture(scope="session")
def minilm(tmp_path_factory):
    """Gives the path of one of all-MiniLM-L6-v2's ONNX files, which is downloaded once."""

    def fetched(name):
        path = ROOT / ".tools/all-MiniLM-L6-v2" / name
        if not path.exists():
            url = f"https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/{name}"
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = tmp_path_factory.mktemp("minilm") / name
            try:
                with urllib.request.urlopen(url, timeout=120) as response:
                    partial.write_bytes(response.read())
            except OSError as error:
                require(False, f"needs {url}: {error}")
            shutil.move(partial, path)
        return path

    return fetched


@pytest.fixture(autouse=True)
def _base_loads_first(monkeypatch):
    """No test depends on chance."""
    monkeypatch.setattr("perfwatch.runners.child.pairing._orders_by_chance", lambda: [(0, 1), (1, 0)])
