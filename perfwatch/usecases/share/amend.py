"""Correct the history without erasing any of it."""

from datetime import datetime, timezone
from typing import Literal

from perfwatch.errors import InputError
from perfwatch.runs.stored import Alias, Void
from perfwatch.usecases.stored_run import whole_run_id
from perfwatch.usecases.workspace import Workspace


def void(workspace: Workspace, run: str, reason: str) -> str:
    """Retract the run whose id starts with `run`, and return its whole id."""
    if not reason.strip():
        raise InputError("The reason is empty. Say why the run is bad, for whoever reads the history.")
    with workspace.history() as history:
        run_id = whole_run_id(workspace, history, run)
    with workspace.history(write=True) as history:
        if run_id not in history.voided:
            history.amend(Void(run_id=run_id, reason=reason, recorded_at=datetime.now(timezone.utc)))
    return run_id


def alias(workspace: Workspace, old: str, new: str, of: Literal["model", "gpu"] | None = None) -> Alias:
    """List the runs of a model or a GPU under a new name. Without `of`, the old name decides which."""
    if not new.strip() or new == old:
        raise InputError("The new name is empty or the same as the old one. Give another.")
    with workspace.history() as history:
        series = history.series()
    names = {"model": {stored.model for stored in series}, "gpu": {stored.gpu for stored in series}}
    kinds: list[Literal["model", "gpu"]] = [of] if of else ["model", "gpu"]
    fitting = [kind for kind in kinds if old in names[kind]]
    if not fitting:
        known = ", ".join(sorted(name for kind in kinds for name in names[kind])) or "none"
        raise InputError(
            f"No run has the {' or '.join(kinds)} {old!r}. Known names: {known}. "
            "Pull first if it is elsewhere."
        )
    if len(fitting) > 1:
        raise InputError(f"{old!r} names both a model and a GPU. Add --model or --gpu.")
    made = Alias(of=fitting[0], old=old, new=new, recorded_at=datetime.now(timezone.utc))
    with workspace.history(write=True) as history:
        history.amend(made)
    return made
