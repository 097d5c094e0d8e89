"""A program must run its own commit's code. With the other side's, a pair would clear any slowdown."""

import filecmp
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from perfwatch.errors import UnavailableError
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.command.file_kinds import BY_PRODUCT
from perfwatch.runners.command.outside import named_files
from perfwatch.runners.command.packages import INSTALLED, Package
from perfwatch.runners.protocol import Job, OldTree

_PYTHON = re.compile(r"(?<![\w.-])python[\d.]*\s")
_REMEDY = (
    "Have `command` find its files by relative paths, and take absolute ones out of it and out of "
    "`sys.path`. Build extensions in `prepare`."
)


def require_own_code(job: Job, loaded: Sequence[str], packages: Iterable[Package] = ()) -> None:
    """`loaded` are the files of the program's modules and libraries, as far as those are known."""
    origins = [*map(Path, loaded), *(package.folder for package in packages if package.folder)]
    others = (path for path in origins if not (job.old_tree and path.is_relative_to(job.old_tree.root)))
    if EngineCache(job.cache_dir).has_in_scratch(others):
        raise UnavailableError(
            "the program ran code that another commit's `prepare` installed. Have `prepare` build in its "
            "own folder, and install the project once, beforehand."
        )
    if job.old_tree is None:
        return
    if not loaded and (job.part or _PYTHON.search(job.model.command or "")):
        raise UnavailableError(
            "the program of an earlier commit did not tell which code it ran. Have its scripts add to "
            "PYTHONPATH instead of setting it, and start Python without -E, -I and -S."
        )
    files = [*loaded, *named_files(job)]
    for path in (
        *_of_checkout(job.old_tree, files),
        *_installed_from_checkout(job.old_tree, files),
        *_data_of_checkout(job.old_tree, job.used_files),
    ):
        raise UnavailableError(
            f"the program of an earlier commit used today's {path.as_posix()}, and not its own. {_REMEDY}"
        )


def _of_checkout(old: OldTree, files: list[str]) -> Iterator[Path]:
    """What the commit has no file for, such as an environment inside the checkout, serves both sides."""
    for path in (Path(file).resolve() for file in files if file.startswith("/")):
        if path.is_relative_to(old.checkout) and not path.is_relative_to(old.root):
            relative = path.relative_to(old.checkout)
            own = old.root / relative
            if own.is_file() and own.resolve() != path:
                yield relative


def _data_of_checkout(old: OldTree, used: Iterable[Path]) -> Iterator[Path]:
    """A file that is the same in both commits may be read from either."""
    for relative in _of_checkout(old, [str(file) for file in used if not BY_PRODUCT.search(str(file))]):
        if not filecmp.cmp(old.root / relative, old.checkout / relative, shallow=False):
            yield relative


def _installed_from_checkout(old: OldTree, files: list[str]) -> Iterator[Path]:
    """A copy that `pip install .` made of a file which the commit has otherwise."""
    folders = [Path(), *(Path(child.name) for child in old.root.iterdir() if child.is_dir())]
    for installed in filter(None, map(INSTALLED.fullmatch, files)):
        for relative in (folder / installed[2] for folder in folders):
            own, todays = old.root / relative, old.checkout / relative
            if (
                own.is_file()
                and todays.is_file()
                and filecmp.cmp(installed[0], todays, shallow=False)
                and not filecmp.cmp(installed[0], own, shallow=False)
            ):
                yield relative
