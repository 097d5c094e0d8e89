"""Measure commits outside the checkout, in turns with a given commit's engines, and store the runs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from perfwatch.engine.derive import derive
from perfwatch.engine.run import Commit, Run, Series
from perfwatch.engine.stored import RunSummary
from perfwatch.errors import InputError, PerfwatchError, UnavailableError
from perfwatch.gate.series.links import engine_as_run
from perfwatch.history.origin import in_ci
from perfwatch.runners.build.prepare import prepare
from perfwatch.runners.build.unwrap import split, unwrap
from perfwatch.runners.child import tasks
from perfwatch.runners.child.isolation import run_isolated
from perfwatch.runners.protocol import Job
from perfwatch.usecases.measure.confirm import confirmed, with_pair
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.measure.models import Progress, prefixed
from perfwatch.usecases.measure.old_commit import checked_out
from perfwatch.usecases.measure.record import describe_commit, make_run, record
from perfwatch.usecases.workspace import Workspace

# The run to be timed in turns with, and the ratio to it that matters, by series.
Partners = Mapping[Series, tuple[RunSummary, float]]


def stored_runs(workspace: Workspace, sha: str) -> list[RunSummary]:
    with workspace.history() as history:
        return [run for run in history.runs([sha]) if run.is_sound(in_ci())]


class Prepared(ExitStack):
    """A commit whose files are ready. They stay until it is closed, so measuring again needs no build."""

    def __init__(self, workspace: Workspace, commit: Commit, request: Request, progress: Progress) -> None:
        super().__init__()
        self._workspace, self._request, self._progress = workspace, request, progress
        self.commit = commit
        self.jobs: list[Job] = []

    def open(self, models: Sequence[str], only_own: bool = False) -> None:
        """`only_own` leaves out the models that came later, as long as one remains."""
        self._old = old = self.enter_context(checked_out(self._workspace, self.commit.sha, self._progress))
        table_of = self._workspace.settings.table_of
        tables = list(dict.fromkeys(map(table_of, models)))
        own = [name for name in tables if only_own and name in old.settings.models]
        for table in own or tables:
            say = prefixed(table, self._progress)
            try:
                job = old.job(table, self._request)
                prepare(job, say)
                self.jobs += [unwrap(one, say) for one in split(job) if {table, one.name} & set(models)]
            except PerfwatchError as error:
                raise UnavailableError(f"{table}: {old.describe(error)}") from error
        if not self.jobs:
            raise InputError(f"{self.commit.sha[:7]} has no engine {models[0]!r}. Check --model.")

    def measure(self, partners: Partners | None, profiles: bool = False) -> list[RunSummary]:
        """Without partners, it is measured as `run` would."""
        run_ids = []
        for job in self.jobs:
            say = prefixed(job.name, self._progress)
            try:
                results = list(run_isolated(tasks.measure, job, job.machine.timeout_s, say))
            except PerfwatchError as error:
                raise UnavailableError(f"{job.name}: {self._old.describe(error)}") from error
            for measured in results:
                run = make_run(
                    self._workspace,
                    job.name,
                    measured.measurement,
                    self._request.gpu,
                    describe_commit(self.commit),
                )
                run = self._paired(run, job, measured, partners, profiles, say)
                run_ids.append(record(self._workspace, run).run_id)
        with self._workspace.history() as history:
            return [run for run in history.runs([self.commit.sha]) if run.run_id in run_ids]

    def _paired(
        self,
        run: Run,
        job: Job,
        head: tasks.Measured,
        partners: Partners | None,
        profiles: bool,
        say: Progress,
    ) -> Run:
        workspace, engine = self._workspace, engine_as_run(RunSummary.of(run, derive(run.measurement)))
        if partners is None:
            is_known = engine in map(engine_as_run, stored_runs(workspace, run.commit.sha))
            return run if is_known else confirmed(workspace, run, job, self._request, head, say)
        with workspace.history() as history:
            partner, threshold = partners.get(history.current(run.series), (None, 0))
            if partner is None or engine_as_run(partner) == engine:
                return run
            base = history.load(partner.run_id).measurement
        engines = tasks.EnginesToTime(job, head, base, base.build.cache_key or "", threshold, profiles)
        try:
            [timed] = run_isolated(tasks.time_pair, engines, job.machine.timeout_s, say)
        except PerfwatchError as error:
            say(f"not timed alternately with {partner.commit.sha[:7]}: {self._old.describe(error.for_log)}")
            return run
        return with_pair(run, partner.run_id, timed)
