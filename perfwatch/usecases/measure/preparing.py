"""Put a model's files in place: run its `prepare` once, or take what that made before from the cache."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from perfwatch.errors import InputError, PerfwatchError
from perfwatch.history.git import Repository
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.build.plugins import find_plugins
from perfwatch.runners.build.prepare import prepare
from perfwatch.runners.build.source import hash_files, read_source
from perfwatch.runners.command.outside import words_of
from perfwatch.runners.protocol import Job, Say
from perfwatch.runs.run import digest

_BY_PRODUCT = re.compile(r"__pycache__/|\.egg-info/|(^|/)\.perfwatch/")
_OUTSIDE = ".perfwatch-outside"


class Preparer:
    def __init__(self, cache: EngineCache) -> None:
        self._cache = cache
        self._began_ns: dict[tuple[Path, str], int] = {}  # of each command that has run, by its folder
        self._as_written: dict[tuple[Path, str], Job] = {}

    def prepared(self, job: Job, say: Say) -> Job:
        if not job.model.prepare:
            return job
        command = job.folder, job.model.prepare
        kept = self._cache.prepared(_products_key(job)) if job.model.sources else None
        if command not in self._began_ns and kept and kept.is_dir():
            say("its `sources` are unchanged, so `prepare` is not run")
            shutil.copytree(kept, job.folder, dirs_exist_ok=True)
            return job
        if command not in self._began_ns or (job.old_tree and _lies_outside(job)):
            self._as_written[command] = job
            job = self._run(job, say)
        # An old commit's ran with today's packages, so it may not be what its sources stand for.
        if kept and not kept.is_dir() and not job.old_tree:
            self._keep_products(job, kept)
        return replace(job, was_left_in_place=self._was_left_in_place(job))

    def draws_at_random(self, job: Job, say: Say) -> bool:
        """Whether `prepare` gives another model each time. It is run again to see."""
        from perfwatch.runners.build.recipe import graph_hash

        written, file = self._as_written.get((job.folder, job.model.prepare or "")), model_file(job)
        if not (written and file and job.old_tree and file.is_relative_to(job.old_tree.root)):
            return False
        say("checking whether `prepare` draws weights at random")
        first = graph_hash(read_source(file).files)
        file.unlink()
        self._run(written, say)
        return graph_hash(read_source(file).files) != first

    def _run(self, job: Job, say: Say) -> Job:
        with self._cache.scratch() as scratch:
            began_ns = scratch.stat().st_mtime_ns  # by the file system's clock, which lags behind ours
            if not (job.old_tree and _lies_outside(job)):
                prepare(job, say)
            else:
                job = _prepared_aside(job, job.old_tree.root / _OUTSIDE, scratch, began_ns, say)
        self._began_ns[job.folder, job.model.prepare or ""] = began_ns
        return job

    def _was_left_in_place(self, job: Job) -> bool:
        file, began_ns = model_file(job), self._began_ns[job.folder, job.model.prepare or ""]
        return bool(
            file and file.is_file() and file.stat().st_ctime_ns < began_ns and _untracked(job, [file])
        )

    def _keep_products(self, job: Job, kept: Path) -> None:
        """Only where they are all that `prepare` is known to make, and can be put back."""
        with suppress(PerfwatchError, OSError), self._cache.scratch() as scratch:
            products = _untracked(job, _named_files(job))
            is_wrapper_tracked = job.model.engine and job.path(job.model.engine) not in products
            if not products or is_wrapper_tracked or self._was_left_in_place(job):
                return
            if not all(file.is_relative_to(job.folder) for file in products):
                return
            for file in products:
                copy = scratch / "products" / file.relative_to(job.folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
            kept.parent.mkdir(exist_ok=True)
            (scratch / "products").rename(kept)


def model_file(job: Job) -> Path | None:
    written = job.model.prebuilt_engine or job.model.onnx or job.model.engine
    return Path(os.path.normpath(job.path(written))) if written else None


def hash_sources(job: Job) -> str:
    """Of the files that `sources` names, as they are now. Without it, of all that git tracks."""
    repository = Repository.find(job.folder)
    if repository is None:
        raise InputError(f"`sources` needs a git repository, and {job.folder} is in none. Remove it.")
    folder = job.folder.resolve().relative_to(repository.root.resolve())
    names: set[str] = set()
    for pattern in job.model.sources:
        if not (found := repository.files(os.path.normpath(folder / pattern), with_new=True)):
            raise InputError(f"`sources` has {pattern!r}, which names no file of git's. Correct it.")
        names.update(found)
    if names and job.model.is_program:  # whatever `sources` says, the files that its commands name count
        commands = [job.model.command, *(workload.command for workload in job.model.workloads.values())]
        named = {os.path.normpath(folder / word) for command in commands for word in words_of(command or "")}
        names.update(
            name
            for name in repository.files(".")
            if not named.isdisjoint((name, *map(str, Path(name).parents[:-1])))
        )
    files = {name: repository.root / name for name in names or repository.files(".")}
    return digest({name: hash_files([path]) for name, path in files.items() if path.is_file()})


def _products_key(job: Job) -> str:
    model = job.model
    named = model.onnx, model.engine, model.plugins, model.trtexec_args, model.input_data, model.reference
    return digest((hash_sources(job), _hash_ignored_sources(job), model.prepare, named, model.timing_cache))


def _hash_ignored_sources(job: Job) -> dict[str, str]:
    """Such as a checkpoint that an earlier step fetched. Caches and the model itself are left out."""
    repository, own = Repository.find(job.folder), model_file(job)
    assert repository is not None
    folder = job.folder.resolve().relative_to(repository.root.resolve())
    patterns = (os.path.normpath(folder / pattern) for pattern in job.model.sources)
    files = {
        name: repository.root / name for pattern in patterns for name in repository.ignored_files(pattern)
    }
    return {
        name: hash_files([path])
        for name, path in files.items()
        if path.is_file() and not (_BY_PRODUCT.search(name) or (own and str(path).startswith(str(own))))
    }


def _named_files(job: Job) -> list[Path]:
    """All that measuring it reads."""
    from perfwatch.runners.build.plugins import files_named_by
    from perfwatch.runners.input_data import data_files

    model, plugins = job.model, find_plugins(job)
    references = model.reference if isinstance(model.reference, list) else [model.reference]
    files = [
        job.path(name)
        for name in (model.onnx, model.engine, model.timing_cache, *references)
        if isinstance(name, str)
    ]
    files += [data for file in files if file.suffix == ".onnx" for data in read_source(file).files[1:]]
    files += [*plugins.named, *filter(job.holds, plugins.libraries.values()), *files_named_by(job, "--calib")]
    for variant in [model.for_workload(name) for name in model.workloads] or [model]:
        files += data_files(replace(job, model=variant))
    return list(dict.fromkeys(Path(os.path.normpath(file)) for file in files))


def _untracked(job: Job, files: list[Path]) -> list[Path]:
    repository = Repository.find(job.folder)
    tracked = {(repository.root / name) for name in repository.files(".")} if repository else set()
    return [file for file in files if file not in tracked]


def _lies_outside(job: Job) -> bool:
    file = model_file(job)
    return bool(job.old_tree and file and not file.is_relative_to(job.old_tree.root))


def _prepared_aside(job: Job, aside: Path, scratch: Path, began_ns: int, say: Say) -> Job:
    """An old commit's `prepare` writes over today's model. Take what it wrote, and put today's back."""
    file = model_file(job)
    assert file is not None
    with _restored(_with_external_data(file), scratch):
        prepare(job, say)
        if not file.is_file() or file.stat().st_ctime_ns < began_ns:
            return job
        copy = aside / digest(str(file)) / file.name
        for made in _with_external_data(file):
            (target := copy.parent / made.relative_to(file.parent)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(made, target)
    setting = "onnx" if job.model.onnx and not job.model.prebuilt_engine else "engine"
    return replace(job, model=replace(job.model, **{setting: str(copy)}))


def _with_external_data(file: Path) -> list[Path]:
    with suppress(InputError):
        return read_source(file).files
    return [file] if file.is_file() else []


@contextmanager
def _restored(files: list[Path], scratch: Path) -> Iterator[None]:
    copies = {file: Path(shutil.copy2(file, scratch / str(number))) for number, file in enumerate(files)}
    before = {file: file.stat().st_ctime_ns for file in files}
    try:
        yield
    finally:
        for file, copy in copies.items():
            if not file.exists() or file.stat().st_ctime_ns != before[file]:
                shutil.copy2(copy, file)
