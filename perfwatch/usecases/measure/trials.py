"""Tell a trial: a run under a model's name of something else than its commit's settings give for it."""

from msgspec.structs import replace

from perfwatch.runners.protocol import Job
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.project import Settings
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.measure.products import model_file
from perfwatch.usecases.workspace import Workspace


def is_trial(workspace: Workspace, sha: str, job: Job, request: Request) -> bool:
    """Another backend or other shapes make none, since their runs are a series of their own."""
    committed = workspace.settings_at(sha)
    settings = committed if job.old_tree else workspace.settings
    if table := _table_of(settings, job):
        asked = request.applied_to(table, workspace.settings_dir)
        if (asked.onnx, asked.engine) != (table.onnx, table.engine):
            return True
    if job.old_tree or _table_of(committed, job):
        return False
    # Settings that the commit lacks, given with --config, stand in for those that it has.
    usual = Workspace.discover(cwd=workspace.root)
    if not (table := _table_of(usual.settings_at(sha), job)):
        return False
    if model_file(job) != model_file(replace(job, model=table, folder=usual.settings_dir)):
        return True
    aside = replace(table, onnx=job.model.onnx, engine=job.model.engine, shapes=job.model.shapes)
    return job.model.backend == table.backend and job.model != aside


def _table_of(settings: Settings | None, job: Job) -> ModelSettings | None:
    table = settings.models.get(settings.table_of(job.name)) if settings else None
    return table if table and table.is_measured else None
