"""The gate's verdict on a commit against GOOD, on one rule, read as good, bad or unknown."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfwatch.gate.judge import judge
from perfwatch.gate.policy import Overrides, Policy, under_current_names
from perfwatch.gate.series.replay import Judged, Replay
from perfwatch.gate.series.split import split_series
from perfwatch.gate.verdict import Check, Result, Status
from perfwatch.metrics import RULES, TIMED_UNITS
from perfwatch.runs.run import Series
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.workspace import Workspace


class SeriesFinding(NamedTuple):
    """Of one series."""

    series: Series
    run: RunSummary
    status: Status  # `skipped` where the gate cannot tell
    check: Check | None
    ratio: float | None
    is_paired: bool  # or the engine is the same
    reason: str | None
    is_noisy: bool  # another measurement may tell


class Gate(NamedTuple):
    workspace: Workspace
    asked: str  # the rule
    overrides: Overrides

    @property
    def rule(self) -> str:
        """Against one fixed commit, drift is latency with another threshold."""
        return "latency" if self.asked == "drift" else self.asked

    @property
    def is_timed(self) -> bool:
        return self.rule != "series" and RULES[self.rule].unit in TIMED_UNITS

    def policy(self, series: Series) -> Policy:
        """The rule fails, whatever its level in the settings, so that a warning means a weaker finding."""
        with self.workspace.history() as history:
            settings = under_current_names(self.workspace.settings, history.current_names)
        rules = Policy.of(settings, series.model, series.gpu, self.overrides).rules
        asked = rules[self.asked]._replace(name=self.rule, total=rules[self.rule].total).at_level("fail")
        return Policy({name: rule._replace(level="off") for name, rule in rules.items()} | {self.rule: asked})

    def findings(self, *commits: Sequence[RunSummary]) -> Iterator[SeriesFinding]:
        """On the last commit's runs, against those before. Acceptances are left out: a cause is sought."""
        for series, line in split_series(commits).items():
            if line[-1].sha == commits[-1][0].commit.sha:
                replay = Replay(line, self.policy(series))
                with self.workspace.history() as history:
                    last = len(replay.points) - 1
                    result = judge(replay, last, lambda point: history.engine(point.run)).result
                yield self._read(series, replay.judged[-1], result)

    def _read(self, series: Series, judged: Judged, result: Result) -> SeriesFinding:
        run, case, latency = judged.point.run, next(iter(judged.cases), None), judged.latency
        check = next((check for check in result.checks if check.rule == self.rule), None)
        status: Status = check.status if check else "skipped"
        is_same = bool(case and case.is_unchanged)
        is_noisy = self.is_timed and not is_same and (status == "warn" or run.disturbed)
        if self.is_timed and is_same:
            status = "pass"
        elif is_noisy:
            status = "skipped"
        ratio = latency.head / latency.base if latency and latency.head and latency.base else None
        reason = None
        if not check:
            reason = f"it is measured as {run.label}, which GOOD is not"
        elif status == "skipped":
            why = result.reason if run.disturbed else check.note
            reason = f"`{self.asked}` cannot be judged for {run.label}: {why}"
        is_paired = is_same or bool(case and case.paired)
        return SeriesFinding(
            series, run, status, check, 1.0 if is_same else ratio, is_paired, reason, is_noisy
        )
