"""The installed packages that a program loaded."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from perfwatch.runners.command.stamps import has_stamps_name
from perfwatch.runs.run import digest

_OF_THE_INSTALLATION = re.compile(r"^\.\./|\.dist-info/|\.pyc,")
INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")


class Package(NamedTuple):
    name: str
    version: str
    folder: Path | None  # that pip installed it from, if it is a project's own
    loaded: list[str]
    contents_hash: str
    unstamped_hash: str  # the same without the files that are named like stamps


def packages_of(loaded: Iterable[str]) -> Iterator[Package]:
    """From their records, since the program's environment may not be ours."""
    by_site = defaultdict(set)
    for installed in filter(None, map(INSTALLED.fullmatch, loaded)):
        by_site[installed[1]].add(installed[2])
    for site, files in sorted(by_site.items()):
        for record in sorted(Path(site).glob("*.dist-info/RECORD")):
            lines = record.read_text(errors="replace").splitlines()
            if used := files.intersection(line.partition(",")[0] for line in lines):
                name, _, version = record.parent.stem.partition("-")
                folder = _source_folder(record.with_name("direct_url.json"))
                contents = sorted(line for line in lines if not _OF_THE_INSTALLATION.search(line))
                unstamped = [line for line in contents if not has_stamps_name(Path(line.partition(",")[0]))]
                paths = [f"{site}/{file}" for file in used]
                yield Package(name, version, folder, paths, digest(contents), digest(unstamped))


def _source_folder(direct_url: Path) -> Path | None:
    origin = json.loads(direct_url.read_bytes()) if direct_url.is_file() else {}
    return Path(unquote(urlparse(origin["url"]).path)) if "dir_info" in origin else None
