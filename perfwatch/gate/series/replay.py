"""Replay a series in git's order: the one place that says what a point is held against, and how it fared."""

from collections.abc import Mapping, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.gate.policy import Policy
from perfwatch.gate.rules.case import Case
from perfwatch.gate.rules.drift import check_drift, small_step
from perfwatch.gate.rules.latency import PAIRED, check_latency, figures_of, growth_of
from perfwatch.gate.series import acceptance
from perfwatch.gate.series.baseline import Band, Baseline
from perfwatch.gate.series.chain import Chain, step_between
from perfwatch.gate.series.points import (
    TIMED_TOTALS,
    Environment,
    Point,
    environment_changes,
    points_of_commit,
)
from perfwatch.gate.series.ratios import Ratios
from perfwatch.gate.series.standing import Standing, standing_at
from perfwatch.gate.series.steps import Regressions, Step
from perfwatch.gate.verdict import Check, InputChange
from perfwatch.runs.stored import RunSummary
from perfwatch.settings.accepted import Acceptance

# Measured commits that a verdict looks back on: the noise's hundred neighbours, and room for drift.
WINDOW = 150
_ANCHOR_RUNS = 3  # enough to outvote a spike, and few enough to catch the start of a slope


class Measured(Struct, frozen=True):
    """One commit of a series."""

    runs: Sequence[RunSummary]  # in the order recorded
    entries: Sequence[Acceptance] = ()  # about the series, in the commit's acceptance file
    has_file: bool = True  # else git lacks the commit, and `entries` are those of the next that it has
    off_main: bool = False  # held against the last commit before it that is not
    moves_baseline: bool = True  # a pull request's runs do not, even where they are named as BASE
    gone: Sequence[RunSummary] = ()  # of the model's series that ended before this commit
    is_newcomer: bool = False  # the commit before had no run of this series

    @property
    def sha(self) -> str:
        return self.runs[0].commit.sha


class Judged(Struct, frozen=True):
    point: Point
    measured: Measured
    cases: Sequence[Case] = ()  # it must pass all; the one with the worst latency first
    latency: Check | None = None  # in that case, with acceptances applied
    band: Band | None = None  # the same before acceptances, on the scale of the point's own time
    upgrades: tuple[InputChange, ...] = ()  # since the point before
    standing: Sequence[Standing] = ()

    @property
    def fails(self) -> bool:
        """The latency rule, were its level `fail`."""
        return bool(self.latency and self.latency.is_over)


class _Past(Struct, frozen=True):
    """A series after one of its points."""

    position: int
    commit: Measured
    environment: Environment  # all that was ever recorded, at its last value
    baselines: Mapping[str, Baseline]
    slowdown: float = 1.0  # the baseline over the first point's, with the machine's wander taken out
    drift: float = 1.0  # the part of `slowdown` that came in moves too small to be steps
    own_drift: float = 1.0  # `drift`, for the point's own time instead of the baseline
    accepted_at: int = 0
    outputs_accepted_at: int = 0
    unpaired_after: int | None = None  # the point before, unless the ratio to it is known
    standing: Sequence[Standing] = ()


