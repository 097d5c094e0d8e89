"""Which files a command's Pythons use. `startup/sitecustomize.py` lists them, in a folder of ours."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from importlib.util import source_from_cache
from pathlib import Path
from typing import NamedTuple

import perfwatch
from perfwatch.runners.build.old_tree import OLD_TREE_STARTUP
from perfwatch.runners.protocol import Job

STARTUP = Path(__file__).parent / "startup"
_OPENED, _LINKED = "opened", "linked"
_SETS_PYTHONPATH = re.compile(r"\bPYTHONPATH=(?=[^\s;&|])(?!\S*\$\{?PYTHONPATH)")


class Survey(NamedTuple):
    """What only running a program can tell."""

    test_ids: Mapping[str, str]  # pytest's, by the names of its tests
    used_files: tuple[Path, ...]
    listed_folders: tuple[Path, ...]
    native_files: tuple[Path, ...]
    variables_hash: str
    calls_server: bool
    written_files: tuple[Path, ...]  # those of the used ones that it made itself, such as a cache


def listing_into(folder: Path, job: Job, is_survey: bool) -> dict[str, str]:
    """The variables that it takes. They also lend the command this perfwatch, whatever it has installed."""
    (folder / "perfwatch").symlink_to(Path(perfwatch.__file__).parent)
    (folder / "sitecustomize.py").symlink_to(STARTUP / "sitecustomize.py")
    if is_survey:
        (folder / _OPENED).touch()
    if job.old_tree:
        (folder / "old-tree").symlink_to(job.old_tree.root.resolve())
        (folder / "todays-checkout").symlink_to(job.old_tree.checkout.resolve())
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), job.environment().get("PYTHONPATH"))))}


def command_listing_into(folder: Path, job: Job) -> str:
    """One that starts with `PYTHONPATH=src` would drop those variables' folders."""
    folders = (folder, OLD_TREE_STARTUP) if job.old_tree else (folder,)
    prefix = "".join(shlex.quote(str(own)) + os.pathsep for own in folders)
    return _SETS_PYTHONPATH.sub(lambda found: found[0] + prefix, job.model.command or "")


def linker_log_in(folder: Path) -> dict[str, str]:
    """The variables that make glibc log each executable and library that starts, in any language."""
    return {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(folder / _LINKED)}


def started_files(folder: Path, search_path: str | None) -> set[Path]:
    """From that log. A relative path is the checkout's own."""
    logs = (os.fsdecode(log.read_bytes()) for log in folder.glob(f"{_LINKED}.*"))
    names = {name for log in logs for name in re.findall(r"(?:calling init|initialize program): (.+)", log)}
    found = (name if "/" in name else shutil.which(name, path=search_path) for name in names)
    return {Path(file) for file in found if file and os.path.isabs(file) and os.path.isfile(file)}


def called_ports(folder: Path) -> set[int]:
    """After a survey: those of this machine that its Pythons connected to."""
    return {int(file.stem) for file in folder.glob("*.port")}


def listed_code(folder: Path) -> list[str]:
    """The modules and libraries of the Pythons that have ended."""
    return [file for path in folder.glob("*.code") for file in json.loads(path.read_bytes() or "[]")]


def used_files(folder: Path, *others: str) -> tuple[Path, ...]:
    """After a survey: the code, and whatever was opened for reading."""
    files = {_source_of(file) for file in (*_opened(folder), *listed_code(folder), *others) if file}
    return tuple(sorted(file for file in files if os.path.isfile(file) and not file.is_relative_to(folder)))


def listed_folders(folder: Path) -> tuple[Path, ...]:
    """After a survey: those that were searched for files, as by `glob`. They need not exist."""
    return tuple(sorted({Path(path) for path in _opened(folder) if path.endswith("/")}))


def _opened(folder: Path) -> list[str]:
    return [os.fsdecode(path) for path in (folder / _OPENED).read_bytes().split(b"\0")]


def _source_of(file: str) -> Path:
    try:
        return Path(source_from_cache(file))
    except ValueError:
        return Path(file)
