"""Which runs of uncommitted changes, or of a trial, are still what the user is asking about."""

from collections.abc import Sequence

from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.workspace import Workspace


def is_at_hand(workspace: Workspace, run: RunSummary) -> bool:
    """An edit is while it is there. A trial leaves no trace in the tree, so it is until HEAD moves."""
    if run.origin.is_trial:
        return workspace.commit().sha == run.commit.sha
    return run.is_edit and workspace.is_being_edited(run.commit.sha)


def without_past_trials(workspace: Workspace, runs: Sequence[RunSummary]) -> list[RunSummary]:
    """Of one commit's runs, oldest first. A later run of the model ends a trial, whatever its shapes."""
    kept, measured_later = [], set()
    for run in reversed(runs):
        table = workspace.settings.table_of(run.series.model)
        if not run.origin.is_trial:
            measured_later.add(table)
        elif table in measured_later:
            continue
        kept.append(run)
    return kept[::-1]
