"""`run --commits`: measure a range of commits outside the checkout. What is stored is not measured again."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import mean

from perfwatch.engine.run import Commit
from perfwatch.engine.stored import RunSummary
from perfwatch.errors import PerfwatchError, UnavailableError
from perfwatch.history.commit_range import commits_in
from perfwatch.history.origin import current_event, in_ci
from perfwatch.runners.build.shapes import written_shapes
from perfwatch.runners.child.checkup import device_name
from perfwatch.runners.child.isolation import run_isolated
from perfwatch.runners.protocol import Job, Shapes
from perfwatch.settings.project import Settings
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.judge.compare import replay_up_to
from perfwatch.usecases.measure.jobs import Request, split_request
from perfwatch.usecases.measure.models import Outcome, Progress, measure_job, prefixed
from perfwatch.usecases.measure.old_commit import OldCommit, checked_out, repository_of
from perfwatch.usecases.measure.record import describe_commit
from perfwatch.usecases.workspace import Workspace


def measure_commits(
    workspace: Workspace, written: str, every: int, request: Request, progress: Progress
) -> list[Outcome]:
    """`every` counts back from the range's last commit, which is always among them."""
    commits = commits_in(repository_of(workspace), written)[::-every][::-1]
    backfill, durations_s = _Backfill(workspace, split_request(workspace, request)), list[float]()
    all_outcomes: list[Outcome] = []
    backfill.lacks_runs(commits[-1], strict=True)  # bad input shows now, and not once for each commit
    with workspace.history(write=True):
        pass
    waiting = {commit.sha for commit in commits if backfill.lacks_runs(commit)}
    if len(waiting) < len(commits):
        progress(f"{len(commits) - len(waiting)} of {len(commits)} commits have runs already.")
    for number, commit in enumerate(commits, 1):
        outcomes: list[Outcome] = []
        if commit.sha in waiting or backfill.lacks_runs(commit):
            waiting.add(commit.sha)
            left = f" ({_duration(mean(durations_s) * len(waiting))} left)" if durations_s else ""
            progress(f"[{number}/{len(commits)}]{left} {commit.sha[:7]} {commit.subject}")
            began = time.monotonic()
            outcomes = backfill.measure(commit, progress)
            durations_s.append(time.monotonic() - began)
            waiting.remove(commit.sha)
        backfill.just_measured = {recorded.run.model for one in outcomes for recorded in one.runs}
        all_outcomes += (one._replace(commit=commit.sha) for one in outcomes)
    return all_outcomes


def _duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"about {hours} h {minutes} min" if hours else f"about {minutes} min" if minutes else "under 1 min"


class _Backfill:
    def __init__(self, workspace: Workspace, requests: Sequence[Request]) -> None:
        self._workspace, self._requests = workspace, requests
        self._devices: dict[tuple[str, int | None], str] = {}
        self.just_measured: set[str] = set()  # the models that the commit before got runs of

    def _jobs(self, old: OldCommit) -> Iterator[tuple[Job, Request]]:
        return ((job, request) for request in self._requests for job in old.jobs(request))

    def lacks_runs(self, commit: Commit, strict: bool = False) -> bool:
        """As far as can be told without checking it out."""
        workspace = self._workspace
        old = OldCommit(
            workspace, commit.sha, workspace.root, workspace.settings_at(commit.sha) or Settings()
        )
        try:
            if strict:
                for job, _ in self._jobs(old):
                    self._device(job)
            return not all(self._has_runs(commit, *asked) for asked in self._jobs(old))
        except PerfwatchError:
            if strict:
                raise
            return True

    def measure(self, commit: Commit, progress: Progress) -> list[Outcome]:
        workspace, outcomes = self._workspace, []
        try:
            with checked_out(workspace, commit.sha, progress) as old:
                for job, request in self._jobs(old):

                    def is_wanted(part: Job, request: Request = request) -> bool:
                        with suppress(PerfwatchError):  # measuring meets the same error, and reports it
                            return not self._has_runs(commit, part, request)
                        return True

                    if is_wanted(job):
                        outcomes += measure_job(
                            workspace, job, request, describe_commit(commit), progress, is_wanted
                        )
                outcomes = [
                    one._replace(error=UnavailableError(old.describe(one.error.message), one.error.outside))
                    if one.error
                    else one
                    for one in outcomes
                ]
        except PerfwatchError as error:
            outcomes.append(Outcome("", (), error))
        for outcome in outcomes:
            if outcome.failure:
                prefixed(outcome.model or commit.sha[:7], progress)(
                    f"skipped: {outcome.failure.splitlines()[0]}"
                )
        return outcomes

    def _device(self, job: Job) -> str:
        key = job.model.backend, job.model.dla_core
        if key not in self._devices:
            [self._devices[key]] = run_isolated(device_name, job, job.machine.timeout_s, lambda _: None)
        return self._devices[key]

    def _has_runs(self, commit: Commit, job: Job, request: Request) -> bool:
        gpu = request.gpu or self._workspace.settings.gpu or self._device(job)
        event = current_event()  # a pull request's runs are in no history, but its own job cannot do better
        with self._workspace.history() as history:
            runs = [
                run
                for run in history.runs([commit.sha], *history.current_names(job.name, gpu))
                if run.can_be_baseline(in_ci()) or (run.is_sound(in_ci()) and run.origin.event == event)
            ]
            measured = [history.load(run.run_id).measurement for run in runs]
            inputs = [one.inputs for one in measured if one.backend == job.model.backend]
            if not all(any(_fits(shapes, one) for one in inputs) for shapes in written_shapes(job.model)):
                return False
            if job.name not in self.just_measured:
                return True
            try:
                return _are_linked(Ancestors(self._workspace, history, commit, None), runs)
            except UnavailableError:
                return True  # with no baseline, there is nothing to pair it with


def _fits(written: Shapes, inputs: Shapes) -> bool:
    """A name that is no input's is a dimension's."""
    sizes = {size for dims in inputs.values() for size in dims}
    return all(
        inputs[name] == dims if name in inputs else sizes >= set(dims) for name, dims in written.items()
    )


def _are_linked(ancestors: Ancestors, runs: Sequence[RunSummary]) -> bool:
    """Else the machine's wander between their days would look like a step."""
    replays = replay_up_to(ancestors, runs, {}).values()
    return all(case.is_unchanged or case.pair for replay in replays for case in replay.judged[-1].cases)
