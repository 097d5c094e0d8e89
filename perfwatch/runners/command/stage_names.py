"""Stages' names are stored and published, and one may be made from a private sample."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import TypeVar

from perfwatch.program.stages import NO_STAGE
from perfwatch.runners.command.data_files import own_code, samples_read
from perfwatch.runners.command.file_kinds import is_weights_or_sample, short_text
from perfwatch.runners.command.surroundings import secret_values
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest

_WORD = re.compile(r"[^\W_]{3,}")  # a shorter one is more likely a count
_HASH_DIGITS = 6
_MOST_READ = 100
T = TypeVar("T")


class StageNames:
    """A hash stands for each word of a secret or of a sample's name or text, unless the code writes it."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def published(self, by_stage: Mapping[str, T]) -> dict[str, T]:
        return {
            name if name == NO_STAGE else _WORD.sub(self._hidden, name): value
            for name, value in by_stage.items()
        }

    def _hidden(self, found: re.Match[str]) -> str:
        is_private = found[0] not in self._written and found[0] in self._private
        return f"#{digest(found[0])[:_HASH_DIGITS]}" if is_private else found[0]

    @cached_property
    def _written(self) -> set[str]:
        return set(_WORD.findall(own_code(self._job)))

    @cached_property
    def _private(self) -> set[str]:
        samples = sorted(samples_read(self._job))
        texts = (short_text(file) for file in samples[:_MOST_READ] if not is_weights_or_sample(file))
        return set(
            _WORD.findall(" ".join((*(file.stem for file in samples), *texts, *secret_values(self._job))))
        )
