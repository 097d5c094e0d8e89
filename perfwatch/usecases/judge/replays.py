"""Stored runs as replayed series. Every command that judges or shows a history goes through here."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from perfwatch.gate.policy import Overrides, Policy, under_current_names
from perfwatch.gate.series.replay import Measured, Replay
from perfwatch.gate.series.split import with_branches_marked
from perfwatch.history.store import History
from perfwatch.runs.run import Series
from perfwatch.settings.accepted import Acceptance
from perfwatch.usecases.workspace import Workspace


def replay_all(
    workspace: Workspace,
    history: History,
    measured: Mapping[Series, Sequence[Measured]],
    overrides: Overrides,
) -> dict[Series, Replay]:
    settings = under_current_names(workspace.settings, history.current_names)
    files = workspace.accepted_by_commit({commit.sha for commits in measured.values() for commit in commits})

    def about(series: Series, entries: Sequence[Acceptance]) -> list[Acceptance]:
        return [
            entry
            for entry in entries
            if history.current_names(entry.model, entry.gpu) == series[:2]
            and entry.backend in (None, series.backend)
            and (entry.shapes == series.shapes or None in (entry.shapes, series.shapes))
        ]

    replays, main = {}, workspace.main_branch[0]
    for series, commits in sorted(measured.items(), key=lambda item: str(item[0])):
        file = workspace.accepted
        today = entries = about(series, file)
        filled = []
        for commit in reversed(with_branches_marked(commits, main) if main else commits):
            if (own := files.get(commit.sha)) is not None and own is not file:
                file, entries = own, about(series, own)
            filled.append(replace(commit, entries=entries, has_file=own is not None))
        replays[series] = Replay(
            filled[::-1], Policy.of(settings, series.model, series.gpu, overrides), today
        )
    return replays
