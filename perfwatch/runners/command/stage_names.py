"""Stages' names are stored and published, and one may be made from private data."""

import mmap
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from perfwatch.program.stages import NO_STAGE
from perfwatch.runners.command.data_files import data_files, own_code, samples_read
from perfwatch.runners.command.file_kinds import is_weights_or_sample
from perfwatch.runners.command.surroundings import secret_values
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest

_WORD = re.compile(r"[^\W_]{3,}")  # a shorter one is more likely a count
_HASH_DIGITS = 6
_MOST_READ = 100
T = TypeVar("T")


class StageNames:
    """A hash stands for each word of a secret, a sample's name or the data, unless the code writes it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._shown: dict[str, str] = {}

    def published(self, by_stage: Mapping[str, T]) -> dict[str, T]:
        return {
            name if name == NO_STAGE else _WORD.sub(self._show, name): value
            for name, value in by_stage.items()
        }

    def _show(self, found: re.Match[str]) -> str:
        if (word := found[0]) not in self._shown:
            self._shown[word] = f"#{digest(word)[:_HASH_DIGITS]}" if self._is_private(word) else word
        return self._shown[word]

    def _is_private(self, word: str) -> bool:
        if word in self._written:
            return False
        return word.lower() in self._names or any(_has_word(file, word) for file in self._texts)

    @cached_property
    def _written(self) -> set[str]:
        return set(_WORD.findall(own_code(self._job)))

    @cached_property
    def _names(self) -> set[str]:
        stems = (file.stem for file in samples_read(self._job))
        return set(_WORD.findall(" ".join((*stems, *secret_values(self._job))).lower()))

    @cached_property
    def _texts(self) -> list[Path]:
        """Databases too. A model's file is left out, since its layers may name the stages."""
        files = data_files(self._job, own_code(self._job))
        return sorted(file for file in files if not is_weights_or_sample(file))[:_MOST_READ]


def _has_word(file: Path, word: str) -> bool:
    """A database joins its fields, so the word may lie between any letters."""
    spellings = (re.escape(own.encode()) for own in {word, word.lower(), word.upper(), word.title()})
    with (
        suppress(OSError, ValueError),  # an empty file cannot be mapped
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return bool(re.search(b"|".join(spellings), content, re.IGNORECASE))
    return False
