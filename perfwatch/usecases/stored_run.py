"""Find one stored run, by its id or by its commit."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.errors import InputError
from perfwatch.history.origin import in_ci
from perfwatch.history.store import History
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.edits import is_at_hand, without_past_trials
from perfwatch.usecases.workspace import Workspace

_SHORTEST_ID = 6
_SHOWN_ID = 12
_MOST_LISTED = 12


class StoredRun(NamedTuple):
    run: RunSummary
    engine: Engine
    remarks: tuple[str, ...]  # that it is voided, or has siblings

    @property
    def name(self) -> str:
        return f"run {self.run.run_id[:_SHOWN_ID]}"

    def __str__(self) -> str:
        return f"Run {_described(self.run)}"


def may_be_run_id(text: str) -> bool:
    return bool(len(text) >= _SHORTEST_ID and re.fullmatch(r"[0-9a-fA-F]+", text))


def whole_run_id(workspace: Workspace, history: History, start: str) -> str:
    """Of the one run whose id starts so. It may be voided, or unreadable."""
    if len(start) < _SHORTEST_ID:
        raise InputError(
            f"{start!r} is too short for a run id. Give at least {_SHORTEST_ID} characters of it."
        )
    known = history.run_ids() | {gap.run_id for gap in history.gaps if gap.run_id}
    matches = sorted(run_id for run_id in known if run_id.startswith(start.lower()))
    if len(matches) > 1:
        raise InputError(
            f"{len(matches)} runs have an id that starts with {start}: {', '.join(matches)}. Give more of it."
        )
    if matches:
        return matches[0]
    missing = f"No run in {workspace.db_path} has the id {start}."
    commit = workspace.repository and workspace.repository.find_commit(start)
    if commit and (runs := history.runs([commit.sha])):
        raise InputError(f"{missing} It names a commit. Give the id of one of its runs:{_listed(runs)}")
    raise InputError(f"{missing} `perfwatch history` lists the ids.")


def find_run(
    workspace: Workspace,
    run_id: str | None = None,
    commit: str | None = None,
    model: str | None = None,
    gpu: str | None = None,
) -> StoredRun:
    """With no id, the commit's latest run of the one series that fits. The commit defaults to HEAD."""
    if run_id is not None and (commit, model, gpu) != (None, None, None):
        raise InputError("A run id names its commit, model and GPU already. Give either the id, or those.")
    with workspace.history() as history:
        if run_id is None:
            run, *others = _at_commit(workspace, history, commit or "HEAD", model, gpu)
        else:
            run, others = _with_id(history, whole_run_id(workspace, history, run_id)), []
        return StoredRun(run, history.engine(run), tuple(_remarks(history, run, others)))


def _with_id(history: History, run_id: str) -> RunSummary:
    for run in history.as_stored():
        if run.run_id == run_id:
            return replace(run, series=history.current(run.series))
    gap = next(gap for gap in history.gaps if gap.run_id == run_id)
    raise InputError(f"{gap.source} could not be read ({gap.cause}). Measure that commit again.")


def _at_commit(
    workspace: Workspace, history: History, revision: str, model: str | None, gpu: str | None
) -> list[RunSummary]:
    """One series' runs, the one to show first."""
    sha, names = workspace.commit(revision).sha, history.current_names(model, gpu)
    runs = history.runs([sha], *names)
    if not runs:
        wanted = "".join(f" {word} {name}" for word, name in (("of", model), ("on", gpu)) if name)
        missing = f"No run{wanted} at {sha[:7]} in {workspace.db_path}."
        if others := history.runs([sha]):
            raise InputError(f"{missing} That commit has these. {_choice(others)}")
        if others := history.runs(None, *names) or history.runs():
            raise InputError(
                f"{missing} Make one with `perfwatch run`, or give the id of another. The latest:"
                + _listed(others[::-1][:5])
            )
        raise InputError(
            f"{missing} Make one with `perfwatch run` or `perfwatch ingest`, or `perfwatch pull` CI's."
        )
    # As in `compare`, a run of uncommitted changes counts only while they are there.
    runs = without_past_trials(workspace, runs)
    runs.reverse()
    runs.sort(key=lambda run: (run.is_foreign(in_ci()), run.is_edit and not is_at_hand(workspace, run)))
    if len({run.series for run in runs}) > 1:
        raise InputError(f"Several series have a run at {sha[:7]}. {_choice(runs)}")
    return runs


def _choice(runs: Sequence[RunSummary]) -> str:
    """What to type for each series: the flags that tell it apart, else only its id."""
    first = {run.series: run for run in reversed(runs)}
    lines = []
    for series, run in sorted(first.items(), key=lambda item: str(item[0])):
        gpus = [other.gpu for other in first if other.model == series.model]
        flags = ["--model", series.model]
        if len(gpus) > 1:
            flags += ["--gpu", series.gpu]
        also = f", or {shlex.join(flags)}" if gpus.count(series.gpu) == 1 else ""
        lines.append(f"{run.run_id[:_SHOWN_ID]}{also}: {run.label.among(run.label for run in runs)}")
    return "Choose one by its id or its flags:" + _indented(lines)


def _remarks(history: History, run: RunSummary, others: Sequence[RunSummary]) -> Iterator[str]:
    if run.run_id in history.voided:
        yield "This run is voided."
    if others:
        ids = ", ".join(other.run_id[:_SHOWN_ID] for other in others[:_MOST_LISTED])
        yield f"The commit has other runs of this series. To see one, give its id: {ids}"


def _described(run: RunSummary) -> str:
    edit = ", with uncommitted changes" if run.is_edit else ""
    return f"{run.run_id[:_SHOWN_ID]}: {run.label} at {run.commit.sha[:7]}{edit}"


def _listed(runs: Sequence[RunSummary]) -> str:
    return _indented(list(map(_described, runs)))


def _indented(lines: Sequence[str]) -> str:
    rest = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return "".join(f"\n{line}" for line in (*lines[:_MOST_LISTED], *rest))
