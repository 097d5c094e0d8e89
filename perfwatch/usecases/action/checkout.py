"""Make the action's checkout of depth 1 fit to be judged: its baseline, its ancestry and its history."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from perfwatch.gate.verdict import Judgement
from perfwatch.github.credentials import git_variables
from perfwatch.github.inputs import Inputs
from perfwatch.github.state import ActionState
from perfwatch.history.git import Repository
from perfwatch.settings.project import Settings
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.judge.compare import CompareRequest, compare
from perfwatch.usecases.share import transfer
from perfwatch.usecases.workspace import RemoteAddress, Workspace

DEFAULT_REMOTE = "git:perfwatch-data"
# In commits. Records name their parents, so the first is enough where every commit was measured.
_DEPTHS = (2, 200, 2_000)
_LAST_RESORT_DEPTH = 50_000  # only for a baseline, never just to learn the noise


def with_main_branch(settings: Settings, default_branch: str | None) -> Settings:
    return replace(settings, main_branch=settings.main_branch or default_branch)


def find_workspace(inputs: Inputs) -> Workspace:
    """The repository is the one that holds the settings, so a checkout may lie in a subfolder."""
    config = Path(inputs.config).absolute() if inputs.config else None
    return Workspace.discover(config=config, cwd=config.parent if config else None)


def open_workspace(state: ActionState) -> Workspace:
    os.environ.update(state.event.variables)
    workspace = find_workspace(state.inputs)
    workspace.settings = with_main_branch(workspace.settings, state.event.default_branch)
    return workspace


class ActionCheckout:
    """A workspace that may reach its origin. It puts the token in this process's environment."""

    def __init__(self, state: ActionState, say: Callable[[str], None]) -> None:
        self._event, self._inputs, self._say = state.event, state.inputs, say
        self.workspace = workspace = open_workspace(state)
        self.head = workspace.commit()
        named = state.inputs.remote or workspace.settings.remote
        self.remote = transfer.remote_address(workspace, state.inputs.remote) if named else DEFAULT_REMOTE
        workspace.remote = RemoteAddress.of(self.remote, Path.cwd())
        if workspace.repository:
            _sign_in(workspace.repository)

    @property
    def _is_trial_merge(self) -> bool:
        return self.head.parents[1:] == (self._event.proposed_sha,)

    def base(self) -> str | None:
        """None leaves it to `compare`: the first parent on the main branch, elsewhere the merge base."""
        event, repository = self._event, self.workspace.repository
        if repository is None:
            return event.base_sha
        if not event.is_proposal:
            return None
        if self._is_trial_merge:
            return self.head.parents[0]
        if event.pull_request is None:
            return event.base_sha
        # The author's own commit was checked out, and lacks what the target has gained since.
        return repository.merge_base(self.head.sha, [f"refs/remotes/origin/{event.target_branch}"])

    def reach_target(self) -> None:
        """Fetch the branch that HEAD is measured against, as far as their merge base."""
        repository = self.workspace.repository
        target = self._event.target_branch or self.workspace.settings.main_branch
        if repository is None or target is None or repository.branch() == target:
            self._deepen(_DEPTHS[0])
            return
        tracking = f"refs/remotes/origin/{target}"
        for depth in (*_DEPTHS, _LAST_RESORT_DEPTH):
            options = [f"--depth={depth}"] if repository.is_shallow else []
            fetched = repository.fetch(*options, f"+refs/heads/{target}:{tracking}")
            self._deepen(depth)
            if not fetched or not repository.is_shallow or repository.merge_base(self.head.sha, [tracking]):
                return

    def _deepen(self, depth: int) -> None:
        # Not --deepen, which does nothing for a trial merge that a newer one has replaced.
        repository = self.workspace.repository
        if repository is None:
            return
        for sha in filter(None, (self.head.sha, self.base())):
            wanted = depth if sha == self.head.sha else depth - 1
            if repository.is_shallow and len(repository.first_parents(sha, wanted)) < wanted:
                repository.fetch(f"--depth={wanted}", sha)

    def pull(self) -> None:
        pulled = self._pull_once()
        for depth in _DEPTHS[1:]:
            if pulled.cut_short:
                self._say(f"Deepening the checkout to {depth:,} commits.")
                self._deepen(depth)
                pulled = self._pull_once()
        for message in pulled.damaged:
            self._say(message)
        self._fetch_baselines()

    def _fetch_baselines(self) -> None:
        """Those beyond the clone's edge. The measuring step may rebuild one, and has no token to fetch it."""
        workspace, repository, base = self.workspace, self.workspace.repository, self.base()
        if repository is None or not repository.is_shallow:
            return
        with workspace.history() as history:
            model, gpu = history.current_names(self._inputs.model, self._inputs.gpu)
            ancestors = Ancestors(workspace, history, self.head, workspace.commit(base) if base else None)
            judged = {
                series[:2]
                for series in history.series()
                if model in (None, series.model) and gpu in (None, series.gpu)
            }
            nearest = {run.commit.sha for names in judged for run in ancestors.nearest(*names)}
        for sha in nearest:
            if not repository.find_commit(sha):
                repository.fetch("--depth=1", sha)

    def _pull_once(self) -> transfer.Transfer:
        pulled = transfer.pull(self.workspace, self.remote, self.base(), gpu=self._inputs.gpu)
        self._say(f"Pulled {pulled.runs} run(s).")
        return pulled

    def judge(self) -> Judgement:
        # Pulled again: the baseline's own job may have ended while this one measured.
        self.pull()
        inputs = self._inputs
        request = CompareRequest(self.base(), "HEAD", inputs.model, inputs.gpu, inputs.require_baseline)
        judgement = compare(self.workspace, request)
        if any(comparison.cut_short for comparison in judgement.comparisons):
            self._deepen(_LAST_RESORT_DEPTH)
            self._pull_once()
            return compare(self.workspace, request)
        return judgement

    def push(self) -> None:
        # What the legs measured counts as pulled here, so a gathering job sends all that it has.
        commit = None if self._inputs.mode in ("gather", "bisect") else self.head.sha
        self._say(f"Pushed {transfer.push(self.workspace, self.remote, commit).runs} run(s).")


def _sign_in(repository: Repository) -> None:
    os.environ["GIT_TERMINAL_PROMPT"] = "0"
    listed = repository.ask("config", "-z", "--get-regexp", r"^http\.(.*\.)?extraheader$") or ""
    headers = [entry.partition("\n")[::2] for entry in listed.split("\0")]
    os.environ.update(git_variables(repository.ask("remote", "get-url", "origin") or "", headers))
