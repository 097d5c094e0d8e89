"""The files that a `prepare` names. Only its Pythons tell what they open: shells and native code do not."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from perfwatch.errors import InputError
from perfwatch.history.git import Repository
from perfwatch.runners.build.source import read_source
from perfwatch.runners.command.data_files import data_files, own_code, string_literals, words_in
from perfwatch.runners.command.file_kinds import holds_weights, may_hold_settings
from perfwatch.runners.command.outside import words_of
from perfwatch.runners.command.surroundings import shell_code
from perfwatch.runners.protocol import Job

_LARGEST_SETTINGS_BYTES = 2**18  # a larger file is data, such as a vocabulary
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile")


def named_by_prepare(job: Job, repository: Repository) -> set[str]:
    """The tracked files that the command names, itself or through its scripts, by their names in git."""
    return _TrackedFiles(job, repository).reached_from(words_of(job.model.prepare or ""))


def read_unseen(
    job: Job, repository: Repository, used: Sequence[Path], products: Sequence[Path]
) -> set[Path]:
    """What native code may have read for it. That includes files that it wrote."""
    code, tracked = own_code(replace(job, used_files=tuple(used))), _TrackedFiles(job, repository)
    words = string_literals(code)
    words.update(word for literal in tuple(words) for word in words_of(literal))
    read = (file for file in used if job.holds(file))
    for file in (*read, *(repository.root / name for name in named_by_prepare(job, repository))):
        words.update(_words_of_settings(file))
    names = tracked.reached_from(filter(_may_name_a_file, words))
    if code:  # it may put a path together from parts
        names.update(name for name in tracked.names if holds_weights(Path(name)))
    # With the products known, those of other models beside them are not taken for its weights.
    as_program = replace(
        job,
        model=replace(job.model, command=shell_code(job, job.model.prepare)),
        used_files=(*used, *products),
    )
    weights = filter(holds_weights, data_files(as_program, code))
    files = {*weights, *(repository.root / name for name in names)}
    return {file for file in files.union(*map(_external_data, files)) if os.path.isfile(file)}


class _TrackedFiles:
    def __init__(self, job: Job, repository: Repository) -> None:
        self._job, self._root = job, repository.root.resolve()
        self.names = set(repository.files("."))
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        self._by_folder: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._by_last_part[Path(name).name].append(name)
            for folder in Path(name).parents[:-1]:
                self._by_folder[str(folder)].append(name)

    def reached_from(self, words: Iterable[str]) -> set[str]:
        """Those that the words name, and those that the scripts among them do."""
        found: set[str] = set()
        scripts: set[str] = set()
        waiting = set(words)
        while waiting:
            word = waiting.pop()
            # A script may change folders, or start a path with a variable, so the last part is enough.
            last_parts = _MAKEFILES if word in ("make", "MAKE") else (word.rpartition("/")[2],)
            named = {name for part in last_parts for name in self._by_last_part.get(part, ())}
            found.update(named, self._at(word))
            for name in named - scripts:
                scripts.add(name)
                waiting.update(self._words_of_script(self._root / name))
        return found

    def _at(self, word: str) -> Iterator[str]:
        """By a folder or a pattern."""
        folder = self._job.folder.resolve()
        is_pattern = "*" in word and word.strip("*") and not word.startswith("/")
        for path in glob.glob(word, root_dir=folder) if is_pattern else [word]:
            name = os.path.relpath(folder / path, self._root)
            if name in self.names:
                yield name
            elif os.path.normpath(path) not in (".", ".."):
                yield from self._by_folder.get(name, ())

    def _words_of_script(self, file: Path) -> list[str]:
        if file.is_file() and (file.name in _MAKEFILES or file.suffix == ".mk"):
            return words_of(file.read_text(errors="replace"))
        return words_of(shell_code(self._job, str(file)).partition("\n")[2])


def _may_name_a_file(word: str) -> bool:
    """Any plain word of a program may happen to be a folder's name."""
    return ("." in word or "/" in word) and word.isprintable()


def _words_of_settings(file: Path) -> list[str]:
    is_settings = may_hold_settings(file) and file.is_file()
    if not is_settings or file.stat().st_size > _LARGEST_SETTINGS_BYTES:
        return []
    return words_in(file)


def _external_data(file: Path) -> list[Path]:
    if file.suffix == ".onnx":
        with suppress(InputError):
            return read_source(file).files[1:]
    return []
