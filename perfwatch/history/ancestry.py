"""Walk along a branch: back through git and what the stored runs remember, or between two commits."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain, tee
from typing import NamedTuple

from perfwatch.errors import InputError, UnavailableError
from perfwatch.history.git import SHALLOW_ADVICE, Repository
from perfwatch.runs.run import Commit

_FIRST_BATCH = 200
_LARGEST_BATCH = 51_200
# git's subjects for `git pull` and for merging main into a branch, which make main the second parent.
_MERGED_IN = re.compile(
    r"Merge (?:branch '([^']+)' (?:of|into) |remote-tracking branch '(?:refs/remotes/)?[^/']+/([^']+)')"
)


class MainBranch(NamedTuple):
    name: str | None
    tips: Mapping[str, bool]  # the commits that were measured on it, and whether CI did so


class Ancestry:
    """A commit and those before it, the newest first, read only as far as they are asked for."""

    def __init__(
        self,
        start: str | None,
        repository: Repository | None,
        remembered: Callable[[], Mapping[str, tuple[str, ...]]],
        main: Callable[[], MainBranch],
    ) -> None:
        self._repository, self._remembered, self._main = repository, remembered, cache(main)
        self._batches = self._walk(start)
        self.cut_short = False  # the walk has ended before the root commit

    def parent_on_main(self, commit: Commit) -> str | None:
        """The first parent, unless a merge's other one was the main branch's tip."""
        if len(commit.parents) < 2:
            return next(iter(commit.parents), None)
        name, tips = self._main()
        merged = _MERGED_IN.match(commit.subject or "")
        named = commit.parents[1] if merged and (merged[1] or merged[2]) == name else None
        return max(commit.parents, key=lambda sha: (tips.get(sha, False), sha == named, sha in tips))

    def batches(self) -> Iterator[list[str]]:
        """Ever longer stretches, so that a near baseline costs little and a far one few calls."""
        self._batches, again = tee(self._batches)
        return again

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.batches())

    def _walk(self, sha: str | None) -> Iterator[list[str]]:
        size = _FIRST_BATCH
        while sha and self._repository and (commits := self._repository.first_parents(sha, size)):
            if not commits[-1].parents:  # at a shallow clone's edge, only the commit itself names them
                commits[-1] = self._repository.commit(commits[-1].sha)
            batch = []
            for commit in commits:
                batch.append(commit.sha)
                sha = self.parent_on_main(commit)
                if commit.parents[:1] != (sha,):
                    break
            else:
                size = min(size * 4, _LARGEST_BATCH)
            yield batch
        if sha:
            yield self._recall(sha)

    def _recall(self, sha: str | None) -> list[str]:
        parents, walked = self._remembered(), dict[str, None]()
        while sha and sha not in walked:
            walked[sha], self.cut_short = None, sha not in parents
            sha = self.parent_on_main(Commit(sha=sha, parents=parents.get(sha, ())))
        return list(walked)


def commits_in(repository: Repository, written: str) -> list[Commit]:
    """`A..B` leaves A out. A revision alone is that commit and all before it, as in `git log`."""
    listing = repository.ask("rev-list", "--first-parent", "--reverse", "--end-of-options", written, "--")
    if listing is None and repository.is_shallow:
        raise UnavailableError(f"This shallow clone does not hold {written!r}. {SHALLOW_ADVICE}")
    if listing is None:
        raise InputError(f"{written!r} is no range of commits in {repository.root}. Write one as v1.0..main.")
    if not listing:
        raise InputError(f"{written!r} holds no commit. The older end comes first, as in v1.0..main.")
    return list(filter(None, repository.find_commits(listing.split()).values()))


def commits_after(repository: Repository, good: str, bad: str) -> list[str]:
    """Those of BAD's first parents that descend from GOOD, and BAD. None of them, where BAD does not."""
    line, descendants = (
        (repository.ask("rev-list", "--reverse", option, f"{good}..{bad}", "--") or "").split()
        for option in ("--first-parent", "--ancestry-path")
    )
    return list(filter(set(descendants).__contains__, line))
