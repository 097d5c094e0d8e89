"""Store runs from trtexec's files: one, or a whole list."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.errors import InputError
from perfwatch.readers.export import read_export
from perfwatch.readers.results import looks_like_results, read_programs
from perfwatch.runs.run import Commit, Run
from perfwatch.usecases.measure.record import (
    Checkout,
    Recorded,
    describe_commit,
    describe_head,
    make_run,
)
from perfwatch.usecases.measure.twins import with_ids
from perfwatch.usecases.workspace import Workspace

# A backfill lets go of the history between batches, so that other jobs get their turn.
_BATCH_LAYERS = 100_000
_BATCH_RUNS = 200


def ingest(
    workspace: Workspace,
    paths: Sequence[Path],
    model: str,
    commit: str | None = None,
    gpu: str | None = None,
    onnx: Path | None = None,
) -> list[Recorded]:
    """One run, or one for each of pytest-benchmark's tests."""
    checkout = _describe_named(workspace, commit) if commit else describe_head(workspace)
    runs = [
        (make_run(workspace, name, engine.measurement, gpu, checkout), engine)
        for name, engine in _read(paths, model, onnx).items()
    ]
    with workspace.history(write=True) as history:
        return [
            Recorded(run_id, run, engine, history.add(run, engine, run_id))
            for run, engine, run_id in with_ids(history, runs)
        ]


def _read(paths: Sequence[Path], model: str, onnx: Path | None = None) -> dict[str, Engine]:
    if any(map(looks_like_results, paths)) and not onnx:
        by_test = read_programs(paths)
        return {f"{model}/{test}" if test and model.strip() else model: by_test[test] for test in by_test}
    engine = read_export(paths, onnx)
    _require_measurement(engine, paths[0])
    return {model: _with_model_hash(engine, onnx) if onnx else engine}


def _describe_named(workspace: Workspace, revision: str) -> Checkout:
    """With the branch, if it is checked out: that tells later which parent of a merge was main."""
    named = workspace.commit(revision)
    is_head = workspace.repository and workspace.repository.find_commit("HEAD") == named
    return describe_commit(named, describe_head(workspace).origin.branch if is_head else None)


def _with_model_hash(engine: Engine, onnx: Path) -> Engine:
    from perfwatch.runners.build.source import hash_files, read_source

    try:
        model_hash = hash_files(read_source(onnx).files)
    except InputError:  # counting costs needs no external weights, so they may be absent
        return engine
    measured = engine.measurement
    return replace(
        engine, measurement=replace(measured, build=replace(measured.build, model_hash=model_hash))
    )


def _require_measurement(engine: Engine, path: Path) -> None:
    measured = engine.measurement
    if not (
        measured.layer_info or measured.profile or measured.timing or engine.totals.non_finite is not None
    ):
        raise InputError(
            f"{path}: holds no layer info, profile or times, so there is no run to store. "
            "Add the files from trtexec's --exportLayerInfo, --exportProfile and --exportTimes."
        )


class BackfillRow(NamedTuple):
    place: str  # the list and its line, for messages
    path: Path
    model: str
    commit: Commit
    gpu: str | None


def read_backfill_list(
    workspace: Workspace, csv_path: Path, default_gpu: str | None = None
) -> list[BackfillRow]:
    """Check every row's path and commit before anything is stored."""
    from perfwatch.readers.csv_table import read_rows

    required = ("path", "model", "commit")
    table = list(read_rows(csv_path, required, ("gpu",)))
    if not table:
        raise InputError(f"{csv_path}: lists no runs. Add a row for each below the header.")
    found = (
        workspace.repository.find_commits([row["commit"] for _, row in table]) if workspace.repository else {}
    )
    rows = []
    for line, row in table:
        place = f"{csv_path}, line {line}"
        try:
            commit = found.get(row["commit"]) or workspace.commit(row["commit"])
            rows.append(
                BackfillRow(
                    place, _locate(row["path"], csv_path), row["model"], commit, row.get("gpu") or default_gpu
                )
            )
        except InputError as error:
            raise InputError(f"{place}: {error} Nothing was stored.") from error
    return rows


def _locate(given: str, csv_path: Path) -> Path:
    for path in (csv_path.parent / given, Path(given)):
        if path.exists():
            return path
    raise InputError(f"{given} does not exist. Give paths relative to the list's folder.")


def backfill(
    workspace: Workspace, rows: Sequence[BackfillRow], say: Callable[[str], None] = lambda hint: None
) -> Iterator[tuple[int, int]]:
    """Store the rows in batches, and yield how many each had and how many of those were new."""
    batch: list[tuple[Run, Engine]] = []
    layers = 0
    for done, row in enumerate(rows):
        try:
            checkout = describe_commit(row.commit)
            runs = [
                (make_run(workspace, name, engine.measurement, row.gpu, checkout), engine)
                for name, engine in _read([row.path], row.model).items()
            ]
        except InputError as error:
            if batch:
                yield _store(workspace, batch)
            kept = (
                f"The {done} row(s) before it are stored, and a second try skips them."
                if done
                else "Nothing was stored."
            )
            raise InputError(f"{row.place}: {error} {kept}") from error
        for run, engine in runs:
            for hint in engine.unread:
                say(hint)
            batch.append((run, engine))
            layers += len(engine.layers)
        if len(batch) >= _BATCH_RUNS or layers >= _BATCH_LAYERS or row is rows[-1]:
            yield _store(workspace, batch)
            batch, layers = [], 0


def _store(workspace: Workspace, batch: list[tuple[Run, Engine]]) -> tuple[int, int]:
    with workspace.history(write=True) as history:
        return len(batch), history.add_all(with_ids(history, batch))
