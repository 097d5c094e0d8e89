"""Build, measure and store models. One model's failure costs no other its run."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.errors import InputError, PerfwatchError
from perfwatch.readers.shapes import format_dims
from perfwatch.runners.child.side import Side
from perfwatch.runners.protocol import Job, Say
from perfwatch.runs.run import LOCAL, Commit, Run
from perfwatch.usecases.measure.baselines import (
    baseline_at_another_rate,
    baseline_at_other_shapes,
    unmeasured_baseline,
)
from perfwatch.usecases.measure.jobs import Request, choose_jobs, split_request
from perfwatch.usecases.measure.measurer import Measurer, prefixed
from perfwatch.usecases.measure.old_commit import OldCommit
from perfwatch.usecases.measure.pairs import with_evidence
from perfwatch.usecases.measure.products import model_file
from perfwatch.usecases.measure.record import (
    Checkout,
    Recorded,
    describe_commit,
    describe_head,
    make_run,
    record,
)
from perfwatch.usecases.measure.trials import is_trial
from perfwatch.usecases.workspace import Workspace


class ModelOutcome(NamedTuple):
    """What became of one model. It has both runs and an error where a later shape failed."""

    model: str
    runs: tuple[Recorded, ...]
    error: PerfwatchError | None = None
    commit: str | None = None  # where it is not the one checked out

    @property
    def failure(self) -> str | None:
        return None if self.error is None else str(self.error)


def measure_models(
    workspace: Workspace, request: Request | None = None, progress: Say = lambda message: None
) -> list[ModelOutcome]:
    """Raises only where no model could be stored: bad settings, no commit, an unreadable history."""
    requests = split_request(workspace, request or Request())
    jobs = [(job, asked) for asked in requests for job in choose_jobs(workspace, asked)]
    checkout = describe_head(workspace)
    with workspace.history(write=True):
        pass  # a broken history should show before an hour's build, not after it
    outcomes = []
    with Measurer(workspace) as measurer:
        for job, asked in jobs:
            found = CommitRuns(measurer, checkout, asked, progress).measure(job, asked.names)
            outcomes += found or [
                ModelOutcome(job.name, (), InputError(f"it has no {asked.model!r}. Check --model."))
            ]
            measurer.trim_cache()
    return outcomes


class CommitRuns(NamedTuple):
    """Makes and stores the runs of one commit."""

    measurer: Measurer
    checkout: Checkout
    request: Request
    progress: Say
    old: OldCommit | None = None  # unless it is the commit that is checked out

    def measure(self, job: Job, is_wanted: Callable[[Job], bool] = lambda part: True) -> list[ModelOutcome]:
        """An outcome for each of the model's engines."""
        try:
            parts = self.measurer.parts_of(job, prefixed(job.name, self.progress))
        except PerfwatchError as error:
            return [ModelOutcome(job.name, (), error)]
        runs = self._for_job(job)
        return [runs._measure_part(part) for part in parts if is_wanted(part)]

    def _for_job(self, job: Job) -> "CommitRuns":
        """A CI job's command line is its commit's own, so it makes no trial."""
        commit, origin = self.checkout
        if origin.event != LOCAL or not is_trial(self.measurer.workspace, commit.sha, job, self.request):
            return self
        checkout = Checkout(commit, replace(origin, dirty=True, is_trial=True))
        # Its baseline is the model that the settings give.
        return self._replace(checkout=checkout, request=self.request._replace(onnx=None))

    def _measure_part(self, part: Job, is_extra: bool = False) -> ModelOutcome:
        workspace, say = self.measurer.workspace, prefixed(part.name, self.progress)
        sides: list[Side] = []
        failure = None
        try:
            for side in self.measurer.measure(self.measurer.ready(part, say, self.old), say):
                sides.append(side)
        except PerfwatchError as error:
            failure = error
        sides = [self.measurer.with_process(side, say) for side in sides]
        runs = [
            make_run(workspace, part.name, side.measurement, self.request.gpu, self._checkout_of(part))
            for side in sides
        ]
        if runs and not (self.old or is_extra) and self._may_measure_baseline():
            self._complete_baseline(part, runs, sides, say)
        recorded = []
        for run, side in zip(runs, sides, strict=True):
            run = with_evidence(self.measurer, run, side, self.request, say)
            recorded.append(record(workspace, run, derive(run.measurement)))
        return ModelOutcome(part.name, tuple(recorded), failure)

    def _checkout_of(self, part: Job) -> Checkout:
        commit, origin = self.checkout
        workspace, file = self.measurer.workspace, model_file(part)
        if self.old or origin.event != LOCAL or not (file and workspace.repository):
            return self.checkout
        settings = workspace.settings_at(commit.sha)
        is_named = settings and settings.table_of(part.name) in settings.models
        file = file.parent.resolve() / file.name
        is_tracked = file.is_relative_to(workspace.root) and workspace.repository.files(f":(literal){file}")
        return Checkout(commit, replace(origin, is_private=not (is_named or is_tracked)))

    def _may_measure_baseline(self) -> bool:
        """It would be stored as clean, so not with a trial's own settings."""
        committed = self.measurer.workspace.settings_at(self.checkout.commit.sha)
        return bool(committed and committed.models) or not self.checkout.origin.is_trial

    def _complete_baseline(self, part: Job, runs: list[Run], sides: list[Side], say: Say) -> None:
        workspace = self.measurer.workspace
        if commit := unmeasured_baseline(workspace, runs):
            self._measure_baseline(commit, part, self.request, "on this device", say)
        for run, side in zip(runs, sides, strict=True):
            if side.shapes and (base := baseline_at_other_shapes(workspace, run)):
                request = self.request._replace(shapes=side.shapes)
                self._measure_baseline(base.commit, part, request, "at these shapes", say)
                if len(runs) == 1 and baseline_at_other_shapes(workspace, run):
                    self._measure_at_shapes_of(base, part, say)
            if commit := baseline_at_another_rate(workspace, run):
                rate = part.model.rate_hz, part.model.arrivals
                request = self.request._replace(shapes=side.shapes, rate=rate)
                self._measure_baseline(commit, part, request, "at this rate", say)

    def _measure_at_shapes_of(self, base: Run, part: Job, say: Say) -> None:
        """A baseline with fixed shapes can meet today's model only at its own."""
        say(f"measuring this commit at the shapes of {base.commit.sha[:7]} too")
        shapes = {name: format_dims(dims) for name, dims in base.measurement.inputs.items()}
        outcome = self._measure_part(
            replace(part, model=replace(part.model, shapes=dict(shapes))), is_extra=True
        )
        if outcome.error:
            say(f"it cannot be measured there: {outcome.error.for_log}")

    def _measure_baseline(self, commit: Commit, part: Job, request: Request, where: str, say: Say) -> None:
        """Where that fails, the verdict goes by what is stored."""
        workspace, short = self.measurer.workspace, commit.sha[:7]
        table, before = workspace.settings.table_of(part.name), workspace.settings_at(commit.sha)
        if before and before.models and table not in before.models and table in workspace.settings.models:
            return  # the model is new
        say(f"{short} has no run {where}, so it is measured now")
        origin = replace(describe_commit(commit).origin, baseline_of=self.checkout.commit.sha)
        try:
            old = self.measurer.check_out(commit.sha, say)
            runs = CommitRuns(
                self.measurer, Checkout(commit, origin), request, prefixed(short, self.progress), old
            )
            with old.naming_errors():
                for outcome in runs.measure(old.job(table, request), lambda other: other.name == part.name):
                    if outcome.error:
                        raise outcome.error
        except PerfwatchError as error:
            say(f"{short} cannot be measured: {error.for_log}")
