"""Stages' names are stored and published, and one may be made from private data."""

import mmap
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from perfwatch.program.stages import NO_STAGE
from perfwatch.runners.command.data_files import checkout_files, data_files, own_code, samples_read
from perfwatch.runners.command.file_kinds import (
    is_code,
    is_model,
    is_plan,
    is_weights_or_sample,
    may_hold_settings,
    short_text,
)
from perfwatch.runners.command.outside import named_files
from perfwatch.runners.command.surroundings import secret_values
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest

_WORD = re.compile(r"[^\W_]{3,}")  # a shorter one is more likely a count
_COUNT = re.compile(r"(?<!\d)\d{1,4}(x\d{1,4})*$")  # as in layer12 or 640x480
_DEFINED = re.compile(r"(?:\bclass |\bdef |\bself\.)(\w+)")
_CREDENTIALS = re.compile(
    r"""://[^\s"']+|(?:key|token|secret|passw(?:or)?d|pwd)["']?\s*[:=]\s*["']?[^\s"']+""", re.IGNORECASE
)
_PASSWORD_IN_URL = re.compile(r"(://[^\s/:@]*):\S*(?=@)")  # a weak one could be guessed from its hash
_HASH_DIGITS = 6
_MOST_READ = 100
_LONGEST_CODE_BYTES = 2**20
T = TypeVar("T")


class StageNames:
    """A word stays readable only if it comes from code, a model or tracked settings. Else it is hashed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._shown: dict[str, str] = {}

    def published(self, by_stage: Mapping[str, T]) -> dict[str, T]:
        return {
            name if name == NO_STAGE else _WORD.sub(self._show, _PASSWORD_IN_URL.sub(r"\1", name)): value
            for name, value in by_stage.items()
        }

    def _show(self, found: re.Match[str]) -> str:
        if (word := found[0]) not in self._shown:
            self._shown[word] = word if self._is_public(word) else f"#{digest(word)[:_HASH_DIGITS]}"
        return self._shown[word]

    def _is_public(self, word: str) -> bool:
        if word.lower() in self._in_own_code:
            return True
        if word.lower() in self._private or any(_has_word(file, word) for file in self._texts):
            return False
        spellings = {word.lower(), _COUNT.sub("", word.lower())}
        return (
            "" in spellings
            or bool(spellings & self._in_own_code or spellings & self._in_project)
            or bool(spellings & self._in_libraries)
            or any(_has_word(file, word) for file in self._binaries)
        )

    @cached_property
    def _in_own_code(self) -> set[str]:
        return _public_words([own_code(self._job), self._job.model.command or ""])

    @cached_property
    def _in_project(self) -> set[str]:
        """Its code in any language, and the tracked settings that it reads."""
        settings = filter(may_hold_settings, set(self._job.tracked_used_files) - self._data)
        files = (*filter(is_code, checkout_files(self._job)), *settings)
        return _public_words(short_text(file, _LONGEST_CODE_BYTES) for file in files)

    @cached_property
    def _in_libraries(self) -> set[str]:
        """The names that they define, such as those of a network's modules."""
        modules = (file for file in self._job.used_files if file.suffix == ".py" and file.is_file())
        texts = (file.read_text(errors="replace") for file in modules)
        return _public_words(" ".join(_DEFINED.findall(text)) for text in texts)

    @cached_property
    def _binaries(self) -> list[Path]:
        """A model's layers may name the stages, and a program may be built elsewhere."""
        models = sorted(file for file in self._data if is_model(file) or is_plan(file))
        executables = (Path(file) for file in named_files(self._job) if os.access(file, os.X_OK))
        return [*models, *executables][:_MOST_READ]

    @cached_property
    def _private(self) -> set[str]:
        stems = (file.stem for file in samples_read(self._job))
        return set(_WORD.findall(" ".join((*stems, *secret_values(self._job))).lower()))

    @cached_property
    def _texts(self) -> list[Path]:
        """Databases too."""
        return sorted(file for file in self._data if not is_weights_or_sample(file))[:_MOST_READ]

    @cached_property
    def _data(self) -> set[Path]:
        return data_files(self._job, own_code(self._job))


def _public_words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(_CREDENTIALS.sub(" ", text).lower())}


def _has_word(file: Path, word: str) -> bool:
    """A database joins its fields, so the word may lie between any letters."""
    with (
        suppress(OSError, ValueError),  # an empty file cannot be mapped
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        spellings = {word, word.lower(), word.upper(), word.title()}
        return any(content.find(spelling.encode()) >= 0 for spelling in spellings)
    return False
