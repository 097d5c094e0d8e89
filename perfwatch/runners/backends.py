"""Start the backend that a job names."""

from pkgutil import resolve_name

from perfwatch.runners.protocol import Job, Reporter, Runner


def open_runner(job: Job, reporter: Reporter) -> Runner:
    runner: Runner = resolve_name(job.backend.runner)(job, reporter)
    return runner
