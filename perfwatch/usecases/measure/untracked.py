"""Files that an earlier step of the job put into the checkout. An old commit's program needs them too."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from perfwatch.errors import UnavailableError
from perfwatch.history.git import Repository
from perfwatch.runners.command.file_kinds import BY_PRODUCT, is_sample
from perfwatch.runners.command.stamps import hash_unstamped, is_metadata, is_only_a_stamp
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest
from perfwatch.usecases.measure.old_commit import OldCommit, repository_of
from perfwatch.usecases.measure.proof import latest_run

_OF_AN_ENVIRONMENT = re.compile(r"(^|/)(lib(64)?/python[\d.]+|site-packages|node_modules)/|(^|/)pyvenv\.cfg$")
_HASH_LENGTH = 12  # a data set may have thousands
_MOST_NAMED = 10


def hash_untracked(program: Job, used: Iterable[Path]) -> dict[str, str]:
    """Samples and metadata are left out, since both sides of a pair get today's."""
    if not (repository := Repository.find(program.folder)):
        return {}
    root = repository.root
    inside = {file.relative_to(root).as_posix() for file in used if file.is_relative_to(root)}
    names = filter(_may_be_lent, inside.difference(repository.files(".")))
    return {
        _key(name): _hash(root / name)
        for name in names
        if not (is_sample(Path(name)) or is_metadata(name)) and (root / name).is_file()
    }


def lend_untracked(old: OldCommit, program: Job) -> None:
    """It gets today's samples and stamps, and each other file that is as it was when it was last measured."""
    workspace = old.workspace
    with workspace.history() as history:
        line = list(workspace.ancestry(history, old.sha))
    run = latest_run(old, program.name, line, with_parts=True)
    measured = run.measurement.build.untracked_files if run else {}
    changed = []
    for name in filter(_may_be_lent, repository_of(workspace).untracked_files()):
        todays, own = workspace.root / name, old.tree / name
        if own.exists() or own.is_symlink() or todays.is_relative_to(program.cache_dir):
            continue
        is_outside_folder = todays.is_dir() and not todays.resolve().is_relative_to(workspace.root)
        if is_sample(Path(name)) or is_outside_folder:
            own.parent.mkdir(parents=True, exist_ok=True)
            own.symlink_to(todays)
        elif not todays.is_file():
            continue
        elif _key(name) in measured and _hash(todays) != measured[_key(name)]:
            changed.append(name)
        elif _key(name) in measured or is_metadata(name) or is_only_a_stamp(todays):
            own.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(todays, own)
    if changed:
        raise UnavailableError(
            "the program uses a file that git does not track, and that has changed since it was "
            "measured. Have `prepare` make or fetch it.",
            f"Changed: {', '.join(changed[:_MOST_NAMED])}",
        )


def _may_be_lent(name: str) -> bool:
    is_by_product = BY_PRODUCT.search(name) and not is_metadata(name)
    return not (is_by_product or _OF_AN_ENVIRONMENT.search(name))


def _key(name: str) -> str:
    return digest(name)[:_HASH_LENGTH]


def _hash(file: Path) -> str:
    return hash_unstamped(file)[:_HASH_LENGTH]
