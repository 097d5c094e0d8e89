"""Put a model's files in place: run its `prepare` once, or take what that made before from the cache."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.errors import InputError
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.build.prepare import prepare
from perfwatch.runners.build.source import read_source
from perfwatch.runners.command.surroundings import named_variables
from perfwatch.runners.command.usage import listed_folders, listing_into, used_files
from perfwatch.runners.protocol import Job, Say
from perfwatch.runs.run import digest
from perfwatch.usecases.measure.listings import globbed_folders
from perfwatch.usecases.measure.products import Products, Usage, model_file, untracked

_INSTALLS = re.compile(r"\b(install|develop|sync)\b")
_OUTSIDE = ".perfwatch-outside"


class _Ran(NamedTuple):
    job: Job  # as it was written
    began_ns: int  # by the file system's clock, which lags behind ours
    ended_ns: int
    usage: Usage | None  # None where an old commit's wrote outside its tree


class Preparer:
    def __init__(self, cache: EngineCache) -> None:
        self._cache = cache
        self._ran: dict[tuple[Path, str], _Ran] = {}  # by folder and command
        self.old_installs: dict[str, Say] = {}  # the models whose old commits may have installed their code

    def prepared(self, job: Job, say: Say) -> Job:
        if not job.model.prepare:
            return job
        command = job.folder, job.model.prepare
        products = Products(self._cache, job) if job.model.sources else None
        is_kept = bool(products and products.are_current())
        if products and is_kept and command not in self._ran:
            say("its `sources` are unchanged, so `prepare` is not run")
            products.put_back()
            return replace(job, prepare_variables=products.variables())
        if command not in self._ran or (job.old_tree and _lies_outside(job)):
            job = self._run(job, say)
        ran = self._ran[command]
        job = replace(job, was_left_in_place=_was_left_in_place(job, ran))
        if ran.usage is None:
            return job
        # An old commit's ran with today's packages, so it may not be what its sources stand for.
        if products and not (is_kept or job.old_tree or job.was_left_in_place):
            products.keep(ran.usage, ran.began_ns)
        # A checkpoint that it downloads is an ingredient, but not the model that it reads back.
        made = {file for file in self.written_among(job, ran.usage.files) if ".onnx" in file.name}
        read = tuple(file for file in ran.usage.files if file not in made)
        return replace(job, prepare_variables=ran.usage.variables, read_by_prepare=read)

    def written_among(self, job: Job, files: Iterable[Path]) -> list[Path]:
        """Those that its `prepare` wrote."""
        ran = self._ran.get((job.folder, job.model.prepare or ""))
        ordinary = (file for file in files if file.is_file() and file.parts[1] not in ("proc", "sys"))
        return [file for file in ordinary if ran and ran.began_ns <= file.stat().st_ctime_ns <= ran.ended_ns]

    def prepare_anew(self, job: Job, say: Say) -> bool:
        """False unless an old commit's files came from the cache, where another commit may have left them."""
        if not (job.old_tree and job.model.prepare) or (job.folder, job.model.prepare) in self._ran:
            return False
        if (file := model_file(job)) and file.is_relative_to(job.old_tree.root):
            file.unlink(missing_ok=True)
        self._run(job, say)
        return True

    def draws_at_random(self, job: Job, say: Say) -> bool:
        """Whether `prepare` gives another model each time. It is run again to see."""
        from perfwatch.runners.build.recipe import graph_hash

        ran, file = self._ran.get((job.folder, job.model.prepare or "")), model_file(job)
        if not (ran and file and job.old_tree and file.is_relative_to(job.old_tree.root)):
            return False
        say("checking whether `prepare` draws weights at random")
        first = graph_hash(read_source(file).files)
        file.unlink()
        self._run(ran.job, say)
        return graph_hash(read_source(file).files) != first

    def _run(self, written: Job, say: Say) -> Job:
        job, usage = written, None
        if job.old_tree and _INSTALLS.search(job.model.prepare or ""):
            self.old_installs[job.name] = say
        with self._cache.scratch() as scratch:
            began_ns = scratch.stat().st_mtime_ns
            if job.old_tree and _lies_outside(job):
                job = _prepared_aside(job, job.old_tree.root / _OUTSIDE, scratch, began_ns, say)
            else:
                prepare(job, say, listing_into(scratch, job, is_survey=True))
                usage = _usage_of(job, scratch)
            (scratch / "ended").touch()
            ended_ns = (scratch / "ended").stat().st_mtime_ns
        self._ran[job.folder, job.model.prepare or ""] = _Ran(written, began_ns, ended_ns, usage)
        return job


def _usage_of(job: Job, scratch: Path) -> Usage:
    files, command = used_files(scratch), job.model.prepare
    folders = (*listed_folders(scratch), *globbed_folders(job, command))
    return Usage(files, folders, tuple(sorted(named_variables(replace(job, used_files=files), command))))


def _was_left_in_place(job: Job, ran: _Ran) -> bool:
    file = model_file(job)
    return bool(file and file.is_file() and file.stat().st_ctime_ns < ran.began_ns and untracked(job, [file]))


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
