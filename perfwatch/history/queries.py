"""A user's own SQL, and the history as Parquet."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from perfwatch.errors import InputError, UnavailableError
from perfwatch.history.database import sql_string
from perfwatch.history.store import History

_EXPORTED = {
    "runs": "SELECT * FROM runs",
    "layers": "SELECT r.model, r.gpu, r.commit_sha, l.* FROM layers l JOIN runs r USING (run_id)",
}
# Readers of Parquet folders pass over names that start with an underscore.
_EXPORT_MARKER = "_perfwatch"
_PARQUET = "FORMAT parquet, COMPRESSION zstd, PARTITION_BY (model, gpu)"


def query(history: History, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The columns' names, and the rows."""
    connection = history.connection
    # A read-only connection could still read and write other files.
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    try:
        kinds = [statement.type for statement in connection.extract_statements(sql)]
        if kinds not in ([duckdb.StatementType.SELECT], [duckdb.StatementType.EXPLAIN]):
            raise InputError("`sql` runs one query, and only reads. To retract a run, use `perfwatch void`.")
        relation = connection.sql(sql)
        columns = relation.columns
        zoned = ["TIME ZONE" in str(column_type) for column_type in relation.types]
        if any(zoned):  # DuckDB needs pytz for these
            relation = relation.project(
                ", ".join(f"#{at}::VARCHAR" if cast else f"#{at}" for at, cast in enumerate(zoned, 1))
            )
        return columns, relation.fetchall()
    except (duckdb.InterruptException, duckdb.IOException):
        raise
    except duckdb.Error as error:
        raise InputError(
            f"The query failed. {error}\nThe views are `runs` and `layers`; try: DESCRIBE runs"
        ) from error


def export_parquet(history: History, folder: Path) -> int:
    """Write `runs/` and `layers/`, partitioned by model and GPU. Returns the number of runs."""
    if not (folder / _EXPORT_MARKER).exists() and any((folder / name).exists() for name in _EXPORTED):
        raise InputError(
            f"{folder} has a `runs` or `layers` that perfwatch did not write. Export to another folder."
        )
    ((runs,),) = history.connection.execute("SELECT count(*) FROM runs").fetchall()
    if not runs:
        raise UnavailableError(
            "The history has no runs to export. Make some, or fetch them with `perfwatch pull --all`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="_draft-", dir=folder) as draft:
        for name, select in _EXPORTED.items():
            target = sql_string(str(Path(draft, name)))
            try:
                history.connection.execute(f"COPY ({select}) TO {target} ({_PARQUET})")
            except duckdb.IOException as error:
                raise UnavailableError(
                    f"{folder}: cannot be written ({error}). Check the free space."
                ) from error
        (folder / _EXPORT_MARKER).touch()
        for name in _EXPORTED:
            # An earlier export's files would count their runs twice.
            shutil.rmtree(folder / name, ignore_errors=True)
            Path(draft, name).replace(folder / name)
    return int(runs)
