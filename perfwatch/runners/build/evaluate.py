"""A model's `evaluate` command, which scores its engine."""

import math
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from perfwatch.engine.outputs import Score
from perfwatch.errors import UnavailableError
from perfwatch.runners.build.prepare import run_command
from perfwatch.runners.child.processes import last_lines
from perfwatch.runners.command.data_files import hash_data_set
from perfwatch.runners.command.usage import listing_into, used_files
from perfwatch.runners.protocol import Job

_TAIL_BYTES = 4096


def evaluate(job: Job, engine: Path, progress: Callable[[str], None]) -> Score:
    """What it printed is shown and never stored, since runs are shared and it may hold secrets."""
    with (
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as log,
        tempfile.TemporaryDirectory() as name,
    ):
        scratch = Path(name)
        variables = listing_into(scratch, job, is_survey=True)
        began_at = scratch.stat().st_mtime
        try:
            run_command(job, "evaluate", progress, out, log, variables | {"PERFWATCH_ENGINE": str(engine)})
            read = (file for file in used_files(scratch) if file.stat().st_mtime < began_at)
            return Score(
                value=_last_number(out),
                lower_is_better=job.model.lower_score_is_better,
                data_hash=hash_data_set(job, read),
            )
        except UnavailableError as error:
            progress(UnavailableError(error.message, last_lines(log) or last_lines(out)).for_log)
            return Score(failure=f"{str(error).partition('. ')[0]}. The log of `perfwatch run` has more.")


def _last_number(out: IO[bytes]) -> float:
    out.seek(max(0, out.seek(0, os.SEEK_END) - _TAIL_BYTES))
    with suppress(ValueError, IndexError):
        if math.isfinite(number := float(out.read().strip().splitlines()[-1])):
            return number
    raise UnavailableError(
        "`evaluate` printed no number as its last line. End its standard output with the score alone."
    )
