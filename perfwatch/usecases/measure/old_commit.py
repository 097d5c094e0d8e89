"""A commit outside the checkout, for a baseline, `run --commits` and `bisect`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.errors import InputError, PerfwatchError, UnavailableError
from perfwatch.history.git import FULL_SHA, Repository
from perfwatch.history.scratch_clone import check_out
from perfwatch.runners.build.cache import EngineCache, cache_folder
from perfwatch.runners.build.old_tree import moved_command, moved_path, variables_for
from perfwatch.runners.protocol import Job, OldTree
from perfwatch.settings.machine import MachineSettings
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.project import Settings
from perfwatch.settings.toml import read_toml
from perfwatch.usecases.measure.jobs import Request, choose_jobs
from perfwatch.usecases.workspace import Workspace


class OldCommit(NamedTuple):
    workspace: Workspace
    sha: str
    tree: Path
    settings: Settings  # its own

    @classmethod
    def unopened(cls, workspace: Workspace, sha: str) -> "OldCommit":
        """For what its settings alone tell. Its paths lead into the checkout."""
        settings = workspace.settings_at(sha) if FULL_SHA.fullmatch(sha) else None
        return cls(workspace, sha, workspace.root, settings or Settings())

    def table_of(self, model: str) -> str:
        own = self.settings.table_of(model)
        return own if own in self.settings.models else self.workspace.settings.table_of(model)

    def jobs(self, request: Request) -> list[Job]:
        """Its own models, unless the request names one or it has none."""
        own = [name for name, model in self.settings.models.items() if model.is_measured]
        if request.onnx or request.model or not own:
            own = [job.name for job in choose_jobs(self.workspace, request)]
        return [self.job(name, request) for name in own]

    def job(self, name: str, request: Request) -> Job:
        """The model as the commit describes it, else as today's settings do, on today's machine."""
        workspace, is_open = self.workspace, self.tree != self.workspace.root
        folder = _settings_dir(workspace, self.tree) if is_open else workspace.settings_dir
        today = workspace.settings.models.get(name, ModelSettings())
        model = self.settings.models.get(name, today)
        file = model.engine or model.onnx
        if not model.is_measured:
            model = today
        elif (
            file and not model.prepare and file in (today.engine, today.onnx) and not (folder / file).exists()
        ):
            model = replace(model, prepare=today.prepare)
        model = request.applied_to(model, workspace.settings_dir)
        cache_dir = cache_folder(workspace.settings.runner, workspace.settings_dir)
        job = Job(
            name=name, model=model, machine=workspace.settings.runner, folder=folder, cache_dir=cache_dir
        )
        if "trtexec" in job.backend.honours:
            job = replace(job, machine=self._with_own_trtexec(job))
        if not is_open:
            return job
        tree = OldTree(self.tree, workspace.root)
        return replace(
            job, model=_moved(model, tree, self._outside), old_tree=tree, variables=variables_for(tree)
        )

    def _outside(self, written: str) -> str:
        """A relative path that leaves the repository starts from the checkout, and not from our copy."""
        path = Path(os.path.normpath(self.workspace.settings_dir / Path(written).expanduser()))
        return written if path.is_relative_to(self.workspace.root) else str(path)

    def _with_own_trtexec(self, job: Job) -> MachineSettings:
        """The one that its settings name, where that can still be found. Else today's."""
        from perfwatch.runners.trtexec.program import find_trtexec, written_words

        if self.settings != Settings():
            own = replace(job.machine, trtexec=self.settings.runner.trtexec)
            with suppress(PerfwatchError):
                find_trtexec(own, job.folder)
                return own
        folder = self.workspace.settings_dir
        program, words = find_trtexec(job.machine, folder)[0], written_words(job.machine, folder)
        is_in_checkout = words and Path(program).is_relative_to(self.workspace.root)
        return replace(job.machine, trtexec=[program, *words[1:]]) if is_in_checkout else job.machine

    def describe(self, error: object) -> str:
        """Without the folder, which is gone by the time that anybody reads it."""
        short = self.sha[:7]
        return str(error).replace(f"{self.tree}{os.sep}", f"{short}:").replace(str(self.tree), short)

    def named(self, error: PerfwatchError) -> UnavailableError:
        return UnavailableError(self.describe(error.message), error.outside)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except PerfwatchError as error:
            raise self.named(error) from error


def _moved(model: ModelSettings, tree: OldTree, located: Callable[[str], str]) -> ModelSettings:
    def moved(written: str | None) -> str | None:
        return written and moved_path(tree, located(written))

    onnx, engine = moved(model.onnx), moved(model.engine)
    plugins = [moved_path(tree, located(plugin)) for plugin in model.plugins]
    products = [*filter(None, (onnx, engine)), *plugins]

    def in_tree(command: str | None) -> str | None:
        return command and moved_command(tree, command, products)

    return replace(
        model,
        onnx=onnx,
        engine=engine,
        plugins=plugins,
        prepare=in_tree(model.prepare),
        evaluate=in_tree(model.evaluate),
        command=in_tree(model.command),
    )


def repository_of(workspace: Workspace) -> Repository:
    """Raises where no other commit than the one checked out can be measured."""
    if workspace.repository is None:
        raise InputError(f"{workspace.root} is not a git checkout, so it has no other commits. Work in one.")
    if not workspace.settings_dir.resolve().is_relative_to(workspace.root):
        raise InputError(
            f"{workspace.settings_path} is outside the repository, so its paths name no commit's files. "
            "Move it inside; it need not be committed."
        )
    return workspace.repository


def fetch_if_missing(workspace: Workspace, sha: str) -> None:
    repository = repository_of(workspace)
    is_id = FULL_SHA.fullmatch(sha)  # it may come from a pulled run
    if not (
        is_id
        and (repository.find_commit(sha) or (repository.is_shallow and repository.fetch("--depth=1", sha)))
    ):
        raise UnavailableError(f"this clone lacks commit {sha[:7]}.")


@contextmanager
def checked_out(workspace: Workspace, sha: str, say: Callable[[str], None]) -> Iterator[OldCommit]:
    repository = repository_of(workspace)
    with EngineCache(cache_folder(workspace.settings.runner, workspace.settings_dir)).scratch() as scratch:
        old = OldCommit(workspace, sha, scratch.resolve() / "tree", Settings())
        check_out(repository, sha, old.tree, say)
        path = _settings_dir(workspace, old.tree) / workspace.settings_path.name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            settings = read_toml(path, Settings) if path.is_file() else Settings()
        except (InputError, OSError) as error:
            raise UnavailableError(old.describe(error)) from error
        yield old._replace(settings=settings)


def _settings_dir(workspace: Workspace, tree: Path) -> Path:
    return tree / workspace.settings_dir.resolve().relative_to(workspace.root)
