"""The history as a static site."""

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from perfwatch.usecases.trends.report_folder import CHART_LIBRARY, INDEX, ReportFolder
from perfwatch.usecases.trends.report_series import SeriesPages
from perfwatch.usecases.trends.trend import describe_empty, load_lines
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.html.commit_charts import chart_library
from perfwatch.views.html.overview import overview_page
from perfwatch.views.html.page import PageLinks

_SCP_URL = re.compile(r"(?:[^/]+@)?([^/:@]{2,}):(?!//)(.+)")
_HOST = re.compile(r"[a-z0-9][a-z0-9.-]*")


def write_report(
    workspace: Workspace,
    output: Path,
    model: str | None = None,
    gpu: str | None = None,
    tell: Callable[[str], None] = lambda _: None,
) -> int:
    """Returns the number of pages. The history is held for one page's data at a time."""
    folder = ReportFolder(output)
    lines = load_lines(workspace, model, gpu)
    if not lines:
        tell(describe_empty(workspace))
    elif not shutil.which("dot"):
        tell("Graphviz is not installed, so the engines' pages have no graph.")
    origin = workspace.repository and workspace.repository.ask("remote", "get-url", "origin")
    commit_url = forge_commit_url(origin or "")
    standings, links = [], {}
    for number, line in enumerate(lines, 1):
        tell(f"[{number}/{len(lines)}] {line.label}")
        pages = SeriesPages(workspace, folder, line, len(lines), commit_url)
        standings.append(pages.write())
        links[line.series] = pages.links_from("")
    if any(line.timeline.points for line in lines):
        folder.write(CHART_LIBRARY, chart_library())
    overview = overview_page(workspace.root.name, standings, links, PageLinks(commit_url=commit_url))
    folder.write(INDEX, overview.encode())
    folder.remove_stale_pages()
    return folder.page_count


def forge_commit_url(origin: str) -> str | None:
    """Where a remote's web pages show a commit, less its id. Credentials never reach it."""
    if "://" not in origin and (scp := _SCP_URL.fullmatch(origin)):
        origin = f"ssh://{scp[1]}/{scp[2]}"
    with suppress(ValueError):
        url = urlsplit(origin)
        host, path = url.hostname or "", unquote(url.path).strip("/").removesuffix(".git")
        # An `@` in the path is the end of a password that held a slash.
        if url.scheme in ("http", "https", "ssh") and _HOST.fullmatch(host) and path and "@" not in path:
            if url.scheme == "ssh":
                site = f"https://{host.removeprefix('ssh.').removeprefix('altssh.')}"
            else:
                site = f"{url.scheme}://{host}" + (f":{url.port}" if url.port else "")
            return f"{site}/{quote(path)}/{'commits' if host.endswith('bitbucket.org') else 'commit'}/"
    return None
