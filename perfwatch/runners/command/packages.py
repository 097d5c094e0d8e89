"""The installed packages that a program loaded. Both sides of a pair share them, so they are its tools."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")


class Package(NamedTuple):
    name: str
    version: str
    folder: Path | None  # that pip installed it from, if it is a project's own


def packages_of(loaded: Iterable[str]) -> Iterator[Package]:
    """From their records, since the program's environment may not be ours."""
    by_site = defaultdict(set)
    for installed in filter(None, map(INSTALLED.fullmatch, loaded)):
        by_site[installed[1]].add(installed[2])
    for site, files in sorted(by_site.items()):
        for record in sorted(Path(site).glob("*.dist-info/RECORD")):
            listed = (line.partition(",")[0] for line in record.read_text(errors="replace").splitlines())
            if not files.isdisjoint(listed):
                name, _, version = record.parent.stem.partition("-")
                yield Package(name, version, _source_folder(record.with_name("direct_url.json")))


def _source_folder(direct_url: Path) -> Path | None:
    origin = json.loads(direct_url.read_bytes()) if direct_url.is_file() else {}
    return Path(unquote(urlparse(origin["url"]).path)) if "dir_info" in origin else None


def versions_of(packages: Iterable[Package]) -> dict[str, str]:
    """A project's own version may change with each commit, and its `sources` stand for it."""
    return {package.name: package.version for package in packages if package.folder is None}
