"""Which of a checkout's work others can already see. `push` sends runs of nothing else."""

from functools import cached_property

from msgspec.structs import replace

from perfwatch.history.store import History
from perfwatch.runs.run import LOCAL, Run
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.workspace import Workspace


class SharedWork:
    def __init__(self, workspace: Workspace, address: str) -> None:
        self._goes_to_origin = address.startswith("git:")
        self._workspace, self._repository = workspace, workspace.repository

    def holds(self, run: RunSummary, history: History) -> bool:
        """CI measures only what reached the server, though no branch may hold it, as with a trial merge."""
        if run.pulled or run.origin.event != LOCAL:
            return True
        if run.fingerprint and history.load(run.run_id).origin.is_private:
            return False
        return not run.origin.dirty and (self._commits is None or run.commit.sha in self._commits)

    def without_private_branch(self, run: Run) -> Run:
        """A new branch starts at a commit that is shared, but its name is not."""
        branch = run.origin.branch
        if branch is None or run.origin.event != LOCAL or self._refs is None:
            return run
        if any(ref.endswith(f"/{branch}") for ref in self._refs):
            return run
        return replace(run, origin=replace(run.origin, branch=None))

    @cached_property
    def _refs(self) -> list[str] | None:
        """The branches that the records' readers see, or main where git has no remote. None if unknown."""
        if self._repository is None:
            return None
        if not self._repository.ask("remote"):
            return self._workspace.main_branch[1] or None
        remotes = "refs/remotes/origin" if self._goes_to_origin else "refs/remotes"
        return (self._repository.ask("for-each-ref", "--format=%(refname)", remotes) or "").split()

    @cached_property
    def _commits(self) -> set[str] | None:
        if self._repository is None or self._refs is None:
            return None
        listed = self._repository.git("rev-list", "--stdin", stdin="\n".join(self._refs).encode())
        return set(listed.stdout.decode().split())
