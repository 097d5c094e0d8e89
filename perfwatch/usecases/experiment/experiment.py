"""The whole of `try`: choose the variants, say so, measure each, combine the gains, and advise."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from perfwatch.engine.derive import Engine
from perfwatch.engine.outputs import remarks
from perfwatch.errors import InputError, PerfwatchError
from perfwatch.gate.experiment.accuracy import may_change_values
from perfwatch.gate.experiment.findings import Experiment, Findings, Variant, Varied, spelled
from perfwatch.gate.experiment.remedies import MOST_CAUSES, remedies_for
from perfwatch.gate.experiment.variants import best_of, safe_gains_together
from perfwatch.gate.explain.ranking import CauseGroup, is_only_tactics, shown_causes
from perfwatch.gate.policy import Policy
from perfwatch.gate.verdict import Result
from perfwatch.runners.build.unwrap import split
from perfwatch.runners.protocol import Job, Say
from perfwatch.settings.model import ModelSettings
from perfwatch.usecases.experiment.adoption import adoption_of
from perfwatch.usecases.experiment.builds import Rebuilt, build_afresh, check_can_rebuild
from perfwatch.usecases.experiment.trials import Trial, Trials
from perfwatch.usecases.experiment.values import parse_budget, parse_variations
from perfwatch.usecases.experiment.variant_jobs import is_as_it_stands, job_of_variant, why_ignored
from perfwatch.usecases.judge import compare
from perfwatch.usecases.measure import jobs
from perfwatch.usecases.measure.measurer import Measurer, prefixed
from perfwatch.usecases.measure.models import ModelOutcome
from perfwatch.usecases.workspace import Workspace

_MOST_BUILDS = 100


class TryRequest(NamedTuple):
    """With neither `vary` nor `builds`: the remedies that fit."""

    models: jobs.Request = jobs.Request()
    vary: Sequence[str] = ()
    builds: int | None = None
    budget: str | None = None
    timing_cache: Path | None = None  # where to save the quickest build's


class _Planned(NamedTuple):
    settings: Varied
    job: Job | PerfwatchError


def try_variants(
    workspace: Workspace, request: TryRequest, progress: Say
) -> tuple[Experiment, list[ModelOutcome]]:
    """With an outcome for each model that could not be measured as it stands. Raises for bad arguments."""
    deadline = time.monotonic() + (math.inf if request.budget is None else parse_budget(request.budget))
    variations = parse_variations(request.vary, workspace.settings_dir)
    requests = jobs.split_request(workspace, request.models)
    chosen = [job for asked in requests for job in jobs.choose_jobs(workspace, asked)]
    chosen = [job for job in chosen if not job.model.is_program]
    if not chosen:
        raise InputError("`try` builds variants of engines, and a program has none. Name an engine's model.")
    if request.builds is not None and not 1 <= request.builds <= _MOST_BUILDS:
        raise InputError(f"--builds is {request.builds}. Give a number from 1 to {_MOST_BUILDS}, such as 5.")
    if request.timing_cache and not request.builds:
        raise InputError("--save-timing-cache keeps the quickest of several builds. Add --builds 5.")
    if request.timing_cache and len(chosen) > 1:
        raise InputError("--save-timing-cache names one file. Choose its model with --model NAME.")
    results: list[Findings] = []
    failures: list[ModelOutcome] = []

    def note_failure(job: Job, error: PerfwatchError) -> None:
        failures.append(ModelOutcome(job.name, (), error))
        failed = Variant(settings={}, status="failed", reason=str(error))
        results.append(Findings(model=job.name, gpu=request.models.gpu, variants=(failed,)))

    with Measurer(workspace) as measurer:
        for done, job in enumerate(chosen):
            try:
                whole = measurer.prepared(job, prefixed(job.name, progress))
                parts = split(whole)
            except PerfwatchError as error:
                note_failure(job, error)
                continue
            for at, part in enumerate(parts):
                # Each engine gets an equal share of the time that is left.
                share_s = (deadline - time.monotonic()) / (len(chosen) - done - 1 + len(parts) - at)
                model = _OneModel(measurer, request, whole, part, prefixed(part.name, progress))
                try:
                    results += model.run(variations, time.monotonic() + share_s)
                except PerfwatchError as error:
                    note_failure(part, error)
    return Experiment(results=tuple(results)), failures


class _OneModel:
    def __init__(self, measurer: Measurer, request: TryRequest, whole: Job, part: Job, say: Say) -> None:
        self._measurer, self._workspace, self._request = measurer, measurer.workspace, request
        self._whole, self._part, self._say = whole, part, say
        self._gpu = request.models.gpu or self._workspace.settings.gpu
        self._tried: list[Trial] = []
        self._untried: list[Varied] = []
        self._notes: list[str] = []

    def run(self, variations: Sequence[Varied], deadline: float) -> list[Findings]:
        request, job = self._request, self._measurer.ready(self._part, self._say)
        if request.builds:
            check_can_rebuild(job, request.timing_cache)
            self._say(f"will build it afresh {request.builds} times")
        plan = [self._plan(variation) for variation in variations if self._differs(variation)]
        self._say("measuring the model as it stands")
        trials = Trials(self._measurer, job, self._policy, self._say, deadline)
        self._tried.append(trials.as_it_stands)
        if not (variations or request.builds):
            plan = self._remedies(job, trials.as_it_stands.engines[0])
        for planned in plan:
            self._attempt(trials, planned)
        if together := safe_gains_together([variant for trial in self._tried for variant in trial.variants]):
            self._attempt(trials, self._plan(together, "each is a safe gain alone"))
        rebuilt = None
        if request.builds:
            rebuilt = build_afresh(trials, request.builds, request.timing_cache, self._say)
            self._tried += filter(None, [rebuilt.pinned])
            self._notes += rebuilt.notes
        return [self._findings(at, engine, rebuilt) for at, engine in enumerate(trials.as_it_stands.engines)]

    def _policy(self, device: str | None) -> Policy:
        return Policy.of(self._workspace.settings, self._part.name, self._gpu or device)

    def _differs(self, settings: Varied) -> bool:
        if is_same := is_as_it_stands(self._whole, settings):
            self._notes.append(f"{spelled(settings)} is the model as it stands.")
        return not is_same

    def _plan(self, settings: Varied, why: str | None = None) -> _Planned:
        try:
            job = job_of_variant(self._measurer, self._whole, self._part.name, settings, self._say)
        except PerfwatchError as error:
            self._say(f"cannot try {spelled(settings)}: {error.for_log}")
            return _Planned(settings, error)
        self._say(f"will try {spelled(settings)}" + (f": {why}" if why else ""))
        return _Planned(settings, job)

    def _remedies(self, job: Job, engine: Engine) -> list[_Planned]:
        causes: list[CauseGroup] = []
        if verdict := self._last_verdict(engine):
            causes = shown_causes(verdict, MOST_CAUSES)
            if is_only_tactics(verdict):
                self._notes.append(
                    "The last verdict blames tactics alone. See how builds differ: --builds 5."
                )
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        plan = []
        for remedy in remedies_for(engine, causes, cores):
            settings = {remedy.key: remedy.value}
            if not (why_ignored(job, remedy.key) or is_as_it_stands(self._whole, settings)):
                cause = next((group.cause for group in causes if remedy.fits(group)), None)
                plan.append(
                    self._plan(settings, f"{remedy.why} (the verdict has {cause})" if cause else remedy.why)
                )
        if not plan:
            self._notes.append("No remedy fits this engine. Name a setting or another file with --vary.")
        elif build_s := engine.totals.build_s:
            self._say(
                f"that is {len(plan)} to build, and the model took {build_s:.1f} s. --budget limits the time"
            )
        return plan

    def _last_verdict(self, engine: Engine) -> Result | None:
        """What `compare` says of this series at HEAD, if it objects."""
        measured = engine.measurement
        asked = compare.CompareRequest(model=self._part.name, gpu=self._gpu or measured.device.name)
        try:
            results = compare.compare(self._workspace, asked).verdict.results
        except PerfwatchError:
            return None  # no git or no history: the engine's own findings remain
        objecting = (result for result in results if any(check.fails_or_warns for check in result.checks))
        return next((result for result in objecting if result.backend == measured.workload), None)

    def _attempt(self, trials: Trials, planned: _Planned) -> None:
        settings, job = planned
        if isinstance(job, PerfwatchError):
            self._tried.append(trials.failed(settings, job))
        elif trial := trials.attempt(spelled(settings), job, settings):
            self._tried.append(trial)
        else:
            self._untried.append(settings)

    def _findings(self, at: int, base: Engine, rebuilt: Rebuilt | None) -> Findings:
        measured, variants = base.measurement, tuple(trial.variants[at] for trial in self._tried)
        best, adoption, notes = best_of(variants), None, [*self._notes, *remarks(measured.outputs)]
        for trial in self._tried:
            if best and trial.job and trial.variants[at] is best:
                written = self._workspace.settings.models.get(self._whole.name, ModelSettings())
                head = trial.engines[at]
                adoption = adoption_of(self._whole, written, best.settings, trial.job, head.measurement)
                notes += _cautions(base, head, best)
        return Findings(
            model=self._part.name,
            gpu=self._gpu or measured.device.name,
            backend=measured.workload,
            backend_name=measured.backend,
            shapes=measured.shapes,
            dimensions=measured.model_graph.label if measured.model_graph else None,
            best=best.settings if best else None,
            variants=variants,
            adoption=adoption,
            builds=rebuilt.by_shape[at] if rebuilt else None,
            untried=tuple(self._untried),
            notes=tuple(notes),
        )


def _cautions(base: Engine, head: Engine, best: Variant) -> Iterator[str]:
    outputs = base.measurement.outputs
    is_made_up = outputs and outputs.is_made_up and best.score is None
    if best.accuracy is None:
        yield "Its outputs could not be compared. It is advised because it changes no precision and no file."
    elif is_made_up and best.output_error and may_change_values(base, head, best.settings):
        yield "Outputs were compared on made-up inputs. For real ones, set `input_data` or `evaluate`."
