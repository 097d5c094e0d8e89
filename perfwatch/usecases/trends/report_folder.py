"""The report's folder, in which the user may keep files too."""

import re
from pathlib import Path

from perfwatch.errors import InputError
from perfwatch.views.html.page import SIGNATURE

INDEX = "index.html"
SERIES, LAYERS, COMPARISONS, ENGINES = "series", "layers", "comparisons", "engines"
CHART_LIBRARY = f"{SERIES}/plotly.min.js"
_PAGE_NAME = re.compile(r"[0-9a-f]{12}(-[0-9a-f]{12}|-drift)?\.html")


class ReportFolder:
    """Replaces and removes only pages that bear both a name and the signature of ours."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: set[Path] = set()
        self._require_ours(path / INDEX)

    def write(self, name: str, content: bytes) -> None:
        path = self._path / name
        self._require_ours(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        # A page that a full disk or a kill cut short would lack the signature, and block the next report.
        draft = path.with_name(f".{path.name}.perfwatch")
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self._written.add(path)

    @property
    def page_count(self) -> int:
        return sum(path.suffix == ".html" for path in self._written)

    def remove_stale_pages(self) -> None:
        if (library := self._path / CHART_LIBRARY) not in self._written and _is_ours(library):
            library.unlink()
        for folder in (SERIES, LAYERS, COMPARISONS, ENGINES):
            for path in (self._path / folder).glob("*.html"):
                if path not in self._written and _PAGE_NAME.fullmatch(path.name) and _is_ours(path):
                    path.unlink()

    def _require_ours(self, path: Path) -> None:
        if (path.exists() or path.is_symlink()) and not _is_ours(path):
            raise InputError(
                f"{path} is no page of a perfwatch report, and would be overwritten. "
                "Move it, or choose another folder with -o."
            )


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(300)
