"""What a program uses from outside its own folder. Both sides of a pair share that, as they do tools."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from string import Template

import perfwatch
from perfwatch.runners.command.file_kinds import CACHED, COMPILED_AT_RUN_TIME, holds_weights
from perfwatch.runners.command.packages import INSTALLED, Package
from perfwatch.runners.command.stamps import has_stamps_name, hash_unstamped
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest

OUTSIDE_FILES = "libraries and files outside the checkout"
VARIABLES = "environment variables"
SERVER = "the server that it calls"
# The system's libraries (see `surroundings`), Python's own, and what compilers make as the program runs.
_NOT_THE_PROGRAMS = re.compile(
    r"^(/usr)?/lib(64)?/(?!.*-packages/)|/lib(64)?/python[\d.]+t?/(?!\w+-packages/)"
    rf"|{CACHED.pattern}"
)
_HASHED_BYTES = 64 * 2**20  # a larger file counts by its size, since each launch would read it


def words_of(command: str) -> list[str]:
    """Those that may be files which it reads."""
    return re.findall(r"[^\s\"'=;&|()<>]+", re.sub(r">\s*\S+", "", command))


def checkout_around(folder: Path) -> Path:
    """The folder itself, outside any repository."""
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)


def named_files(job: Job) -> list[str]:
    """By an absolute path, or by PATH."""
    environment = job.environment()
    words = words_of(Template(job.model.command or "").safe_substitute(environment))
    found = (word if "/" in word else shutil.which(word, path=environment.get("PATH")) for word in words)
    return [file for file in (str(Path(file).expanduser()) for file in found if file) if file.startswith("/")]


def tools_of_program(
    job: Job, loaded: Sequence[str], packages: Sequence[Package], began: float
) -> dict[str, str]:
    """A file that was written since the launch `began` is the program's output."""
    packaged = {file for package in packages for file in package.loaded}
    loose = [file for file in loaded if file not in packaged and not _NOT_THE_PROGRAMS.search(file)]
    loose += (
        str(file)
        for file in job.used_files
        if holds_weights(file) and not COMPILED_AT_RUN_TIME.search(str(file))
    )
    loose += map(str, job.shared_files)
    inside = [job.folder.resolve(), Path(perfwatch.__file__).resolve().parent]
    if job.old_tree:
        inside.append(job.old_tree.checkout.resolve() / job.folder.relative_to(job.old_tree.root))
    # A project's own version may change with each commit, and its `sources` stand for it.
    installed = [package for package in packages if package.folder is None]
    built = [package for package in installed if _is_built_from_checkout(job, package)]
    installed = [package for package in installed if package not in built]
    contents = [package.contents_hash for package in installed]
    for package in built:  # both sides may load this wheel, so all but its version counts
        contents.append(package.unstamped_hash)
        loose += (file for file in package.loaded if has_stamps_name(Path(file)))
    for path in {Path(file).resolve() for file in (*named_files(job), *loose) if file.startswith("/")}:
        if path.is_file() and not any(map(path.is_relative_to, inside)) and path.stat().st_mtime < began:
            size = path.stat().st_size
            contents.append(hash_unstamped(path) if size <= _HASHED_BYTES else str(size))
    return {package.name: package.version for package in installed} | {
        OUTSIDE_FILES: digest(sorted(contents)),
        VARIABLES: job.variables_hash,
        **({SERVER: job.sources_hash} if job.calls_server else {}),  # any commit may have changed it
    }


def _is_built_from_checkout(job: Job, package: Package) -> bool:
    """A wheel does not tell where it was built, but the project has its modules."""
    folder = job.folder
    if job.old_tree:  # both sides must come to the same answer
        folder = job.old_tree.checkout / folder.relative_to(job.old_tree.root)
    root = checkout_around(folder)
    modules = (found[2] for found in map(INSTALLED.fullmatch, package.loaded) if found)
    module = min(modules, key=lambda name: (not name.endswith("/__init__.py"), len(name), name))
    return any(
        (base / inner / module).is_file() for base in (folder, root) for inner in ("", "src", "python")
    )
