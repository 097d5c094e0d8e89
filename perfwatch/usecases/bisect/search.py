"""`bisect`: halve the commits between GOOD and BAD by the gate's verdict against GOOD."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from perfwatch.errors import InputError, PerfwatchError, UnavailableError
from perfwatch.gate.bisection import Bisection, BisectionStep, CommitStatus, next_position
from perfwatch.gate.policy import Overrides
from perfwatch.gate.series.points import environment_changes
from perfwatch.gate.verdict import Judgement
from perfwatch.history.ancestry import commits_after
from perfwatch.history.git import SHALLOW_ADVICE
from perfwatch.metrics import RULES
from perfwatch.runners.protocol import Say
from perfwatch.runs.run import Commit, Series
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.bisect.findings import Gate, SeriesFinding
from perfwatch.usecases.bisect.measuring import Partners, Suspect, stored_runs
from perfwatch.usecases.judge import compare
from perfwatch.usecases.measure import jobs
from perfwatch.usecases.measure.measurer import Measurer
from perfwatch.usecases.measure.old_commit import repository_of
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.verdict.wording import short_commit


class BisectRequest(NamedTuple):
    good: str
    bad: str = "HEAD"
    rule: str = "latency"
    overrides: Overrides = {}
    models: jobs.Request = jobs.Request()


class Found(NamedTuple):
    bisection: Bisection
    judgement: Judgement | None = None  # of the first bad commit, with the engines


def bisect(workspace: Workspace, request: BisectRequest, progress: Say = lambda message: None) -> Found:
    if request.rule not in RULES:
        raise InputError(f"{request.rule!r} is no rule. Use one of: {', '.join(RULES)}.")
    repository = repository_of(workspace)
    good, bad = repository.commit(request.good), repository.commit(request.bad)
    if not (shas := commits_after(repository, good.sha, bad.sha)):
        if repository.is_shallow and good != bad:
            raise UnavailableError(
                f"This shallow clone does not reach back to {request.good}. {SHALLOW_ADVICE}"
            )
        raise InputError(
            f"{request.good} is not an ancestor of {request.bad}, so no commit lies between them. "
            "Name the older one first; for a branch, its `git merge-base`."
        )
    _ = workspace.accepted  # a bad file, like a broken history, should show before the builds
    with workspace.history(write=True):
        pass
    line = [good, *filter(None, repository.find_commits(shas).values())]
    with Measurer(workspace) as measurer:
        return _Search(measurer, request, line, progress).run()


class _Search:
    """Commits go by their position in the line, which starts with GOOD and ends with BAD."""

    def __init__(self, measurer: Measurer, request: BisectRequest, line: list[Commit], progress: Say) -> None:
        self._measurer, workspace = measurer, measurer.workspace
        self._workspace, self._request, self._line, self._progress = workspace, request, line, progress
        self._gate = Gate(workspace, request.rule, request.overrides)
        part = request.models.model
        asked = request.models._replace(model=part and workspace.settings.table_of(part))
        self._requests = {
            job.name: own
            for own in jobs.split_request(workspace, asked)
            for job in jobs.choose_jobs(workspace, own)
        }
        self._models = [part] if part else list(self._requests)
        self._runs: dict[int, list[RunSummary]] = {}
        self._trials: list[BisectionStep] = []
        self._by_setup: dict[tuple[Series, str], SeriesFinding] = {}
        self._suspects: set[Series] = set()  # GOOD's series that are bad at BAD
        self._bad_statuses = {"fail", "warn"}

    def run(self) -> Found:
        good, bad, skipped = 0, len(self._line) - 1, set[int]()
        earlier = [stored_runs(self._workspace, self._line[at].sha) for at in (good, bad)]
        if not self._try_the_ends(earlier[0]):
            return Found(self._result(notes=list(self._no_worse(*earlier))))
        while (at := next_position(good, bad, skipped)) is not None:
            self._announce(at, f"{bad - good} candidates")
            try:
                standing = self._note(at, self._stored(at) or self._measure(at))
            except PerfwatchError as error:
                self._progress(f"skipped: {error.for_log}")
                standing = self._note(at, [], str(error))
            if standing == "skipped":
                skipped.add(at)
            good, bad = at if standing == "good" else good, at if standing == "bad" else bad
            self._measurer.release(but=(self._line[0].sha, self._line[bad].sha))
        if bad - good > 1:
            note = "Skipped commits leave it open which of the candidates is the first bad one."
            return Found(self._result(self._line[good + 1 : bad + 1], [note]))
        return self._blame(bad)

    def _try_the_ends(self, earlier: Sequence[RunSummary]) -> bool:
        """Both are measured today, whatever is stored. Says whether BAD is bad."""
        last = len(self._line) - 1
        try:
            self._announce(at := 0, "GOOD")
            fresh = self._suspect(0).measure(self._models, None)
            with self._workspace.history() as history:
                self._models = list(dict.fromkeys(history.load(run.run_id).model for run in fresh))
            # Stored pairs name GOOD's earlier runs.
            self._runs[0] = [*_on_tools_of(fresh, earlier), *fresh]
            self._announce(at := last, "BAD")
            findings = self._measure(last)
        except UnavailableError as error:
            end = f"{'BAD' if at else 'GOOD'}, {short_commit(self._line[at].sha)},"
            raise UnavailableError(
                f"{end} cannot be measured, so there is nothing to search. {error}"
            ) from error
        if any(finding.status == "fail" for finding in findings):
            self._bad_statuses = {"fail"}
        bad = [finding for finding in findings if finding.status in self._bad_statuses]
        # A series that only BAD has cannot have got worse.
        shared = [finding for finding in findings if finding.series in {run.series for run in fresh}]
        if self._note(last, bad or shared or findings) == "skipped":
            raise UnavailableError(f"BAD cannot be compared with GOOD: {self._trials[-1].reason}.")
        self._suspects = {finding.series for finding in bad if finding in shared}
        with self._workspace.history() as history:
            names = {finding.series.model for finding in bad}
            self._models = [name for name in self._models if history.current_names(name, None)[0] in names]
        return bool(bad)

    def _announce(self, at: int, role: str) -> None:
        self._progress(f"[{role}] {short_commit(self._line[at].sha)} {self._line[at].subject}")

    def _suspect(self, at: int) -> Suspect:
        return Suspect(self._measurer, self._line[at], self._requests, self._progress)

    def _partners(self, at: int) -> Partners:
        return {
            run.series: (run, self._gate.policy(run.series).rules["latency"].threshold)
            for run in self._runs[at]
        }

    def _judge(self, at: int, runs: list[RunSummary]) -> list[SeriesFinding]:
        self._runs[at] = runs
        findings = list(self._gate.findings(self._runs[0], runs))
        return [finding for finding in findings if finding.series in self._suspects] or findings

    def _measure(self, at: int) -> list[SeriesFinding]:
        """Once more, where the gate finds it too noisy to tell."""
        for _ in range(2):
            findings = self._judge(at, self._suspect(at).measure(self._models, self._partners(0)))
            if not any(finding.is_noisy for finding in findings):
                break
        return findings

    def _stored(self, at: int) -> list[SeriesFinding]:
        """What the stored runs tell, if they tell all."""
        runs = _on_tools_of(self._runs[0], stored_runs(self._workspace, self._line[at].sha))
        runs.sort(key=lambda run: _is_paired(run, self._runs[0]))
        latest = {run.series: run for run in runs if run.series in self._suspects}
        findings = self._judge(at, list(latest.values())) if latest else []
        usable = [
            finding
            for finding in findings
            if finding.status != "skipped" and (finding.is_paired or not self._gate.is_timed)
        ]
        if usable and len(usable) == len(self._suspects):
            self._progress("using the stored runs")
            return usable
        return []

    def _note(self, at: int, findings: list[SeriesFinding], failure: str | None = None) -> CommitStatus:
        if self._gate.is_timed:
            # Near the threshold, one setup could fall on both sides, and a commit that kept it be blamed.
            findings = [
                finding
                if finding.reason
                else self._by_setup.setdefault((finding.series, finding.run.setup_key), finding)
                for finding in findings
            ]
        bad = [finding for finding in findings if finding.status in self._bad_statuses]
        reason = failure or next((finding.reason for finding in findings if finding.reason), None)
        if not reason and len(findings) < len(self._suspects):
            reason = "it lacks a series that is bad at BAD"
        standing: CommitStatus = "bad" if bad else "skipped" if reason else "good"
        worst = max(bad or findings, key=lambda finding: finding.ratio or 0, default=None)
        commit, ratio = self._line[at], worst and worst.ratio
        self._trials.append(
            BisectionStep(
                commit=commit.sha,
                subject=commit.subject,
                ratio=ratio or None,
                status=standing,
                check=worst.check if worst else None,
                reason=None if bad else reason,
            )
        )
        detail = reason.splitlines()[0] if reason and not bad else ratio and f"{ratio - 1:+.1%} against GOOD"
        self._progress(f"{short_commit(commit.sha)} is {standing}{f': {detail}' if detail else ''}")
        return standing

    def _no_worse(self, of_good: Sequence[RunSummary], of_bad: Sequence[RunSummary]) -> Iterator[str]:
        good, bad = (short_commit(commit.sha) for commit in (self._line[0], self._line[-1]))
        yield f"Today, {bad} passes `{self._request.rule}` against {good}, so no commit is to blame."
        later = [*of_bad, *self._runs[len(self._line) - 1]]
        changes = dict.fromkeys(
            f"{change.what} {change.base or 'none'} to {change.head or 'none'}"
            for old, new in product([*of_good, *self._runs[0]], later)
            if old.series == new.series
            for change in environment_changes(old.environment, new.environment)
            if old.recorded_at < new.recorded_at
        )
        if changes:
            yield f"The tools differed between their runs: {', '.join(changes)}."
        elif of_good and of_bad:
            yield "Their stored runs had the same tools, so a difference between those was the machine's."

    def _blame(self, at: int) -> Found:
        """With the verdict that `compare` gives it."""
        commit, before = self._line[at], self._line[at - 1]
        self._pair_with_parent(at)
        own = self._suspects or {run.series for run in self._runs[at]}
        asked = compare.CompareRequest(before.sha, commit.sha, overrides=self._request.overrides)
        judgement = Judgement.of(
            comparison
            for comparison in compare.compare(self._workspace, asked).comparisons
            if (
                comparison.result.model,
                comparison.result.gpu,
                comparison.result.backend,
                comparison.result.shapes,
            )
            in own
        )
        return Found(self._result([commit], list(self._beside(at, judgement)), judgement), judgement)

    def _pair_with_parent(self, at: int) -> None:
        """Unless that is stored, or needs one more build. The verdict then rests on their pairs with GOOD."""
        theirs, ours = (stored_runs(self._workspace, commit.sha) for commit in self._line[at - 1 : at + 1])
        with self._workspace.history() as history:
            keys = [history.load(run.run_id).measurement.build.cache_key for run in self._runs[at - 1]]
        if any(_is_paired(run, theirs) for run in ours) or not all(
            self._measurer.cache.find(key or "") for key in keys
        ):
            return
        self._announce(at, "against its parent")
        try:
            self._suspect(at).measure(self._models, self._partners(at - 1))
        except PerfwatchError as error:
            self._progress(f"not measured again: {error.for_log}")

    def _beside(self, at: int, judgement: Judgement) -> Iterator[str]:
        """Where the first bad commit is not the whole story."""
        last = len(self._line) - 1
        good, first, bad = (short_commit(self._line[position].sha) for position in (0, at, last))
        checks = [check for result in judgement.verdict.results for check in result.checks]
        own = [check for check in checks if check.rule == self._gate.rule]
        if at > 1 and own and all(check.status == "pass" and not check.accepted for check in own):
            yield (
                f"Several smaller steps add up: {first} is the first to cross the limit from {good}, but "
                f"passes against its parent. To see each step: `perfwatch run --commits {good}..{bad}`"
            )
        later = self._gate.findings(self._runs[0], self._runs[at], self._runs[last]) if at < last else ()
        if any(finding.status == "fail" for finding in later):
            yield f"{bad} is worse again than {first}. To find out why, bisect once more from {first}."

    def _result(
        self, candidates: Sequence[Commit] = (), notes: Sequence[str] = (), judgement: Judgement | None = None
    ) -> Bisection:
        return Bisection(
            first_bad=candidates[0].sha if len(candidates) == 1 else None,
            candidates=tuple(commit.sha for commit in candidates),
            steps=tuple(self._trials),
            good=self._line[0].sha,
            rule=self._request.rule,
            notes=tuple(notes),
            verdict=judgement.verdict if judgement else None,
        )


def _is_paired(run: RunSummary, others: Sequence[RunSummary]) -> bool:
    return any(pair.base_run_id == other.run_id for pair in run.pairs for other in others)


def _on_tools_of(today: Sequence[RunSummary], runs: Sequence[RunSummary]) -> list[RunSummary]:
    """What a commit brings along, such as its plugins, may differ."""
    tools = {run.series: run.tools for run in today}
    return [run for run in runs if run.tools == tools.get(run.series)]
