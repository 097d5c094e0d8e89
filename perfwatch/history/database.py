"""Open the DuckDB file safely: one process at a time, created whole, migrated in a transaction."""

import errno
import os
import signal
import threading
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from perfwatch.engine.derive import DERIVATION_VERSION
from perfwatch.errors import UnavailableError
from perfwatch.history.rows import totals_schema
from perfwatch.history.store import History, transaction
from perfwatch.history.upgrades import to_format_3
from perfwatch.metrics import METRICS

_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    # Runners are often offline, and older DuckDB releases should open the file too.
    "autoinstall_known_extensions": False,
    "storage_compatibility_version": "v1.2.0",
    "python_enable_replacements": False,
}
_PACKAGE = Path(__file__).parent.parent
# A wheel carries the folder inside the package; a checkout has it at the top.
SCHEMAS = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent / "schemas"
LOCK_WAIT_S = 600
_FORMAT_3_SINCE = 5  # the migration
# A new total makes what was derived stale, just as a new way of counting does.
_DERIVATION = zlib.crc32(f"{DERIVATION_VERSION} {' '.join(METRICS)}".encode()) >> 1


@contextmanager
def open_history(path: Path, write: bool = False) -> Iterator[History]:
    """Hold the history for a short while. Reading one that does not exist creates nothing."""
    try:
        opened = _on_disk(path, write) if write or path.exists() else _in_memory()
        with opened as connection, _interruptible(connection):
            yield History(connection)
    except duckdb.Error as error:
        raise _explain(path, error) from error


@contextmanager
def _interruptible(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """On Ctrl-C, DuckDB waits for its threads without stopping them, and then raises an error of its own."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    pressed = threading.Event()

    def interrupt(*_: object) -> None:
        pressed.set()
        connection.interrupt()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if pressed.is_set():
            raise KeyboardInterrupt


def _lock(path: Path, write: bool) -> AbstractContextManager[object]:
    # DuckDB fails at once on a conflict, even between a reader and a writer, so all queue up here.
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (write or os.access(path.parent, os.W_OK)):
        return nullcontext()
    try:
        return FileLock(f"{path.resolve()}.lock").acquire(timeout=LOCK_WAIT_S, poll_interval=0.02)
    except Timeout as error:
        raise UnavailableError(
            f"{path}: another perfwatch has held it for {LOCK_WAIT_S} s. Let that one finish, then retry."
        ) from error


def _in_memory() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_CONFIG)
    _migrate(connection, applied=0)
    return connection


@contextmanager
def _on_disk(path: Path, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    with _lock(path, write):
        if not path.exists():
            _create(path)
        with path.open("rb") as file:
            if file.read(12)[8:] != b"DUCK":
                raise _damaged(path, "it is not a DuckDB file")
        with _attach(path, write) as connection:
            applied, derivation = _versions(connection, path)
            if (applied, derivation) == (len(_migrations()), _DERIVATION):
                yield connection
                return
        with _attach(path, write=True) as connection:
            _migrate(connection, applied)
        with _attach(path, write) as connection:
            yield connection


@contextmanager
def _attach(path: Path, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    # Small row groups keep what a checkpoint rewrites after each run small.
    options = "ROW_GROUP_SIZE 2048, STORAGE_VERSION 'v1.2.0'" if write else "READ_ONLY"
    # Opened directly, the file's own name would become a catalog's, and could clash with a schema's.
    with duckdb.connect(config=_CONFIG) as connection:
        connection.execute(
            f"ATTACH {sql_string(str(path.absolute()))} AS history (TYPE duckdb, {options}); USE history"
        )
        yield connection


def sql_string(text: str) -> str:
    """A literal, for the few statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def _create(path: Path) -> None:
    # A kill halfway must not leave a file under the real name that DuckDB would refuse.
    draft = Path(f"{path}.new")
    for leftover in (draft, Path(f"{draft}.wal")):
        leftover.unlink(missing_ok=True)
    with _attach(draft, write=True) as connection:
        _migrate(connection, applied=0)
        connection.execute("CHECKPOINT")
    # The log of a file that was moved away must not be replayed into this one.
    with suppress(FileNotFoundError):
        Path(f"{path}.wal").replace(f"{path}.wal.orphaned")
    draft.replace(path)


def _versions(connection: duckdb.DuckDBPyConnection, path: Path) -> tuple[int, int | None]:
    try:
        ((format_version, derivation_version),) = connection.execute("FROM store.versions").fetchall()
    except (duckdb.CatalogException, duckdb.BinderException) as error:
        raise UnavailableError(
            f"{path}: a DuckDB file, but not a perfwatch history. It was left alone; give --db another path."
        ) from error
    if format_version > len(_migrations()):
        raise UnavailableError(
            f"{path}: has format version {format_version}, and this perfwatch reads up to "
            f"{len(_migrations())}. Upgrade perfwatch."
        )
    return format_version, derivation_version


def _migrations() -> list[Path]:
    return sorted(SCHEMAS.glob("[0-9]*.sql"))


def _migrate(connection: duckdb.DuckDBPyConnection, applied: int) -> None:
    with transaction(connection):
        for migration in _migrations()[applied:]:
            connection.execute(migration.read_text(encoding="utf-8"))
        connection.execute(totals_schema())
        if 0 < applied < _FORMAT_3_SINCE:
            History(connection).upgrade_runs(to_format_3)
        History(connection).derive_again()
        connection.execute(
            f"UPDATE store.versions SET format_version = {len(_migrations())}, "
            f"derivation_version = {_DERIVATION}"
        )


def _explain(path: Path, error: duckdb.Error) -> UnavailableError:
    cause = str(error).partition("\n")[0].rstrip(".")
    # DuckDB has one type for all these, and passes on the system's error code only as its text.
    codes = {code for code in errno.errorcode if f": {os.strerror(code)}" in cause}
    if codes & {errno.ENOSPC, errno.EFBIG, errno.EDQUOT} or "Could not write" in cause:
        return UnavailableError(
            f"{path}: cannot be written ({cause}). Stored runs are safe: free space and retry."
        )
    if "Could not set lock" in cause:
        return UnavailableError(f"{path}: another program has it open ({cause}). Close that one and retry.")
    if codes & {errno.EACCES, errno.EPERM, errno.EROFS}:
        return UnavailableError(f"{path}: {cause}. Check its permissions, or give --db another path.")
    if isinstance(error, duckdb.OutOfMemoryException):
        return UnavailableError(f"{path}: {cause}. Free some memory and retry.")
    return _damaged(path, cause)


def _damaged(path: Path, cause: str) -> UnavailableError:
    return UnavailableError(
        f"{path}: the history cannot be read ({cause}). It was left as it is. To rebuild it, move it aside "
        "and run `perfwatch pull --all`, or ingest the exports again."
    )
