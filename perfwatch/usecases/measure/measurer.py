"""The one place that measures. `run`, `bisect`, `try` and `doctor` only choose what to pair with."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from perfwatch.engine.measurement import Process
from perfwatch.errors import PerfwatchError, UnavailableError, explained
from perfwatch.metrics import P99_INFERENCES
from perfwatch.runners.build.cache import CachedEngine, EngineCache, cache_folder
from perfwatch.runners.build.prepare import prepare
from perfwatch.runners.build.unwrap import split, unwrap
from perfwatch.runners.child import checkup, tasks
from perfwatch.runners.child.isolation import Child
from perfwatch.runners.child.pairing import PairOrder, PairOutcome, time_pair
from perfwatch.runners.child.side import Side
from perfwatch.runners.command.samples import Loan, loan_for
from perfwatch.runners.command.todays_data import in_other_files, with_todays_data
from perfwatch.runners.command.usage import Survey
from perfwatch.runners.output_store import OutputStore
from perfwatch.runners.protocol import Job, Reporter, Say
from perfwatch.runs.run import Run, digest
from perfwatch.runs.setup import fingerprint_of
from perfwatch.usecases.measure.jobs import Request, choose_jobs
from perfwatch.usecases.measure.old_commit import OldCommit, checked_out, fetch_if_missing
from perfwatch.usecases.measure.preparing import Preparer
from perfwatch.usecases.measure.proof import measured_ancestor_to_check, require_own_model
from perfwatch.usecases.measure.sources import hash_source_data, hash_sources, with_used_files
from perfwatch.usecases.measure.stored_side import cached_side, rebuilt_side, with_todays_plugins
from perfwatch.usecases.measure.untracked import hash_untracked, lend_untracked
from perfwatch.usecases.workspace import Workspace

A = TypeVar("A")
R = TypeVar("R")


class Measurer(ExitStack):
    """Old commits stay checked out, and the cache untrimmed, until it is closed."""

    start_child: Callable[..., Child] = Child

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.cache = EngineCache(cache_folder(workspace.settings.runner, workspace.settings_dir))
        self.callback(self.trim_cache)
        self._preparer = Preparer(self.cache)
        self.callback(self._install_todays_code)
        self._checkouts: dict[str, tuple[OldCommit, ExitStack]] = {}
        self._rebuilt: dict[tuple[str, str], tuple[Job, CachedEngine]] = {}  # by commit and model
        self._vouched: set[tuple[str, str]] = set()  # commits and models that today's tools make rightly
        self._surveys: dict[tuple[Path, str], Survey] = {}  # by folder and program

    def trim_cache(self) -> None:
        self.cache.trim(self.workspace.settings.runner.cache_size_gib)

    def _install_todays_code(self) -> None:
        """Or the user's environment would keep an old commit's, or point at a folder that is gone."""
        for name, say in self._preparer.old_installs.items():
            try:
                for job in choose_jobs(self.workspace, Request(model=name)):
                    prepare(job, say)
            except PerfwatchError as error:
                say(f"an earlier commit's code may still be installed: {error.for_log}")

    # From a commit's settings to setups.

    def check_out(self, sha: str, say: Say) -> OldCommit:
        if sha not in self._checkouts:
            fetch_if_missing(self.workspace, sha)
            held = self.enter_context(ExitStack())
            self._checkouts[sha] = held.enter_context(checked_out(self.workspace, sha, say)), held
        return self._checkouts[sha][0]

    def release(self, *, but: Iterable[str] = ()) -> None:
        """Remove the old commits' files."""
        for sha in self._checkouts.keys() - set(but):
            self._checkouts.pop(sha)[1].close()
        self._rebuilt = {key: found for key, found in self._rebuilt.items() if key[0] in self._checkouts}

    def prepared(self, job: Job, say: Say) -> Job:
        """With its files in place."""
        if job.model.is_program:
            job = replace(job, sources_hash=hash_sources(job))
        return self._preparer.prepared(job, say)

    def parts_of(self, job: Job, say: Say) -> list[Job]:
        """A job for each of the model's engines, workloads and tests."""
        parts = split(self.prepared(job, say))
        return (
            [test for part in parts for test in self._surveyed(part, say)] if job.model.is_program else parts
        )

    def _surveyed(self, job: Job, say: Say) -> list[Job]:
        """The program with the files that it uses, or each of its tests."""
        if (job.folder, job.name) not in self._surveys:
            for old, _ in self._checkouts.values():
                if job.old_tree and job.old_tree.root == old.tree:
                    lend_untracked(old, job)
            self._surveys[job.folder, job.name] = self._survey(job, say)
        survey = self._surveys[job.folder, job.name]
        prepared = tuple(self._preparer.written_among(job, survey.used_files))
        made = (*prepared, *survey.written_files)
        job = replace(
            with_used_files(job, survey.used_files, survey.listed_folders),
            shared_files=(*survey.native_files, *prepared),
            prepared_files=made,
            source_data_hash=hash_source_data(job, made),
            untracked_files=hash_untracked(job, set(survey.used_files).difference(survey.written_files)),
            variables_hash=survey.variables_hash,
            calls_server=survey.calls_server,
        )
        return [
            replace(job, name=f"{job.name}/{test}", part=test, test_id=test_id)
            for test, test_id in survey.test_ids.items()
        ] or [job]

    def _survey(self, job: Job, say: Say) -> Survey:
        [survey] = self._run(tasks.survey, job, job, say)
        return survey

    def ready(self, part: Job, say: Say, old: OldCommit | None = None) -> Job:
        """One of those parts, to be measured. An old commit's must show that its model is that commit's."""

        def capability() -> str:
            return "".join(self._run(tasks.compute_capability, part, part, say))

        job = unwrap(part, say, capability)
        if self.workspace.settings.has_p99_budget(job.name):
            job = replace(job, min_inferences=P99_INFERENCES)
        if old:
            require_own_model(old, job, self._preparer, say)
            if ancestor := measured_ancestor_to_check(old, job):
                self._require_same_today(ancestor, job, say)
            self._vouched.add((old.sha, job.name))
        return job

    def _require_same_today(self, run: Run, later: Job, say: Say) -> None:
        sha = run.commit.sha
        if (sha, later.name) in self._vouched:
            return
        say(f"checking that {sha[:7]} still gives the model that was measured")
        old = self.check_out(sha, say)
        with old.naming_errors():
            table = old.table_of(later.name)
            whole = old.job(table, Request(backend=run.measurement.backend))
            for part in self.parts_of(replace(whole, model=replace(whole.model, sources=[])), say):
                if part.name == later.name:
                    self.ready(part, say, old)

    # One setup.

    def measure(self, job: Job, say: Say, limit_s: float | None = None) -> Iterator[Side]:
        """At each of its shapes."""
        return self._run(tasks.measure, job, job, say, limit_s)

    def with_process(self, side: Side, say: Say) -> Side:
        """With the memory and the time that an engine takes to its first answer. A program has its own."""
        job, measured = side.job, side.measurement
        if job.model.is_program or not job.backend.is_in_process:
            return side
        store = OutputStore(job.cache_dir)
        key = digest(("process", side.engine.hash, fingerprint_of(measured), measured.inputs))
        if not (process := store.find(key, Process)):
            try:
                [process] = self._run(tasks.first_answer, side, job, say)
            except PerfwatchError as error:
                say(f"its memory and its first answer were not measured: {error.for_log}")
                return side
            store.keep(key, process)
        return side._replace(measurement=replace(measured, process=process))

    def measure_again(self, side: Side, say: Say) -> Side:
        [again] = self._run(tasks.measure_again, side, side.job, say)
        return again

    def score_again(self, side: Side, say: Say) -> tuple[float, ...]:
        return tuple(self._run(tasks.score_again, side, side.job, say))

    def device_name(self, job: Job) -> str:
        return "".join(self._run(checkup.device_name, job, job, lambda step: None))

    def cache_key(self, job: Job, say: Say) -> str:
        return "".join(self._run(tasks.cache_key, job, job, say))

    # A stored run's setup.

    def cached(self, run: Run, request: Request, head: Side | None = None) -> Side | None:
        """With the inputs of `head`, where they fit."""
        return cached_side(self.workspace, self.cache, run, request, head)

    def rebuilt(self, run: Run, request: Request, head: Side, say: Say) -> Side:
        """From its commit. Raises where that does not give the setup that was measured."""
        if run.measurement.build.cache_key is None:
            raise UnavailableError("it was ingested, so how it was built is not known.")
        sha = run.commit.sha
        if (sha, run.model) not in self._rebuilt:
            say(f"rebuilding the baseline from {sha[:7]}")
            old = self.check_out(sha, say)
            with old.naming_errors():
                table = old.table_of(run.model)
                whole = old.job(table, request._replace(backend=run.measurement.backend))
                parts = [part for part in self.parts_of(whole, say) if part.name == run.model]
                if not parts:
                    raise UnavailableError(f"commit {sha[:7]} has other engines.")
                job = with_todays_plugins(self.ready(parts[0], say), head.job)
                require_own_model(old, job, self._preparer, say, stored=run, head=head.measurement)
                [engine] = self._run(tasks.build, job, job, say)
            self._rebuilt[sha, run.model] = job, engine
        return rebuilt_side(*self._rebuilt[sha, run.model], run, head)

    # Two setups.

    def pair(
        self,
        base: Side,
        head: Side,
        say: Say,
        threshold: float | None = None,
        limit_s: float | None = None,
        compares_outputs: bool = True,
    ) -> PairOutcome:
        def timed(base: Side) -> PairOutcome:
            order = PairOrder(base, head, type(self).start_child, threshold, compares_outputs)
            with type(self).start_child(limit_s or head.job.machine.timeout_s, say) as child:
                [outcome] = child.stream(time_pair, order)
            return outcome

        are_programs = base.job.model.is_program and head.job.model.is_program
        loan = loan_for(base.job, head.job, lambda job: self._survey(job, say)) if are_programs else None
        if not loan:
            return timed(base)
        try:
            with loan.lent():
                outcome = timed(base._replace(job=loan.base))
        except UnavailableError as error:
            if loan.is_empty:
                raise
            say(f"the pair failed on today's samples, so the baseline gets its own: {error.for_log}")
            return timed(base)
        pair = replace(outcome.pair, lent_samples=not loan.is_empty)
        outcome = outcome._replace(pair=pair, on_same_samples=True)
        return (
            self._with_effect_of_data(outcome, loan, head.job, say) if outcome.base_outputs.key else outcome
        )

    def _with_effect_of_data(self, outcome: PairOutcome, samples: Loan, head: Job, say: Say) -> PairOutcome:
        """With what tells whether today's weights and data could have moved the outputs."""
        try:
            if loan := with_todays_data(samples, head):
                say("trying the baseline on today's weights and data")
                with loan.lent():
                    key = "".join(self._run(tasks.keep_returned, loan.base, loan.base, say))
                return outcome._replace(on_todays_data=key or None)
            if replaced := in_other_files(samples.base, head):
                [is_conversion] = self._run(tasks.check_conversion, replaced, head, say)
                return outcome._replace(has_converted_weights=is_conversion)
        except (PerfwatchError, OSError) as error:  # it must not cost the pair
            say(f"today's weights and data could not be tried: {explained(error).for_log}")
        return outcome

    def pair_with(self, run: Run, request: Request, head: Side, say: Say, threshold: float) -> PairOutcome:
        """Bring a stored run's setup back as wholly as can be, and pair it with the head."""
        try:
            return self._pair_with(run, request, head, say, threshold)
        except PerfwatchError:
            if head.job.model.is_program:  # the baseline's `prepare` may have installed over the head's files
                prepare(head.job, say)
            raise

    def _pair_with(self, run: Run, request: Request, head: Side, say: Say, threshold: float) -> PairOutcome:
        cached = self.cached(run, request, head)
        if cached and not cached.borrowed:
            try:
                return self.pair(cached, head, say, threshold)
            except PerfwatchError as error:  # a new TensorRT refuses the engines of an old one
                say(f"the cached baseline cannot be paired: {error.for_log}")
                cached = None
        try:
            base = self.rebuilt(run, request, head, say)
        except PerfwatchError as error:
            if cached is None:
                raise
            say(f"the baseline cannot be rebuilt: {error.for_log}")
            base = cached
        if cached and len(cached.borrowed) < len(base.borrowed):
            base = cached
        return self.pair(base, head, say, threshold)

    def _run(
        self,
        task: Callable[[A, Reporter], Iterable[R]],
        argument: A,
        job: Job,
        say: Say,
        limit_s: float | None = None,
    ) -> Iterator[R]:
        with type(self).start_child(limit_s or job.machine.timeout_s, say, job.environment()) as child:
            yield from child.stream(task, argument)


def prefixed(name: str, say: Say) -> Say:
    return lambda message: say(f"{name}: {message}")
