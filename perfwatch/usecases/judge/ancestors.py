"""Find, by git ancestry, the runs that come before a commit's."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from perfwatch.errors import UnavailableError
from perfwatch.gate.series.replay import WINDOW
from perfwatch.history.git import SHALLOW_ADVICE
from perfwatch.history.origin import current_event, in_ci, target_from_ci
from perfwatch.runs.run import PROPOSAL_EVENTS, Commit, Series
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.workspace import Workspace

if TYPE_CHECKING:  # `diff` needs no DuckDB
    from perfwatch.history.store import History


class Start(NamedTuple):
    """Where the search for a baseline begins."""

    sha: str | None  # None above a root commit
    on_main: bool = False  # by default, with the head on the main branch


def default_start(workspace: Workspace, history: "History", head: Commit) -> Start:
    """The merge base with a pull request's target or the main branch, and on that what it was before."""
    repository = workspace.repository
    if repository is None:
        raise UnavailableError(
            f"{workspace.root} is not a git checkout, so there is no default baseline. "
            "Name BASE by its full id."
        )
    if ahead := workspace.queued_behind.get(head.sha):
        return Start(ahead)
    target = target_from_ci()
    name, refs = repository.main_branch(target) if target else workspace.main_branch
    merge_base = repository.merge_base(head.sha, refs) if refs else None
    if merge_base == head.sha:
        return Start(workspace.ancestry(history, head.sha).parent_on_main(head), on_main=True)
    if merge_base:
        return Start(merge_base)
    if current_event() in PROPOSAL_EVENTS and len(head.parents) > 1:
        return Start(head.parents[0])  # the trial merge of a pull request, whose first parent is its target
    if repository.is_shallow:
        raise UnavailableError(
            f"This shallow clone does not reach the merge base with {name or 'the main branch'}. "
            f"{SHALLOW_ADVICE} Or name BASE."
        )
    problem = (
        f"{head.sha[:7]} shares no commit with {name}"
        if refs
        else f"There is no branch {name or 'main or master'} here"
    )
    raise UnavailableError(
        f"{problem}, so there is no default baseline. Fetch it, set `main_branch`, or name BASE."
    )


class Ancestors:
    """BASE and the commits before it, for all series of one head."""

    def __init__(
        self,
        workspace: Workspace,
        history: "History",
        head: Commit,
        base: Commit | None,
        start: Start | None = None,
    ) -> None:
        self.workspace, self.history, self.head, self.in_ci = workspace, history, head, in_ci()
        self.named = base.sha if base else None
        self.start = start or (Start(base.sha) if base else default_start(workspace, history, head))
        self.line = workspace.ancestry(history, self.start.sha)

    @cached_property
    def shas(self) -> list[str]:
        return list(self.line)

    def counts(self, run: RunSummary) -> bool:
        """Whether it can be the head's baseline. What a pull request's job measured serves only that one."""
        is_own = run.origin.baseline_of == self.head.sha and run.is_sound(self.in_ci)
        return is_own or run.can_be_baseline(self.in_ci)

    def nearest(self, model: str | None, gpu: str | None, with_parts: bool = False) -> list[RunSummary]:
        """The runs of the nearest commit that has any: what the head is expected to have too."""
        batches = (part for batch in self.line.batches() for part in (batch[:1], batch[1:]))
        return next(self._measured(batches, model, gpu, with_parts), [])

    def _measured(
        self, batches: Iterable[list[str]], model: str | None, gpu: str | None, with_parts: bool = False
    ) -> Iterator[list[RunSummary]]:
        """Each commit's usable runs, the nearest first."""
        for batch in batches:
            by_commit = defaultdict(list)
            for run in self.history.runs(batch, model, gpu, with_parts=with_parts):
                by_commit[run.commit.sha].append(run)
            for sha in batch:
                usable = [run for run in by_commit.get(sha, ()) if self.counts(run)]
                # A BASE that the user named is honoured even if it was measured for a pull request.
                if sha == self.named and not usable:
                    usable = [run for run in by_commit[sha] if run.is_sound(self.in_ci)]
                if usable:
                    yield usable

    def window(self, wanted: Collection[Series]) -> list[list[RunSummary]]:
        """As far back as a verdict on these series of one model and GPU looks, the oldest first."""
        found, counts = [], Counter[Series]()
        for runs in self._measured(self.line.batches(), *next(iter(wanted))[:2]):
            found.append(runs)
            here = {run.series for run in runs}
            counts.update(series for series in wanted if any(map(series.may_be, here)))
            if all(counts[series] >= WINDOW for series in wanted):
                break
        return found[::-1]
