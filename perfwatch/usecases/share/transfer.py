"""Push runs to a remote, and pull them from it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from perfwatch.engine.derive import Engine, derive
from perfwatch.errors import InputError, UnavailableError
from perfwatch.gate.series.replay import WINDOW
from perfwatch.history import records
from perfwatch.history.origin import in_ci
from perfwatch.history.records import AmendmentRecord, DamagedRecord, NewerRecord, RunPath, RunRecord
from perfwatch.history.remotes.base import Remote, open_remote
from perfwatch.history.selection import Catalogue, RunsNeeded, Selection, select
from perfwatch.history.store import renamed_key
from perfwatch.runs.run import Run
from perfwatch.runs.stored import Gap, Pull, RunSummary, SeriesKey, Void, name_key
from perfwatch.usecases.judge.ancestors import default_start
from perfwatch.usecases.share.shared_work import SharedWork
from perfwatch.usecases.workspace import RemoteAddress, Workspace

_BATCH = 200


class Transfer(NamedTuple):
    runs: int  # those that the other side lacked
    amendments: int = 0
    damaged: tuple[str, ...] = ()  # a message for each record that was skipped
    cut_short: bool = False  # a deeper clone would find more of the baseline's history
    left_out: int = 0  # runs of work that was never shared


def remote_address(workspace: Workspace, given: str | None) -> str:
    """The remote that was named, else the settings' one, whose path is relative to that file."""
    if given:
        return given
    if not workspace.remote:
        raise InputError(
            "No remote is set. Name a folder, git:BRANCH or s3://…, or set `remote` in perfwatch.toml."
        )
    return workspace.remote.address


def push(workspace: Workspace, remote: str, commit: str | None = None, private: bool = False) -> Transfer:
    """Send what the remote lacks or has damaged. With `commit`, only this machine's runs at it.

    Runs of work that was never shared stay here, with their voids, unless `private` is set.
    """
    sha = commit and workspace.commit(commit).sha
    shared = SharedWork(workspace, remote)
    with workspace.history() as history:
        stored = [run for run in history.as_stored() if not sha or (run.commit.sha == sha and not run.pulled)]
        amendments = (
            {} if sha else {records.amendment_path(amendment): amendment for amendment in history.amendments}
        )
        unshared = {run.run_id for run in stored if not (private or shared.holds(run, history))}
    runs = list(map(RunPath.of, stored))
    private_models = {run.series.model for run in stored} - {
        run.series.model for run in stored if run.run_id not in unshared
    }
    with open_remote(remote, workspace.repository, create=True) as target:
        listed = set(target.files([records.SERIES, records.AMENDMENTS, *{run.folder for run in runs}]))
        present = listed - set(_damaged(target, sorted(listed & {*amendments, *(run.path for run in runs)})))
        left_out = unshared - {run.run_id for run in runs if run.path in listed}
        runs = [run for run in runs if run.run_id not in left_out]
        markers = sorted({run.marker for run in runs} - present)
        new_amendments = [
            path
            for path, amendment in amendments.items()
            if path not in present
            and not (
                amendment.run_id in left_out
                if isinstance(amendment, Void)
                else amendment.old in private_models
            )
        ]
        new_runs = [run for run in runs if run.path not in present]

        def files() -> Iterator[tuple[str, bytes]]:
            # In this order, a push that is cut off never leaves a run unlisted, or a voided one standing.
            yield from ((marker, b"") for marker in markers)
            for path in new_amendments:
                yield path, records.encode(AmendmentRecord(amendment=amendments[path]))
            for start in range(0, len(new_runs), _BATCH):
                yield from _encode_runs(
                    workspace, new_runs[start : start + _BATCH], None if private else shared
                )

        target.write(files())
    return Transfer(len(new_runs), len(new_amendments), left_out=len(left_out))


def _damaged(remote: Remote, paths: Sequence[str]) -> Iterator[str]:
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        for path, content in zip(batch, remote.read(batch), strict=True):
            try:
                records.decode(content)
            except DamagedRecord as error:
                if not isinstance(error, NewerRecord):
                    yield path


def _encode_runs(
    workspace: Workspace, paths: Sequence[RunPath], shared: SharedWork | None
) -> list[tuple[str, bytes]]:
    encoded = []
    with workspace.history() as history:
        for path in paths:
            run = history.load(path.run_id)
            record = RunRecord(run_id=path.run_id, run=shared.without_private_branch(run) if shared else run)
            encoded.append((path.path, records.encode(record)))
    return encoded


