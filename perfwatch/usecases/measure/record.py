"""Turn a measurement into a run, and store it."""

from datetime import datetime, timezone
from typing import NamedTuple

from perfwatch.engine.derive import Engine, derive
from perfwatch.engine.measurement import Measurement
from perfwatch.errors import InputError
from perfwatch.history.origin import branch_from_ci, current_event, in_ci
from perfwatch.runs.run import Commit, Origin, Run
from perfwatch.usecases.workspace import Workspace


class Checkout(NamedTuple):
    """What was measured, as git sees it."""

    commit: Commit
    origin: Origin


class Recorded(NamedTuple):
    run_id: str
    run: Run
    engine: Engine
    is_new: bool  # False if the history had it already


def describe_head(workspace: Workspace) -> Checkout:
    """Ask before building: a `prepare` command may touch tracked files."""
    commit, repository = workspace.commit(), workspace.repository
    branch = (repository and repository.branch()) or branch_from_ci()
    # A CI job starts from its commit, so what differs is its build's doing: a version stamp, say.
    dirty = not in_ci() and repository is not None and repository.is_dirty()
    return Checkout(commit, Origin(event=current_event(), branch=branch, dirty=dirty))


def describe_commit(commit: Commit, branch: str | None = None) -> Checkout:
    """A commit named by the user, which counts as clean."""
    return Checkout(commit, Origin(event=current_event(), branch=branch))


def make_run(
    workspace: Workspace,
    model: str,
    measurement: Measurement,
    gpu: str | None = None,
    checkout: Checkout | None = None,
) -> Run:
    gpu = gpu or workspace.settings.gpu or measurement.device.name
    if not model.strip():
        raise InputError("The model's name is empty. Give it one with --model NAME.")
    if not gpu:
        raise InputError(
            f"The files of {model} name no GPU, and runs are only compared on the same one. "
            "Give it with --gpu NAME or the `gpu` setting, or add trtexec's log."
        )
    commit, origin = checkout or describe_head(workspace)
    now = datetime.now(timezone.utc)
    return Run(model=model, gpu=gpu, commit=commit, measurement=measurement, recorded_at=now, origin=origin)


def record(workspace: Workspace, run: Run, engine: Engine | None = None) -> Recorded:
    engine, run_id = engine or derive(run.measurement), run.compute_id()
    with workspace.history(write=True) as history:
        return Recorded(run_id, run, engine, history.add(run, engine, run_id))
