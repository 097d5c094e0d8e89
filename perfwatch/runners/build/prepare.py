"""A model's `prepare` command, which generates or downloads its files."""

import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

from perfwatch.errors import UnavailableError
from perfwatch.runners.child.processes import Clock, describe_exit, last_lines, process_group
from perfwatch.runners.protocol import Job


def prepare(job: Job, progress: Callable[[str], None], variables: Mapping[str, str] = {}) -> None:
    if job.model.prepare:
        with tempfile.TemporaryFile() as log:
            try:
                run_command(job, "prepare", progress, log, log, variables)
            except UnavailableError as error:
                raise UnavailableError(error.message, last_lines(log)) from None


def run_command(
    job: Job,
    setting: str,
    progress: Callable[[str], None],
    out: IO[bytes],
    log: IO[bytes],
    variables: Mapping[str, str] = {},
) -> None:
    """Run the shell command in that setting of the model's."""
    command, clock = getattr(job.model, setting), Clock(job.machine.timeout_s, progress)
    clock.begin(f"running `{command}`")
    options = {
        "shell": True,
        "cwd": job.folder,
        "stdin": subprocess.DEVNULL,
        "env": {**job.environment(), **variables},
    }
    with process_group(command, stdout=out, stderr=log, **options) as process:
        try:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(clock.tick())
        except TimeoutError:
            raise UnavailableError(
                f"`{setting}` did not finish in {job.machine.timeout_s:g} s. "
                "If it needs longer, raise `timeout_s` under [runner]."
            ) from None
        if process.returncode:
            raise UnavailableError(
                f"`{setting}` {describe_exit(process.returncode)}. Run it in {job.folder} to see why."
            )
