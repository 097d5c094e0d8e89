"""Chromium, with pages opened as files. Every test also fails on a console error or a request."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import Repo, require
from tests.views.html.browsing import report

_PATIENCE_MS = 120_000  # only a failing test waits so long; a busy machine can need more than the default 5 s
expect.set_options(timeout=_PATIENCE_MS)


def _is_beside(request):
    """The chart library is the one file of a site that a page loads."""
    return request.url.startswith("file:") and request.url.endswith("/plotly.min.js")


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
    context.set_default_timeout(_PATIENCE_MS)
    page, faults = context.new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda ask: ask.is_navigation_request() or _is_beside(ask) or faults.append(ask.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def site(tmp_path_factory, corpus):
    repo = Repo(tmp_path_factory.mktemp("vision"))
    for case in ("fp16", "qat-residual", "qat"):
        repo.commit(f"Switch to {case}")
        assert repo.perfwatch("ingest", corpus / f"resnet18-a100-{case}", "--model", "resnet").code == 0
    return report(repo)
