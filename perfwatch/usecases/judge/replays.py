"""Stored runs as replayed series. Every command that judges or shows a history goes through here."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import takewhile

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

    @cache
    def measured_by(series: Series) -> dict[str, str]:
        return _first_measured(workspace, history, [commit.sha for commit in measured[series]])

    def at_a_measured_commit(entry: Acceptance, series: Series) -> Acceptance:
        """Or one for a commit without a run would cover the change that adds the entry."""
        if entry.commit is None or any(commit.sha == entry.commit for commit in measured[series]):
            return entry
        return replace(entry, commit=measured_by(series).get(entry.commit, entry.commit))

    def about(series: Series, entries: Sequence[Acceptance]) -> list[Acceptance]:
        return [
            at_a_measured_commit(entry, series)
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


def _first_measured(workspace: Workspace, history: History, shas: Sequence[str]) -> dict[str, str]:
    """For each commit between these measured ones, the one whose run first shows its change."""
    found: dict[str, str] = {}
    if shas:
        measured, later = set(shas), shas[-1]
        for sha in takewhile(lambda sha: sha != shas[0], workspace.ancestry(history, later)):
            found[sha] = later = sha if sha in measured else later
    return found
