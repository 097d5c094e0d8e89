"""Measure commits outside the checkout, paired with a given commit's runs, and store them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perfwatch.errors import InputError, PerfwatchError, UnavailableError
from perfwatch.history.origin import in_ci
from perfwatch.runners.child.side import Side
from perfwatch.runners.protocol import Say
from perfwatch.runs.run import Commit, Run, Series
from perfwatch.runs.setup import fingerprint_of
from perfwatch.runs.stored import RunSummary
from perfwatch.settings.project import is_within
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.measure.measurer import Measurer, prefixed
from perfwatch.usecases.measure.pairs import paired, with_evidence
from perfwatch.usecases.measure.record import describe_commit, make_run, record
from perfwatch.usecases.workspace import Workspace

# The run to be paired with, and the growth over it that matters, by series.
Partners = Mapping[Series, tuple[RunSummary, float]]
Requests = Mapping[str, Request]  # by the name of the model's table


def stored_runs(workspace: Workspace, sha: str) -> list[RunSummary]:
    with workspace.history() as history:
        return [run for run in history.runs([sha]) if run.is_sound(in_ci())]


class Suspect(NamedTuple):
    """One commit of the search."""

    measurer: Measurer
    commit: Commit
    requests: Requests
    progress: Say

    def measure(self, models: Sequence[str], partners: Partners | None) -> list[RunSummary]:
        """Without partners it is GOOD: it may lack the later models, and is paired as `run` would."""
        workspace, run_ids = self.measurer.workspace, []
        for side in self._sides(models, may_lack=partners is None):
            name = side.job.name
            side = self.measurer.with_process(side, prefixed(name, self.progress))
            request = self.requests[self._table_of(name)]
            run = make_run(workspace, name, side.measurement, request.gpu, describe_commit(self.commit))
            run = self._paired(run, side, request, partners, prefixed(name, self.progress))
            run_ids.append(record(workspace, run).run_id)
        with workspace.history() as history:
            return [run for run in history.runs([self.commit.sha]) if run.run_id in run_ids]

    def _table_of(self, model: str) -> str:
        return next(table for table in sorted(self.requests, reverse=True) if is_within(model, table))

    def _sides(self, models: Sequence[str], may_lack: bool) -> list[Side]:
        tables = list(dict.fromkeys(map(self._table_of, models)))
        settings = self.measurer.workspace.settings_at(self.commit.sha)
        own = [table for table in tables if may_lack and settings and table in settings.models]
        sides = []
        for table in own or tables:
            wanted = [model for model in models if self._table_of(model) == table]
            try:
                sides += self._from_cache(table, wanted) or self._from_commit(table, wanted)
            except PerfwatchError as error:
                raise UnavailableError(f"{table}: {error.message}") from error
        if not sides:
            raise InputError(f"{self.commit.sha[:7]} has no engine {models[0]!r}. Check --model.")
        return sides

    def _from_cache(self, table: str, wanted: Sequence[str]) -> list[Side]:
        """Its stored runs' setups, timed again, if the cache has them all as they were."""
        workspace, request = self.measurer.workspace, self.requests[table]
        stored = [run for run in stored_runs(workspace, self.commit.sha) if run.fingerprint]
        latest = {
            run.series: run for run in stored if any(is_within(run.series.model, name) for name in wanted)
        }
        with workspace.history() as history:
            runs = [history.load(run.run_id) for run in latest.values()]
        if request.shapes or any(request.backend not in (None, run.measurement.backend) for run in runs):
            return []
        cached = [(run, self.measurer.cached(run, request)) for run in runs]
        sides = []
        for run, side in cached:
            if (
                not side
                or side.borrowed
                or self.measurer.device_name(side.job) != run.measurement.device.name
            ):
                return []
            try:
                sides.append(self.measurer.measure_again(side, prefixed(run.model, self.progress)))
            except UnavailableError:  # as when today's TensorRT refuses it
                return []
            if fingerprint_of(sides[-1].measurement) != fingerprint_of(run.measurement):
                return []  # the commits between will be built with today's tools, so this one must be
        return sides

    def _from_commit(self, table: str, wanted: Sequence[str]) -> list[Side]:
        measurer, say = self.measurer, prefixed(table, self.progress)
        old = measurer.check_out(self.commit.sha, self.progress)
        with old.naming_errors():
            parts = measurer.parts_of(old.job(table, self.requests[table]), say)
            chosen = [part for part in parts if any(is_within(part.name, name) for name in wanted)]
            jobs = [measurer.ready(part, say, old) for part in chosen]
            return [side for job in jobs for side in measurer.measure(job, prefixed(job.name, self.progress))]

    def _paired(self, run: Run, side: Side, request: Request, partners: Partners | None, say: Say) -> Run:
        workspace, fingerprint = self.measurer.workspace, fingerprint_of(run.measurement)
        if partners is None:
            is_known = any(
                other.fingerprint == fingerprint for other in stored_runs(workspace, run.commit.sha)
            )
            return run if is_known else with_evidence(self.measurer, run, side, request, say)
        with workspace.history() as history:
            partner, threshold = partners.get(history.current(run.series), (None, 0))
        if partner is None or partner.fingerprint == fingerprint:
            return run
        return paired(self.measurer, run, side, partner.run_id, request, threshold, say)
