"""Files that an earlier step of the job put into the checkout. An old commit's program needs them too."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from perfwatch.errors import UnavailableError
from perfwatch.history.git import Repository
from perfwatch.runners.build.source import hash_files
from perfwatch.runners.command.data_files import is_sample
from perfwatch.runners.command.usage import BY_PRODUCT
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest
from perfwatch.usecases.measure.old_commit import OldCommit, repository_of
from perfwatch.usecases.measure.proof import latest_run

_OF_AN_ENVIRONMENT = re.compile(r"(^|/)(lib(64)?/python[\d.]+|site-packages|node_modules)/|(^|/)pyvenv\.cfg$")
_HASH_LENGTH = 12  # a data set may have thousands


def hash_untracked(program: Job, used: Iterable[Path]) -> dict[str, str]:
    """Samples are left out, since both sides of a pair get today's."""
    if not (repository := Repository.find(program.folder)):
        return {}
    root = repository.root
    inside = {file.relative_to(root).as_posix() for file in used if file.is_relative_to(root)}
    names = filter(_may_be_lent, inside.difference(repository.files(".")))
    return {
        _key(name): _hash(root / name) for name in names if not is_sample(name) and (root / name).is_file()
    }


def lend_untracked(old: OldCommit, program: Job) -> None:
    """It gets today's samples, and each other file that is as it was when the program was last measured."""
    workspace = old.workspace
    with workspace.history() as history:
        line = list(workspace.ancestry(history, old.sha))
    run = latest_run(old, program.name, line, with_parts=True)
    measured = run.measurement.build.untracked_files if run else {}
    for name in filter(_may_be_lent, repository_of(workspace).untracked_files()):
        todays, own = workspace.root / name, old.tree / name
        if own.exists() or own.is_symlink() or todays.is_relative_to(program.cache_dir):
            continue
        is_outside_folder = todays.is_dir() and not todays.resolve().is_relative_to(workspace.root)
        if is_sample(name) or is_outside_folder:
            own.parent.mkdir(parents=True, exist_ok=True)
            own.symlink_to(todays)
        elif _key(name) in measured and todays.is_file():
            if _hash(todays) != measured[_key(name)]:
                raise UnavailableError(
                    "the program uses a file that git does not track, and that has changed since it was "
                    "measured. Have `prepare` make or fetch it.",
                    f"That file is {name}.",
                )
            own.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(todays, own)


def _may_be_lent(name: str) -> bool:
    return not (BY_PRODUCT.search(name) or _OF_AN_ENVIRONMENT.search(name))


def _key(name: str) -> str:
    return digest(name)[:_HASH_LENGTH]


def _hash(file: Path) -> str:
    return hash_files([file])[:_HASH_LENGTH]
