"""Where a command works: the repository, its settings and its history."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from perfwatch.errors import InputError
from perfwatch.history.ancestry import Ancestry, MainBranch
from perfwatch.history.git import FULL_SHA, Repository, without_credentials
from perfwatch.history.origin import commit_from_ci
from perfwatch.runs.run import Commit
from perfwatch.settings.accepted import ACCEPTED_FILE, Acceptance, AcceptedFile
from perfwatch.settings.project import SETTINGS_FILE, Settings
from perfwatch.settings.toml import parse_toml, read_toml
from perfwatch.textfile import decode_text

if TYPE_CHECKING:
    from perfwatch.history.store import History

STATE_FOLDER = ".perfwatch"
PathLike = str | os.PathLike[str]
T = TypeVar("T")


class RemoteAddress(NamedTuple):
    address: str

    @classmethod
    def of(cls, written: str, folder: Path) -> "RemoteAddress":
        """A relative path starts at `folder`."""
        is_path = not ("://" in written or written.startswith(("git:", "git@")))
        return cls(str((folder / Path(written).expanduser()).resolve()) if is_path else written)

    @property
    def name(self) -> str:
        """For messages, and for the history to remember it by."""
        return without_credentials(self.address).rstrip("/")


class Workspace:
    def __init__(self, root: Path, repository: Repository | None, db_path: Path, config: Path | None) -> None:
        self.root = root
        self.repository = repository
        self.db_path = db_path
        self.settings_path = config or root / SETTINGS_FILE
        self.settings_dir = self.settings_path.parent
        self.accepted_path = root / ACCEPTED_FILE
        self.queued_behind: dict[str, str] = {}  # an entry of a merge queue, and the commit ahead of it
        self._settings_required = config is not None

    @property
    def named_files(self) -> dict[str, Path]:
        """By flag, the files that another command would not find by itself."""
        usual = Workspace.discover(cwd=self.root)
        named = {"--db": (self.db_path, usual.db_path), "--config": (self.settings_path, usual.settings_path)}
        return {flag: path for flag, (path, default) in named.items() if path != default}

    @classmethod
    def discover(
        cls, db: PathLike | None = None, config: PathLike | None = None, cwd: Path | None = None
    ) -> "Workspace":
        start = (cwd or Path.cwd()).resolve()
        repository = Repository.find(start)
        root = repository.root if repository else start
        db_path = start / (db or os.environ.get("PERFWATCH_DB") or root / STATE_FOLDER / "history.duckdb")
        return cls(root, repository, db_path, start / config if config else None)

    @cached_property
    def settings(self) -> Settings:
        if self._settings_required or self.settings_path.exists():
            return read_toml(self.settings_path, Settings)
        return Settings()

    @cached_property
    def remote(self) -> RemoteAddress | None:
        return RemoteAddress.of(self.settings.remote, self.settings_dir) if self.settings.remote else None

    @property
    def main_branch(self) -> tuple[str | None, list[str]]:
        """Its name and its refs."""
        configured = self.settings.main_branch
        return self.repository.main_branch(configured) if self.repository else (configured, [])

    def ancestry(self, history: "History", start: str | None) -> Ancestry:
        def main() -> MainBranch:
            name = self.main_branch[0]
            return MainBranch(name, history.measured_on(name))

        return Ancestry(start, self.repository, history.parents, main)

    def is_being_edited(self, sha: str) -> bool:
        return self.repository is not None and self.repository.is_dirty() and self.commit().sha == sha

    @cached_property
    def accepted(self) -> list[Acceptance]:
        return read_toml(self.accepted_path, AcceptedFile).accepted if self.accepted_path.exists() else []

    def settings_at(self, sha: str) -> Settings | None:
        """The settings as a commit has them; None if they cannot be read."""
        return self._toml_at(sha, self.settings_path, Settings)

    def accepted_at(self, sha: str) -> list[Acceptance] | None:
        found = self._toml_at(sha, self.accepted_path, AcceptedFile)
        return found.accepted if found else None

    def accepted_by_commit(self, shas: Collection[str]) -> dict[str, list[Acceptance] | None]:
        """Each commit's entries, where git has them. The work tree's stand for the commit checked out."""
        if not self.repository:
            return {}
        names = [name for sha in ("HEAD", *shas) for name in (sha, f"{sha}:{ACCEPTED_FILE}")]
        head, _, *found = self.repository.object_ids(names)
        by_file: dict[str | None, list[Acceptance] | None] = {None: []}
        by_commit = {}
        for sha, file in zip(found[::2], found[1::2], strict=True):
            if sha and file not in by_file:
                by_file[file] = self.accepted_at(sha)
            by_commit[str(sha)] = by_file.get(file)
        return by_commit | {str(head): self.accepted}

    def _toml_at(self, sha: str, path: Path, record_type: type[T]) -> T | None:
        if not self.repository:
            return None
        content = self.repository.read_file(sha, path)
        if content is None:
            return record_type() if self.repository.find_commit(sha) else None
        try:
            return parse_toml(decode_text(content, path), record_type, f"{sha}:{path.name}")
        except InputError:
            return None

    @property
    def state_dir(self) -> Path:
        """`.perfwatch/`, made on first use. It ignores itself in git."""
        folder = self.root / STATE_FOLDER
        folder.mkdir(exist_ok=True)
        ignore = folder / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("*\n", encoding="utf-8")
        return folder

    def history(self, write: bool = False) -> "AbstractContextManager[History]":
        """Open the history. Other processes wait meanwhile, so do nothing slow inside, and do not nest."""
        from perfwatch.history.database import open_history

        if write and self.db_path.parent == self.root / STATE_FOLDER:
            return open_history(self.state_dir / self.db_path.name, write)
        return open_history(self.db_path, write)

    def commits(self, *revisions: str) -> list[Commit]:
        return self.repository.commits([*revisions]) if self.repository else [*map(self.commit, revisions)]

    def commit(self, revision: str = "HEAD") -> Commit:
        if self.repository:
            return self.repository.commit(revision)
        sha = commit_from_ci() if revision == "HEAD" else revision
        if sha and FULL_SHA.fullmatch(sha):
            return Commit(sha=sha)
        raise InputError(
            f"{self.root} is not in a git repository, so {revision!r} names no commit. Work in a checkout, "
            "give a full commit id, or use `perfwatch diff`, which needs no git."
        )
