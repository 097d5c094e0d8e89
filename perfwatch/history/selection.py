"""Choose the records that a verdict needs, from the remote's listings alone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from perfwatch.history import records
from perfwatch.history.ancestry import Ancestry, MainBranch
from perfwatch.history.git import Repository
from perfwatch.history.records import RunPath
from perfwatch.history.remotes.base import Remote
from perfwatch.runs.stored import SeriesKey


class Selection(NamedTuple):
    runs: list[RunPath]
    cut_short: bool  # a shallow clone ended while the remote had more to give


class RunsNeeded(NamedTuple):
    depth_of: Callable[[SeriesKey], int]  # how many measured commits a series needs
    starts: Collection[str]  # the commits whose first parents are followed
    commits: Mapping[str, str]  # those whose every run is wanted, each with its folder
    in_ci: bool
    main_branch: str | None


class Catalogue:
    """The remote's runs, listed a month at a time, the newest first."""

    def __init__(
        self,
        remote: Remote,
        markers: Iterable[str],
        today: Callable[[SeriesKey], SeriesKey],
        voided: set[str],
    ) -> None:
        self._remote, self._today, self._voided = remote, today, voided
        self._listed: set[str] = set()
        self.runs: dict[SeriesKey, list[RunPath]] = defaultdict(list)
        self.parents: dict[str, tuple[str, ...]] = {}
        self.measured: dict[str, bool] = {}  # by commit: whether CI did it
        self._folders: dict[SeriesKey, set[str]] = defaultdict(set)
        for key, folder in filter(None, map(records.parse_marker, markers)):
            self._folders[today(key)].add(folder)

    @property
    def series(self) -> list[SeriesKey]:
        return list({*self._folders, *self.runs})

    def unlisted(self, key: SeriesKey) -> list[str]:
        return sorted(self._folders[key] - self._listed, reverse=True)

    def list_folders(self, folders: Iterable[str]) -> None:
        new = sorted(set(folders) - self._listed)
        self._listed.update(new)
        for run in filter(None, map(RunPath.parse, sorted(self._remote.files(new)))):
            if run.parent != "unknown":
                self.parents[run.commit] = () if run.parent == "root" else (run.parent,)
            if run.standing == "ci":
                self.measured[run.commit] = True
            if run.run_id not in self._voided:
                self.runs[self._today(run.key)].append(run)


def select(
    catalogue: Catalogue,
    needs: RunsNeeded,
    repository: Repository | None,
    remembered: Mapping[str, tuple[str, ...]],
) -> Selection:
    catalogue.list_folders([records.UNDATED, *needs.commits.values()])
    standings = ("ci",) if needs.in_ci else ("ci", "local")
    months, main = 1, MainBranch(needs.main_branch, catalogue.measured)
    while True:
        lines = [
            Ancestry(start, repository, lambda: {**catalogue.parents, **remembered}, lambda: main)
            for start in needs.starts
        ]
        chosen: set[RunPath] = set()
        wanting, cut_short = [], False
        for key in catalogue.series:
            usable = [run for run in catalogue.runs[key] if run.standing in standings]
            depth = needs.depth_of(key)
            for line in lines:
                along = _along(line, usable, depth)
                # With none on the line, these tell `compare` that the series is not new.
                chosen.update(along or usable[:1] + usable[-1:])
                if len({run.commit for run in along}) < depth:
                    wanting += catalogue.unlisted(key)[:months]
                    cut_short |= line.cut_short and len(along) < len(usable)
        if not wanting:
            chosen.update(
                run for runs in catalogue.runs.values() for run in runs if run.commit in needs.commits
            )
            return Selection(sorted(chosen), cut_short)
        catalogue.list_folders(wanting)
        months *= 2


def _along(line: Ancestry, runs: Iterable[RunPath], depth: int) -> list[RunPath]:
    by_commit = defaultdict(list)
    for run in runs:
        by_commit[run.commit].append(run)
    nearest = islice((sha for sha in line if sha in by_commit), min(depth, len(by_commit)))
    return [run for sha in nearest for run in by_commit[sha]]
