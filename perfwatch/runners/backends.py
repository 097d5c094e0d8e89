"""Start the backend that a job names."""

from pkgutil import resolve_name

from perfwatch.runners.protocol import Job, Reporter, Runner

_WITH_PROVIDERS = "perfwatch.runners.ort.providers:ProvidersRunner"


def open_runner(job: Job, reporter: Reporter) -> Runner:
    name = _WITH_PROVIDERS if job.model.providers else job.backend.runner
    runner: Runner = resolve_name(name)(job, reporter)
    return runner