class Replay:
    """Pure: `entries` are today's acceptances about the series, of which some name their commit."""

    def __init__(
        self, commits: Sequence[Measured], policy: Policy, entries: Sequence[Acceptance] = ()
    ) -> None:
        self.policy, self._rule, self._entries = policy, policy.rules["latency"], entries
        self.points: list[Point] = []
        self.judged: list[Judged] = []
        self.steps: list[Step] = []
        self._ratios = Ratios()
        self.chain = Chain(self._ratios)
        self._paired_steps: list[float] = []  # into each point; 1 unless it is small and a pair's
        self._pasts: list[_Past] = []
        self._used: list[Acceptance] = []
        self._regressions = Regressions()
        # A total that every run has is always the one to judge by, so those after it need no baseline.
        runs = [run for commit in commits for run in commit.runs]
        always = (
            at for at, total in enumerate(TIMED_TOTALS, 1) if all(getattr(run.totals, total) for run in runs)
        )
        self._totals = TIMED_TOTALS[: next(always, None)]
        last = main = self._pasts[:]
        for commit in commits:
            last = self._add_commit(commit, last, main)
            main = main if commit.off_main and main else last

    @property
    def drift(self) -> Check | None:
        """That rule, if it objects at the last point. A verdict skips it where the build is unchanged."""
        rule, cases = self.policy.rules["drift"], self.judged[-1].cases if self.judged else ()
        checks = (acceptance.apply_in(case, check_drift(rule, case)) for case in cases)
        return next((check for check in checks if check.fails_or_warns and rule.level != "off"), None)

    @property
    def drift_start(self) -> int | None:
        """The position of the point that the last one's drift is measured from."""
        cases = self.judged[-1].cases if self.judged else ()
        return cases[0].drift_start if cases else None

    def _add_commit(self, commit: Measured, last: list[_Past], main: list[_Past]) -> list[_Past]:
        """`last` is the series after each point of the commit before; `main`, of the last one on main."""
        noise = next((baseline.noise_factor for past in last[-1:] for baseline in past.baselines.values()), 1)
        naming, first = [entry for entry in self._entries if entry.commit == commit.sha], len(self.points)
        self._ratios.add(commit.runs)
        for point in points_of_commit(commit.runs, max(1 + self._rule.threshold, noise), is_first=not last):
            held_to = pasts = _held_to(last, self._pasts[first:], point)
            if commit.off_main:
                held_to = _nearest(main, point)
            elif main is not last:
                held_to = _held_to(main, self._pasts[first:], point)
            needed = {past.position: past for past in (*held_to, *pasts[-1:])}
            cases = {at: self._case(point, commit, past, naming) for at, past in needed.items()}
            checks = {at: check_latency(self._rule, case) for at, case in cases.items() if case.timed_total}
            judged = _judged(
                point, commit, [(cases[past.position], checks.get(past.position)) for past in held_to]
            )
            if pasts:
                at = pasts[-1].position
                judged = replace(judged, upgrades=cases[at].upgrades) if cases[at].upgrades else judged
                self.chain.add(point, at)
                is_paired = at in checks and cases[at].corrected_step
                self._paired_steps.append(small_step(cases[at], checks[at]) if is_paired else 1)
                then = self._advance(pasts[-1], commit, cases[at], checks.get(at))
            else:
                self.chain.add(point)
                self._paired_steps.append(1)
                baselines = {total: Baseline((ms,), ms) for total, ms in point.times_ms.items()}
                then = _Past(0, commit, point.environment, baselines)
            before = held_to[-1].standing if held_to else ()
            if standing := standing_at(before, (*commit.entries, *naming), self._entries):
                judged = replace(judged, standing=standing)
                # Without the commit's own file, an entry may be seen before it came.
                later = [entry.after(point.run.totals) for entry in standing] if commit.has_file else standing
                then = replace(then, standing=later)
            self.points.append(point)
            self.judged.append(judged)
            self._pasts.append(then)
        if not commit.off_main:
            self._used += naming
        return self._pasts[first:]

    def _case(self, point: Point, commit: Measured, past: _Past, naming: Sequence[Acceptance]) -> Case:
        base, before, end = self.points[past.position], past.commit, past.position + 1
        if not (commit.has_file and before.has_file):
            came_with = [
                entry
                for entry in commit.entries
                if acceptance.describes(entry, base, point, self._rule.threshold)
            ]
        elif commit.entries is before.entries:
            came_with = []
        else:
            came_with = acceptance.not_among(commit.entries, before.entries)
        first = max(end - WINDOW, 0)
        since = max(past.accepted_at, first)
        anchor = median(early.own_drift for early in self._pasts[since : min(since + _ANCHOR_RUNS, end)])
        link = self.chain.links[past.position]
        return Case(
            head=point,
            base=base,
            paired=self._ratios.between(base, point),
            baselines=past.baselines,
            latency_rule=self._rule,
            earlier=self.points[first:end],
            since_outputs_accepted=self.points[max(first, past.outputs_accepted_at) : end],
            upgrades=environment_changes(past.environment, point.environment),
            drift=past.drift / anchor if past.position else None,
            chained_drift=past.drift / self._pasts[max(since, link.start)].drift if link else None,
            is_chained=bool(link and link.start <= since),
            drift_start=since,
            corrected_step=step_between(link, self.chain.link_after(past.position, point)),
            paired_steps=self._paired_steps[since + 1 : end],
            accepted=[*naming, *acceptance.not_among(came_with, [*self._used, *naming])],
        )

    def _advance(self, past: _Past, commit: Measured, case: Case, check: Check | None) -> _Past:
        """The series after the case's head."""
        head, position = case.head, len(self.points)
        if not (commit.has_file and past.commit.has_file):
            self._used += case.accepted
        # Only a pair or an unchanged setup tells the model's part in a change from the machine's.
        ratio = 1.0 if case.is_unchanged else None
        if check and check.measure == PAIRED and (check.is_over or not _is_silent(case)):
            is_noise = case.paired and not case.paired.ratio.differs_from(1)
            ratio = 1.0 if is_noise else 1 + growth_of(check)
        baselines = dict(past.baselines)
        for total, ms in head.times_ms.items() if commit.moves_baseline else ():
            if total not in baselines:
                baselines[total] = Baseline((ms,), ms)
            elif total in self._totals:
                baselines[total] = _moved(baselines[total], ms, case, ratio)
        is_accepted = any("latency" in entry.rules or "drift" in entry.rules for entry in case.accepted)
        accepts_outputs = any("outputs" in entry.rules for entry in case.accepted)
        then = _Past(
            position=position,
            commit=commit,
            environment={**past.environment, **head.environment},
            baselines=baselines,
            slowdown=past.slowdown,
            drift=past.drift,
            own_drift=past.drift * (small_step(case, check) if check else 1),
            accepted_at=position if is_accepted else past.accepted_at,
            outputs_accepted_at=position if accepts_outputs else past.outputs_accepted_at,
            unpaired_after=None if ratio else past.position,
        )
        return self._note_step(past, then, case, check, ratio) if check and not head.run.disturbed else then

    def _note_step(self, past: _Past, then: _Past, case: Case, check: Check, ratio: float | None) -> _Past:
        (band, head_ms), total = figures_of(check), str(case.timed_total)
        before, after = past.baselines[total], then.baselines[total]
        waiting_ms = before.unconfirmed_ms if past.unpaired_after is not None else None
        is_gain = after.ms < before.band(self._rule.threshold).floor_ms and (waiting_ms or not ratio)
        paired = self.chain.ratio(past.position, then.position) or ratio
        moved = paired if paired and not is_gain else after.ms / before.ms
        slowdown = past.slowdown * moved
        unconfirmed = after.unconfirmed_ms / after.ms if after.unconfirmed_ms and not ratio else 1
        self._regressions.mend(case.head, then.position, slowdown, unconfirmed)

        if not check.fails_or_warns and (allowed := acceptance.allowed_growth(case.accepted)):
            self._regressions.accept_last(allowed, past.position)
        step = Step(past.position, then.position, band.baseline_ms, head_ms)
        if check.is_over:
            step.is_accepted = acceptance.apply_in(case, check).accepted
            self._regressions.add(step, case.base, band, past.slowdown)
        elif is_gain and waiting_ms == after.recent_ms[0]:  # the step was the run before's
            step = Step(past.unpaired_after or 0, past.position, before.ms, after.recent_ms[0])
        elif not (is_gain or (ratio and head_ms < band.floor_ms)):
            return replace(then, slowdown=slowdown, drift=past.drift * moved)
        self.steps.append(step)
        return replace(then, slowdown=slowdown)


