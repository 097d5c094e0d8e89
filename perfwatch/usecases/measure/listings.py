"""The folders that a command searches. A new file there may be the one that it picks."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from perfwatch.history.git import Repository
from perfwatch.runners.command.file_kinds import BY_PRODUCT
from perfwatch.runners.command.outside import words_of
from perfwatch.runners.command.surroundings import shell_code
from perfwatch.runners.protocol import Job


def globbed_folders(job: Job, command: str | None) -> Iterator[Path]:
    """Those that the shell lists for it, as in `conf/*.yaml`."""
    for word in words_of(shell_code(job, command)):
        for pattern in (Path(word), *Path(word).parents):
            if "*" in pattern.name and word not in ("*", "$*"):  # those are a script's syntax
                folders = glob.glob(str(pattern.parent), root_dir=job.folder)
                yield from (job.folder / folder for folder in folders)


def names_in_project(root: Path, folders: Iterable[Path]) -> set[str]:
    """From the root, of those that are the project's own."""
    root = root.resolve()
    inside = (
        folder.relative_to(root) for folder in map(Path.resolve, folders) if folder.is_relative_to(root)
    )
    return {
        str(name)
        for name in inside
        if "site-packages" not in name.parts and not BY_PRODUCT.search(f"{name}/")
    }


def entries(root: Path, folders: Iterable[str]) -> set[str]:
    """What they hold now, tracked or not, from the root."""
    found: set[str] = set()
    for folder in folders:
        with suppress(OSError):
            found.update(str(Path(folder, name)) for name in os.listdir(root / folder))
    return {name for name in found if not BY_PRODUCT.search(f"{name}/")}


def tracked_entries(repository: Repository, folders: Iterable[Path]) -> list[str]:
    """What they hold in any checkout of this commit."""
    found = entries(repository.root, names_in_project(repository.root, folders))
    if not found:
        return []
    files = map(Path, repository.files("."))
    return sorted(found.intersection(str(path) for file in files for path in (file, *file.parents)))
