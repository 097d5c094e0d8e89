"""What the legs of a matrix hand on to the job that gathers them: a folder each, sent as an artifact."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from perfwatch.errors import explained
from perfwatch.gate.verdict import Result
from perfwatch.github.commands import write_log
from perfwatch.github.credentials import redacted
from perfwatch.github.event import WorkflowJob

RUNS_FOLDER = "runs"
_MANIFEST = "leg.json"


class Problem(msgspec.Struct, frozen=True):
    """Something that keeps the gate from vouching for a commit."""

    why: str
    model: str | None = None
    gpu: str | None = None

    @classmethod
    def of(cls, error: Exception, model: str | None = None, gpu: str | None = None) -> "Problem":
        """What may be published of an error. The job's log gets the rest."""
        known = explained(error)
        if known.outside:
            write_log(f"{model}: {known.for_log}" if model else known.for_log)
        return cls(redacted(str(known)), model, gpu)

    def as_result(self) -> Result:
        return Result.unjudged(self.why, self.model, self.gpu)


class Leg(msgspec.Struct, kw_only=True):
    key: str  # the same in each attempt
    job: WorkflowJob
    commit: str | None = None
    runs: int = 0
    series: frozenset[str] = frozenset()
    problems: list[Problem]

    @property
    def folder_name(self) -> str:
        return f"{self.key}-{self.job.attempt}-{self.job.id}".rstrip("-")

    @property
    def title(self) -> str:
        return f"Leg {self.job.index + 1} of `{self.job.name}`"

    def write(self, parent: Path) -> None:
        folder = parent / self.folder_name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MANIFEST).write_bytes(msgspec.json.encode(self))


def read_legs(parent: Path) -> tuple[list[Leg], list[Problem]]:
    """Each leg's last attempt: re-running failed jobs keeps the artifacts of all before."""
    legs, problems = [], []
    for folder in sorted(parent.glob("*/")):
        try:
            legs.append(msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Leg))
        except (OSError, msgspec.DecodeError) as error:
            problems.append(Problem(f"A leg's artifact cannot be read ({error}). Re-run all jobs."))
    return [leg for leg in legs if not _was_run_again(leg, legs)], problems


def _was_run_again(leg: Leg, legs: list[Leg]) -> bool:
    """Legs can share a key, so a sound one counts until all that it measured has been measured again.

    A failed one that was not run again still shows in `needs`.
    """
    later = [other.series for other in legs if other.key == leg.key and other.job.attempt > leg.job.attempt]
    return bool(later) and (bool(leg.problems) or leg.series <= frozenset().union(*later))


def shortfalls(legs: list[Leg], needs: Mapping[str, str], commit: str) -> list[Problem]:
    """All that went wrong in the legs, whether or not they lived to tell."""
    problems = []
    for leg in legs:
        problems += [
            msgspec.structs.replace(problem, why=f"{leg.title}: {problem.why}") for problem in leg.problems
        ]
        if leg.commit not in (None, commit):
            problems.append(Problem(f"{leg.title} measured another commit. Check out the same in all jobs."))
    silent = _silent(legs)
    for name, numbers in silent.items():
        problems.append(
            Problem(f"Nothing came from leg(s) {', '.join(map(str, numbers))} of `{name}`. See their logs.")
        )
    explained = set(silent) | {leg.job.name for leg in legs if leg.problems}
    for name, result in needs.items():
        if result != "success" and name not in explained:
            problems.append(
                Problem(f"The job `{name}` ended as {result}, so runs may be missing. See its log.")
            )
    if not legs and not problems:
        problems.append(Problem("No leg handed on its runs. Give each `mode: measure` and this `config`."))
    return problems


def _silent(legs: Iterable[Leg]) -> dict[str, list[int]]:
    expected: dict[str, set[int]] = defaultdict(set)
    heard: dict[str, set[int]] = defaultdict(set)
    for leg in legs:
        expected[leg.job.name] |= set(range(1, leg.job.total + 1))
        heard[leg.job.name].add(leg.job.index + 1)
    return {name: sorted(rest) for name in expected if (rest := expected[name] - heard[name])}
