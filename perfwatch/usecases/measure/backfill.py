"""`run --commits`: measure a range of commits outside the checkout. What is stored is not measured again."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import mean

from perfwatch.errors import PerfwatchError, UnavailableError
from perfwatch.history.ancestry import commits_in
from perfwatch.history.origin import current_event, in_ci
from perfwatch.runners.build.shapes import fits, written_shapes
from perfwatch.runners.protocol import Job, Say
from perfwatch.runs.run import Commit
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.judge.compare import replay_up_to
from perfwatch.usecases.measure.jobs import Request, split_request
from perfwatch.usecases.measure.measurer import Measurer, prefixed
from perfwatch.usecases.measure.models import CommitRuns, ModelOutcome
from perfwatch.usecases.measure.old_commit import OldCommit, repository_of
from perfwatch.usecases.measure.record import describe_commit
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.text import counted


def measure_commits(
    workspace: Workspace, written: str, every: int, request: Request, progress: Say
) -> list[ModelOutcome]:
    """`every` counts back from the range's last commit, which is always among them."""
    commits = commits_in(repository_of(workspace), written)[::-every][::-1]
    with Measurer(workspace) as measurer:
        return _Backfill(measurer, split_request(workspace, request), progress).run(commits)


def _duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"about {hours} h {minutes} min" if hours else f"about {minutes} min" if minutes else "under 1 min"


class _Backfill:
    def __init__(self, measurer: Measurer, requests: Sequence[Request], progress: Say) -> None:
        self._measurer, self._workspace = measurer, measurer.workspace
        self._requests, self._progress = requests, progress
        self._devices: dict[tuple[str, int | None], str] = {}
        self._just_measured: set[str] = set()  # the models that the commit before got runs of

    def run(self, commits: Sequence[Commit]) -> list[ModelOutcome]:
        self._progress(f"Looking for the runs of {counted(len(commits), 'commit')}.")
        # Bad input shows now, and not once for each commit.
        for job, _ in self._jobs(OldCommit.unopened(self._workspace, commits[-1].sha)):
            self._device(job)
        with self._workspace.history(write=True) as history:
            measured = {run.commit.sha for run in history.runs(commit.sha for commit in commits)}
        waiting = {commit.sha for commit in commits if commit.sha not in measured or self._lacks_runs(commit)}
        if len(waiting) < len(commits):
            self._progress(f"{len(commits) - len(waiting)} of {len(commits)} commits have runs already.")
        all_outcomes: list[ModelOutcome] = []
        durations_s: list[float] = []
        for number, commit in enumerate(commits, 1):
            outcomes: list[ModelOutcome] = []
            if commit.sha in waiting or (self._just_measured and self._lacks_runs(commit)):
                waiting.add(commit.sha)
                left = f" ({_duration(mean(durations_s) * len(waiting))} left)" if durations_s else ""
                self._progress(f"[{number}/{len(commits)}]{left} {commit.sha[:7]} {commit.subject}")
                began = time.monotonic()
                outcomes = self._measure(commit)
                durations_s.append(time.monotonic() - began)
                waiting.remove(commit.sha)
            self._just_measured = {recorded.run.model for outcome in outcomes for recorded in outcome.runs}
            all_outcomes += (outcome._replace(commit=commit.sha) for outcome in outcomes)
        return all_outcomes

    def _jobs(self, old: OldCommit) -> Iterator[tuple[Job, Request]]:
        return ((job, request) for request in self._requests for job in old.jobs(request))

    def _lacks_runs(self, commit: Commit) -> bool:
        """As far as can be told without checking it out."""
        old = OldCommit.unopened(self._workspace, commit.sha)
        try:
            return not all(self._has_runs(commit, *asked) for asked in self._jobs(old))
        except PerfwatchError:
            return True

    def _measure(self, commit: Commit) -> list[ModelOutcome]:
        outcomes: list[ModelOutcome] = []
        try:
            old = self._measurer.check_out(commit.sha, self._progress)
            for job, request in self._jobs(old):

                def is_wanted(part: Job, request: Request = request) -> bool:
                    with suppress(PerfwatchError):  # measuring meets the same error, and reports it
                        return not self._has_runs(commit, part, request)
                    return True

                runs = CommitRuns(self._measurer, describe_commit(commit), request, self._progress, old)
                for outcome in runs.measure(job, is_wanted) if is_wanted(job) else ():
                    outcomes.append(outcome._replace(error=outcome.error and old.named(outcome.error)))
        except PerfwatchError as error:
            outcomes.append(ModelOutcome("", (), error))
        self._measurer.release(but=[commit.sha])  # the next commit may need it as its baseline
        self._measurer.trim_cache()
        for outcome in outcomes:
            if outcome.failure:
                say = prefixed(outcome.model or commit.sha[:7], self._progress)
                say(f"skipped: {outcome.failure.splitlines()[0]}")
        return outcomes

    def _device(self, job: Job) -> str:
        key = job.model.backend, job.model.dla_core
        if key not in self._devices:
            self._devices[key] = self._measurer.device_name(job)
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
            inputs = [
                measurement.inputs for measurement in measured if measurement.backend == job.model.backend
            ]
            if not all(
                any(fits(shapes, measured_inputs) for measured_inputs in inputs)
                for shapes in written_shapes(job.model)
            ):
                return False
            if job.name not in self._just_measured:
                return True
            try:
                return _are_linked(Ancestors(self._workspace, history, commit, None), runs)
            except UnavailableError:
                return True  # with no baseline, there is nothing to pair it with


def _are_linked(ancestors: Ancestors, runs: Sequence[RunSummary]) -> bool:
    """Else the machine's wander between their days would look like a step."""
    replays = replay_up_to(ancestors, runs, {}).values()
    return all(case.is_unchanged or case.paired for replay in replays for case in replay.judged[-1].cases)
