"""Stages' names are stored and published, and one may be made from the name of a private sample."""

import re
from collections.abc import Mapping
from typing import TypeVar

from perfwatch.runners.command.data_files import is_input, own_code, root_of
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest

_HASH_DIGITS = 8
T = TypeVar("T")


class StageNames:
    """A hash stands for the name of each sample, unless the program's own code writes it."""

    def __init__(self, job: Job) -> None:
        root, code = root_of(job), own_code(job)
        stems = {file.stem for file in job.used_files if file.suffix != ".py" and is_input(file, root)}
        self._private = sorted((stem for stem in stems if stem not in code), key=len, reverse=True)

    def published(self, by_stage: Mapping[str, T]) -> dict[str, T]:
        return {self._hidden(name): value for name, value in by_stage.items()}

    def _hidden(self, name: str) -> str:
        for stem in filter(name.__contains__, self._private):
            whole = rf"(?<![^\W_]){re.escape(stem)}(?![^\W_])"
            name = re.sub(whole, f"sample-{digest(stem)[:_HASH_DIGITS]}", name)
        return name
