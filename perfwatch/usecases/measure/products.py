"""What a `prepare` made, kept in the cache for the commits that touch none of its sources."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from perfwatch.errors import PerfwatchError
from perfwatch.history.git import Repository
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.build.plugins import find_plugins
from perfwatch.runners.build.source import read_source
from perfwatch.runners.command.file_kinds import holds_weights
from perfwatch.runners.command.packages import packages_of
from perfwatch.runners.command.surroundings import hash_prepare_variables
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest
from perfwatch.usecases.measure.listings import entries, names_in_project
from perfwatch.usecases.measure.named_files import read_unseen
from perfwatch.usecases.measure.sources import (
    hash_ignored_sources,
    hash_named,
    hash_sources,
    repository_of,
    tracked_among,
)

_INGREDIENTS = ".perfwatch-ingredients.json"


class Usage(NamedTuple):
    """What `prepare` was seen to use, since a list of `sources` is easily incomplete."""

    files: tuple[Path, ...]
    folders: tuple[Path, ...]  # that it listed
    variables: tuple[str, ...]  # their names


class _Ingredients(Struct):
    """That usage, as it is kept beside the products."""

    files: list[str]  # from the repository's root
    files_hash: str
    modules: list[str]  # one of each installed package
    packages_hash: str
    folders: list[str]
    own_entries: list[str]  # of those folders: what `prepare` wrote, which a fresh checkout lacks
    entries_hash: str
    variables: tuple[str, ...]
    variables_hash: str


class Products:
    def __init__(self, cache: EngineCache, job: Job) -> None:
        model = job.model
        named = model.onnx, model.engine, model.plugins, model.trtexec_args, model.input_data, model.reference
        sources = hash_sources(job), hash_ignored_sources(job, model_file(job))
        self._kept = cache.prepared(digest((sources, model.prepare, named, model.timing_cache)))
        self._cache, self._job, self._repository = cache, job, repository_of(job)

    def are_current(self) -> bool:
        """An old commit's are truest as they were made, with the packages and variables of its day."""
        try:
            used = self._kept_ingredients()
        except (OSError, msgspec.DecodeError):
            return False
        root = self._repository.root
        if used.files_hash != hash_named(root, used.files):
            return False
        if used.entries_hash != _hash_entries(root, used.folders, used.own_entries):
            return False
        return bool(self._job.old_tree) or (
            used.packages_hash == _hash_packages(used.modules)
            and used.variables_hash == hash_prepare_variables(self._job, used.variables)
        )

    def variables(self) -> tuple[str, ...]:
        """The names of those that `prepare` may have read for the current ones."""
        return self._kept_ingredients().variables

    def _kept_ingredients(self) -> _Ingredients:
        return msgspec.json.decode((self._kept / _INGREDIENTS).read_bytes(), type=_Ingredients)

    def put_back(self) -> None:
        ignore = shutil.ignore_patterns(_INGREDIENTS)
        shutil.copytree(self._kept, self._job.folder, ignore=ignore, dirs_exist_ok=True)

    def keep(self, usage: Usage, began_ns: int) -> None:
        """Only where they are all that `prepare` is known to make, and can be put back."""
        job = self._job
        with suppress(PerfwatchError, OSError), self._cache.scratch() as scratch:
            products = untracked(job, _named_files(job))
            is_wrapper_tracked = job.model.engine and job.path(job.model.engine) not in products
            if not products or is_wrapper_tracked:
                return
            if not all(file.is_relative_to(job.folder) for file in products):
                return
            for file in products:
                copy = scratch / "products" / file.relative_to(job.folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
            ingredients = self._ingredients(usage, began_ns, products)
            (scratch / "products" / _INGREDIENTS).write_bytes(msgspec.json.encode(ingredients))
            self._kept.parent.mkdir(exist_ok=True)
            shutil.rmtree(self._kept, ignore_errors=True)
            (scratch / "products").rename(self._kept)

    def _ingredients(self, usage: Usage, began_ns: int, products: list[Path]) -> _Ingredients:
        root = self._repository.root
        used = [file for file in usage.files if file.stat().st_ctime_ns < began_ns]
        # A product that `make` found up to date is old too, but a fresh checkout lacks it.
        unseen = read_unseen(self._job, self._repository, used, products).difference(products)
        read = [*used, *(file for file in unseen if file.stat().st_ctime_ns < began_ns)]
        weights = (file.relative_to(root) if file.is_relative_to(root) else file for file in read)
        files = sorted({*tracked_among(self._repository, read), *map(str, filter(holds_weights, weights))})
        modules = [min(package.loaded) for package in packages_of(map(str, used))]
        listed = [folder for folder in usage.folders if not folder.is_relative_to(self._job.cache_dir)]
        of_weights = {file.parent for file in used if holds_weights(file) and not file.is_relative_to(root)}
        folders = sorted({*names_in_project(root, listed), *map(str, of_weights.intersection(listed))})
        own = sorted(name for name in entries(root, folders) if (root / name).lstat().st_ctime_ns >= began_ns)
        return _Ingredients(
            files=files,
            files_hash=hash_named(root, files),
            modules=modules,
            packages_hash=_hash_packages(modules),
            folders=folders,
            own_entries=own,
            entries_hash=_hash_entries(root, folders, own),
            variables=usage.variables,
            variables_hash=hash_prepare_variables(self._job, usage.variables),
        )


def _hash_entries(root: Path, folders: Sequence[str], own: Sequence[str]) -> str:
    return digest(sorted(entries(root, folders).difference(own)))


def _hash_packages(modules: Sequence[str]) -> str:
    return digest([package.contents_hash for package in packages_of(modules)])


def model_file(job: Job) -> Path | None:
    written = job.model.prebuilt_engine or job.model.onnx or job.model.engine
    return Path(os.path.normpath(job.path(written))) if written else None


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


def untracked(job: Job, files: list[Path]) -> list[Path]:
    repository = Repository.find(job.folder)
    tracked = {(repository.root / name) for name in repository.files(".")} if repository else set()
    return [file for file in files if file not in tracked]