def pull(
    workspace: Workspace,
    remote: str,
    base: str | None = None,
    everything: bool = False,
    gpu: str | None = None,
) -> Transfer:
    """Fetch what judging HEAD against `base` needs, on `gpu` if one is named; or everything."""
    name, reader = RemoteAddress.of(remote, Path.cwd()).name, _Reader(workspace)
    configured = workspace.remote.name if workspace.remote else name
    try:
        with open_remote(remote, workspace.repository) as origin:
            listing = origin.files([records.SERIES, records.AMENDMENTS])
            amendments = reader.pull_amendments(origin, listing)
            if everything:
                paths = origin.files(list(filter(records.is_run_folder, origin.folders())))
                selection = Selection(sorted(filter(None, map(RunPath.parse, paths))), cut_short=False)
            else:
                selection = _needed(workspace, origin, listing, base, gpu)
            runs = reader.pull_runs(origin, selection.runs)
    except UnavailableError as error:
        # Remembered, so that a `compare` after a failed pull cannot call a series new.
        with suppress(UnavailableError, OSError), workspace.history(write=True) as history:
            history.note_pull(Pull(name, failure=str(error).partition(". ")[0]), configured)
        raise
    with workspace.history(write=True) as history:
        history.note_pull(Pull(name, was_empty=not listing), configured)
        if name == configured:  # no later pull would clear the gap of a damaged amendment that was removed
            amended = {gap.source for gap in history.gaps if gap.source.startswith(records.AMENDMENTS)}
            history.update_gaps(amended - set(listing), [])
    if reader.newer:
        raise UnavailableError(f"{reader.newer[0].source}: {reader.newer[0].cause}. Upgrade perfwatch.")
    damaged = tuple(
        f"Skipped the damaged record {gap.source}: {gap.cause}. A push from a machine that has it fixes it."
        for gap in reader.gaps
    )
    return Transfer(runs, amendments, damaged, selection.cut_short)


def _needed(
    workspace: Workspace, remote: Remote, markers: list[str], base: str | None, gpu: str | None
) -> Selection:
    head = workspace.commit()
    start = workspace.commit(base).sha if base else None
    if not base:
        # `compare` will say what is wrong; HEAD's own line is still of use.
        with suppress(UnavailableError), workspace.history() as history:
            start = default_start(workspace, history, head).sha
    starts = {sha for sha in (*head.parents, start) if sha}
    named = [head, *map(workspace.commit, starts)]
    with workspace.history() as history:
        aliases, voided, remembered = history.aliases, history.voided, history.parents()
        measured = {SeriesKey.of(run.series) for run in history.runs(commits=[head.sha]) if not run.pulled}
        gpu = history.current_names(None, gpu)[1]

    def depth_of(key: SeriesKey) -> int:
        # One commit of any other series is enough to name it, and to miss its model.
        judged = not gpu or key.gpu == name_key(gpu)
        return WINDOW if judged or key in measured else 1

    needs = RunsNeeded(
        depth_of,
        starts,
        {commit.sha: records.folder_of(commit.committed_at) for commit in named},
        in_ci(),
        workspace.main_branch[0],
    )
    catalogue = Catalogue(remote, markers, cache(partial(renamed_key, aliases=aliases)), voided)
    return select(catalogue, needs, workspace.repository, remembered)


class _Reader:
    """Stores records, and keeps account of those that it cannot read."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.gaps: list[Gap] = []
        self.newer: list[Gap] = []

    def _skip(self, gap: Gap, error: Exception) -> Gap:
        (self.newer if isinstance(error, NewerRecord) else self.gaps).append(gap)
        return gap

    def pull_amendments(self, remote: Remote, listing: list[str]) -> int:
        with self._workspace.history() as history:
            known = set(map(records.amendment_path, history.amendments))
        wanted = {
            path: run_id
            for path, run_id in records.parse_amendment_paths(listing).items()
            if path not in known
        }
        if not wanted:
            return 0
        contents, failed = remote.read(list(wanted)), []
        with self._workspace.history(write=True) as history:
            for (path, run_id), content in zip(wanted.items(), contents, strict=True):
                try:
                    record = records.decode(content)
                    if (
                        not isinstance(record, AmendmentRecord)
                        or records.amendment_path(record.amendment) != path
                    ):
                        raise DamagedRecord("its content does not fit its name")
                    history.amend(record.amendment)
                except DamagedRecord as error:
                    failed.append(self._skip(Gap(source=path, cause=str(error), run_id=run_id), error))
            history.update_gaps(wanted, failed)
        return len(wanted) - len(failed)

    def pull_runs(self, remote: Remote, runs: Sequence[RunPath]) -> int:
        with self._workspace.history(write=True) as history:
            known = history.run_ids()
            history.update_gaps((run.path for run in runs if run.run_id in known), [])
        wanted, added = [run for run in runs if run.run_id not in known], 0
        for start in range(0, len(wanted), _BATCH):
            batch = wanted[start : start + _BATCH]
            contents = remote.read([run.path for run in batch])
            failed: list[Gap] = []
            with self._workspace.history(write=True) as history:
                added += history.add_all(self._decode_runs(batch, contents, failed), pulled=True)
                history.update_gaps((run.path for run in batch), failed)
        return added

    def _decode_runs(
        self, paths: Sequence[RunPath], contents: Sequence[bytes], failed: list[Gap]
    ) -> Iterator[tuple[Run, Engine, str]]:
        for path, content in zip(paths, contents, strict=True):
            try:
                record = records.decode(content)
                if not isinstance(record, RunRecord):
                    raise DamagedRecord("it holds no run")
                engine = derive(record.run.measurement)
                if RunPath.of(RunSummary.of(record.run, engine, record.run_id)) != path:
                    raise DamagedRecord("its content does not fit its name")
            except (DamagedRecord, ValueError) as error:
                gap = Gap(
                    source=path.path,
                    cause=str(error),
                    run_id=path.run_id,
                    commit=path.commit,
                    series_key=path.key,
                )
                failed.append(self._skip(gap, error))
            else:
                yield record.run, engine, record.run_id
