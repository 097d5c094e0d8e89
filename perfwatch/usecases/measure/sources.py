"""A model's `sources`: the files that decide what `prepare` makes, or how fast a program is."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from perfwatch.errors import InputError
from perfwatch.history.git import Repository
from perfwatch.runners.build.source import hash_files
from perfwatch.runners.command.data_files import own_code, string_literals
from perfwatch.runners.command.file_kinds import (
    BY_PRODUCT,
    holds_weights,
    is_code,
    may_be_data,
    may_hold_settings,
)
from perfwatch.runners.command.outside import words_of
from perfwatch.runners.command.packages import INSTALLED
from perfwatch.runners.command.stamps import is_metadata
from perfwatch.runners.command.surroundings import shell_code
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest
from perfwatch.usecases.measure.listings import tracked_entries
from perfwatch.usecases.measure.named_files import named_by_prepare

# A Python that starts so does not load our `sitecustomize`, and cannot tell which files it uses.
_HIDES_USAGE = re.compile(
    r"\bPYTHONPATH *:?=(?!\S*\$[{(]?PYTHONPATH)|\bunset PYTHONPATH|\benv -i"
    r"|python[\d.]*(\s+-\w+)*\s+-\w*[EIS]\w*\s"
    r"|\b(docker|podman|apptainer|singularity|sudo|tox)\s"
)


def hash_sources(job: Job) -> str:
    """As they are now. Without `sources`, of all that git tracks."""
    repository = repository_of(job)
    names: set[str] = set()
    for written, pattern in _patterns(job, repository):
        if not (found := repository.files(pattern, with_new=True)):
            raise InputError(f"`sources` has {written!r}, which names no file of git's. Correct it.")
        names.update(found, _behind_links(repository, found))
    if names and job.model.is_program:
        names.update(_named_by_commands(job, repository))
    tracked = repository.files(".")
    made = {_from_root(job, repository, file) for file in (job.model.onnx, job.model.engine) if file}
    if names and job.model.prepare:
        names.update(named_by_prepare(job, repository) - made)
    if names and any(
        _HIDES_USAGE.search(shell_code(job, code)) for code in (job.model.prepare, job.model.command)
    ):
        names.update(name for name in tracked if _may_be_read(Path(name)) and name not in made)
    # Only the file behind a link is seen to be used, so each link counts.
    links = {name: os.readlink(path) for name in tracked if (path := repository.root / name).is_symlink()}
    return digest((hash_named(repository.root, names or tracked), links))


def _may_be_read(file: Path) -> bool:
    return is_code(file) or may_hold_settings(file) or holds_weights(file)


def hash_source_data(job: Job, made: Collection[Path]) -> str:
    """Of what those files may be made from: the data that git tracks, and any other that `prepare` read."""
    repository = repository_of(job)
    root, tracked = repository.root, [name for name in repository.files(".") if may_be_data(Path(name))]
    read = set(job.read_by_prepare).difference(made, (root / name for name in tracked))
    others = (file for file in read if may_be_data(Path(file.name)) and not _is_installed(file))
    return digest(
        (hash_named(root, tracked), sorted(hash_files([file]) for file in others if file.is_file()))
    )


def _is_installed(file: Path) -> bool:
    return bool(INSTALLED.fullmatch(str(file)) or is_metadata(str(file)))


def hash_ignored_sources(job: Job, model_file: Path | None) -> str:
    """Such as a checkpoint that an earlier step fetched. Caches and the model itself are left out."""
    repository = repository_of(job)
    names = (name for _, pattern in _patterns(job, repository) for name in repository.ignored_files(pattern))
    return hash_named(
        repository.root,
        (
            name
            for name in names
            if not BY_PRODUCT.search(name)
            and not (model_file and str(repository.root / name).startswith(str(model_file)))
        ),
    )


def with_used_files(program: Job, used: tuple[Path, ...], listed: Iterable[Path]) -> Job:
    """Whatever `sources` says, the project's files that it was seen to use, list or name count."""
    program, repository = replace(program, used_files=used), repository_of(program)
    # Native code is not seen to read a file, and nor is a Python that it starts with -S.
    written = {word.rpartition("/")[2] for word in string_literals(own_code(program))}
    named = [name for name in repository.files(".") if Path(name).name in written]
    tracked = tracked_among(repository, used)
    program = replace(
        program,
        named_files=tuple(repository.root / name for name in named),
        tracked_used_files=tuple(repository.root / name for name in sorted(tracked)),
    )
    if not program.model.sources:
        return program
    weights = (file for file in used if holds_weights(file) and file.is_relative_to(repository.root))
    names = {*tracked, *(str(file.relative_to(repository.root)) for file in weights)}
    names.update(named)
    entries = tracked_entries(repository, listed)
    hashes = program.sources_hash, hash_named(repository.root, names), *entries
    return replace(program, sources_hash=digest(hashes))


def tracked_among(repository: Repository, files: Iterable[Path]) -> set[str]:
    """Their names in git."""
    root = repository.root.resolve()
    inside = (file for file in map(Path.resolve, files) if file.is_relative_to(root))
    return {file.relative_to(root).as_posix() for file in inside}.intersection(repository.files("."))


def hash_named(root: Path, names: Iterable[str]) -> str:
    files = {name: root / name for name in names}
    return digest({name: hash_files([path]) for name, path in files.items() if path.is_file()})


def repository_of(job: Job) -> Repository:
    repository = Repository.find(job.folder)
    if repository is None:
        raise InputError(f"`sources` needs a git repository, and {job.folder} is in none. Remove it.")
    return repository


def _from_root(job: Job, repository: Repository, written: str) -> str:
    return os.path.normpath(job.folder.resolve().relative_to(repository.root.resolve()) / written)


def _patterns(job: Job, repository: Repository) -> list[tuple[str, str]]:
    """Each as it is written, and as git takes it."""
    return [(written, _from_root(job, repository, written)) for written in job.model.sources]


def _behind_links(repository: Repository, names: Iterable[str]) -> Iterator[str]:
    """git lists a link to a folder as one file."""
    root = repository.root.resolve()
    for target in ((root / name).resolve() for name in names if (root / name).is_symlink()):
        if target.is_dir() and target.is_relative_to(root):
            yield from repository.files(f":(literal){target}", with_new=True)


def _named_by_commands(job: Job, repository: Repository) -> Iterator[str]:
    commands = [job.model.command, *(workload.command for workload in job.model.workloads.values())]
    named = {_from_root(job, repository, word) for command in commands for word in words_of(command or "")}
    for name in repository.files("."):
        if not named.isdisjoint((name, *map(str, Path(name).parents[:-1]))):
            yield name