def _judged(point: Point, commit: Measured, trials: Sequence[tuple[Case, Check | None]]) -> Judged:
    def overshoot(trial: tuple[Case, Check | None]) -> float:
        if not trial[1]:
            return 0
        band, head_ms = figures_of(acceptance.apply_in(trial[0], trial[1]))
        return head_ms / band.limit_ms

    trials = sorted(trials, key=overshoot)[::-1] if len(trials) > 1 else trials
    cases = [case for case, _ in trials]
    if not trials or not (check := trials[0][1]) or point.run.disturbed:
        return Judged(point, commit, cases)
    band, head_ms = figures_of(check)
    own_band = Band(band.baseline_ms * (point.times_ms[str(cases[0].timed_total)] / head_ms), band.factor)
    return Judged(point, commit, cases, acceptance.apply_in(cases[0], check), own_band)


def _moved(baseline: Baseline, ms: float, case: Case, ratio: float | None) -> Baseline:
    head, threshold = case.head, case.latency_rule.threshold
    is_new_engine = not ratio and head.has_other_engine_than(case.base)
    trusts = head.is_repeated or not ratio, head.is_repeated or is_new_engine
    if case.has_other_samples:
        return baseline.after(ms, threshold, *trusts, explained=None).restarted(ms)
    moved = baseline.after(ms, threshold, *trusts, explained=ratio or (None if case.upgrades else 1))
    if ratio and Band(1, 1 + threshold).side(ratio):
        return moved.restarted(baseline.ms * ratio)
    # An accepted slowdown may land just under the limit by chance.
    return (
        moved.restarted(ms) if case.accepts_latency and ms > moved.ms and not moved.unconfirmed_ms else moved
    )


def _is_silent(case: Case) -> bool:
    return bool(case.paired and case.paired.silent_on)


def _has_tools_of(past: _Past, point: Point) -> bool:
    return not environment_changes(past.environment, point.environment)


def _held_to(before: Sequence[_Past], own: Sequence[_Past], point: Point) -> list[_Past]:
    """A commit that is measured again must hold against the one before still, and against its old self."""
    pasts = [*_nearest(before, point), *own]
    if pasts and _has_tools_of(pasts[0], point):
        return [past for past in pasts if _has_tools_of(past, point)]
    return pasts


def _nearest(pasts: Sequence[_Past], point: Point) -> list[_Past]:
    """A commit that was measured again after an upgrade is still its old self to a runner that lacks it."""
    return ([past for past in pasts if _has_tools_of(past, point)] or list(pasts))[-1:]
