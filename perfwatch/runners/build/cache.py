"""Built engines, timing caches, outputs and prepared files. The least recently used go first."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock, Timeout

from perfwatch.errors import UnavailableError
from perfwatch.runners.build.source import hash_files
from perfwatch.settings.machine import MachineSettings

_ENGINE = "engine"
_RECORD = "record.json"
_BESIDE = "beside"
_HELD = ".held"
_KEY = re.compile("[0-9a-f]{32}")
_ABANDONED_S = 7 * 24 * 3600  # the longest `timeout_s`


class CachedEngine(NamedTuple):
    key: str
    path: Path
    hash: str
    size_bytes: int
    build_s: float
    had_timing_cache: bool | None


class _BuildNote(msgspec.Struct):
    hash: str
    build_s: float
    had_timing_cache: bool | None = None


def cache_folder(machine: MachineSettings, settings_dir: Path) -> Path:
    """Outside the checkout by default, since CI cleans that before each job."""
    if named := os.environ.get("PERFWATCH_CACHE_DIR"):
        return Path(named).expanduser().absolute()
    if machine.cache_dir:
        return settings_dir / Path(machine.cache_dir).expanduser()
    if base := os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"):
        return Path(base, "perfwatch").absolute()
    tools = os.environ.get("RUNNER_TOOL_CACHE", "")
    if Path.home() == Path("/github/home") and os.access(tools, os.W_OK):
        # GitHub empties a job container's home after each job. Images run as different users.
        return Path(tools, f"perfwatch-cache-{os.getuid()}")
    return Path.home() / ".cache" / "perfwatch"


def make_folder(folder: Path) -> None:
    """One inside the cache. A container's user often has no home to hold the default."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UnavailableError(
            f"{folder}: cannot be made ({error.strerror}). Set PERFWATCH_CACHE_DIR to a folder that can."
        ) from error


def kept_plugins(engine: Path) -> Path:
    return engine.parent / _BESIDE / "plugins"


def kept_model(engine: Path) -> Path:
    """Its ONNX file without the weights, which tells the inputs' types."""
    return engine.parent / _BESIDE / "model.onnx"


class EngineCache:
    def __init__(self, folder: Path) -> None:
        self._engines = folder / "engines"
        self._timing = folder / "timing"
        self._outputs = folder / "outputs"
        self._prepared = folder / "prepared"
        self._scratch = folder / "scratch"

    def find(self, key: str) -> CachedEngine | None:
        """None also where the entry is damaged."""
        if not _KEY.fullmatch(key):  # it may come from a pulled run
            return None
        entry = self._engines / key
        try:
            record = msgspec.json.decode((entry / _RECORD).read_bytes(), type=_BuildNote)
            files = _engine_files(entry)
            if hash_files(files) != record.hash:
                return None
            size = sum(file.stat().st_size for file in files)
        except (OSError, msgspec.DecodeError):
            return None
        with suppress(OSError):
            os.utime(entry)
        return CachedEngine(key, entry / _ENGINE, record.hash, size, record.build_s, record.had_timing_cache)

    def timing_cache(self, timing_key: str) -> Path:
        return self._timing / timing_key

    def add(
        self, key: str, timing_key: str, build: Callable[[Path, Path], None], pinned: Path | None = None
    ) -> CachedEngine:
        """Call `build(engine, timing_cache)`. Nothing of a failed build is kept.

        With `pinned`, the build gets a copy of that timing cache, and what it adds is dropped.
        """
        kept_timing = self.timing_cache(timing_key)
        with self.scratch() as scratch:
            entry, timing = scratch / "entry", scratch / "timing.cache"
            entry.mkdir()
            with suppress(FileNotFoundError):
                shutil.copyfile(pinned or kept_timing, timing)
            had_timing_cache = timing.exists()
            began = time.monotonic()
            build(entry / _ENGINE, timing)
            build_s = round(time.monotonic() - began, 3)
            files = _engine_files(entry)
            record = _BuildNote(hash_files(files), build_s, had_timing_cache)
            size = sum(file.stat().st_size for file in files)
            (entry / _RECORD).write_bytes(msgspec.json.encode(record))
            if timing.exists() and not pinned:
                self._timing.mkdir(exist_ok=True)
                timing.replace(kept_timing)
            # A job on another GPU of the same model may have been quicker, and be using its engine.
            if rival := self.find(key):
                return rival
            self._engines.mkdir(exist_ok=True)
            shutil.rmtree(self._engines / key, ignore_errors=True)
            entry.rename(self._engines / key)
        return CachedEngine(key, self._engines / key / _ENGINE, record.hash, size, build_s, had_timing_cache)

    def prepared(self, key: str) -> Path:
        """A folder for what a `prepare` command made. It may not exist yet."""
        with suppress(OSError):
            os.utime(self._prepared / key)
        return self._prepared / key

    def discard(self, engine: CachedEngine) -> None:
        shutil.rmtree(engine.path.parent, ignore_errors=True)

    def rekey(self, engine: CachedEngine, key: str) -> None:
        """Where that key has an engine already, it stays."""
        if not self.find(key):
            shutil.rmtree(self._engines / key, ignore_errors=True)
            engine.path.parent.rename(self._engines / key)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that a containerised trtexec can see too, since the cache is mounted."""
        make_folder(self._scratch)
        with (
            tempfile.TemporaryDirectory(prefix="job-", dir=self._scratch, ignore_cleanup_errors=True) as name,
            FileLock(Path(name, _HELD)),
        ):
            yield Path(name)

    def has_in_scratch(self, paths: Iterable[Path]) -> bool:
        scratch = self._scratch.resolve()
        return any(path.is_relative_to(scratch) for path in paths)

    def trim(self, size_gib: float) -> None:
        """Remove only what this class made: the folder may hold other things."""
        entries = [
            path
            for folder in (self._engines, self._timing, self._outputs, self._prepared)
            for path in folder.glob("*")
        ]
        room = size_gib * 2**30
        for path in sorted((path for path in entries if _KEY.fullmatch(path.name)), key=_age_s):
            with suppress(OSError):
                size = sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
                if size <= room:
                    room -= size
                elif path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        for path in self._scratch.glob("job-*"):
            if _is_abandoned(path):
                shutil.rmtree(path, ignore_errors=True)


def _engine_files(entry: Path) -> list[Path]:
    return sorted(file for file in entry.iterdir() if file.name not in (_RECORD, _BESIDE))


def _is_abandoned(scratch: Path) -> bool:
    """The system lets go of a lock when its holder dies, however that happens."""
    if not (scratch / _HELD).exists():
        return _age_s(scratch) > _ABANDONED_S
    try:
        with FileLock(scratch / _HELD, timeout=0):
            return True
    except (Timeout, OSError):
        return False


def _age_s(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return 0
