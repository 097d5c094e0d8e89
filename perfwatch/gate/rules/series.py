"""The rule on series that are measured no longer."""

from collections.abc import Sequence

from perfwatch.gate.series.points import Point, time_of
from perfwatch.gate.series.replay import Measured
from perfwatch.gate.verdict import Check, Status
from perfwatch.metrics import Rule
from perfwatch.runs.stored import RunSummary

_MORE_WORK = 1.25


def slowest_replaced(head: Point, commit: Measured) -> RunSummary | None:
    """Of the series on the same device that gave way to the head's."""
    gone = [run for run in commit.gone if run.series.gpu == head.run.series.gpu and time_of(run)]
    return max(gone, key=lambda run: time_of(run) or 0) if gone and commit.is_newcomer else None


def check_series(rule: Rule, head: Point, commit: Measured, threshold: float) -> Check:
    """Fails where the head is slower, by the latency rule's `threshold`, than what it replaces."""
    if not commit.gone:
        return Check(rule=rule.name, status="pass")
    replaced = slowest_replaced(head, commit)
    base_ms, head_ms, allowed = time_of(replaced or commit.gone[0]), time_of(head.run), 1 + threshold
    for pair in head.run.pairs:
        if replaced and pair.base_run_id == replaced.run_id:
            base_ms, head_ms = pair.base_ms, pair.base_ms * pair.ratio.value
            allowed = max(allowed, pair.ratio.noise_factor)
    is_slower = bool(replaced and base_ms and head_ms and head_ms > base_ms * allowed)
    costs_more = bool(replaced and _costs_more_for_each_value(replaced, head.run))
    level = rule.level if is_slower or costs_more else rule.leniently.level
    status: Status = "fail" if level == "fail" else "warn"
    note = _note(head.run, commit.gone)
    if costs_more:
        note += ", with more work and more time for each input value"
    return Check(rule=rule.name, status=status, base=base_ms, head=head_ms, note=note)


def _costs_more_for_each_value(old: RunSummary, new: RunSummary) -> bool:
    """Smaller shapes are less efficient, so a longer time for each input value counts only with more work."""
    sizes = old.series.input_values, new.series.input_values
    growths = [(old.totals.flops, new.totals.flops), (time_of(old), time_of(new))]
    return all(sizes) and all(
        before and after and after / sizes[1] > _MORE_WORK * before / sizes[0] for before, after in growths
    )


def _note(head: RunSummary, gone: Sequence[RunSummary]) -> str:
    labels = [run.label for run in (*gone, head)]

    def described(run: RunSummary) -> str:
        label, ms = run.label.among(labels), run.totals.latency_ms
        return f"{label} at {ms:.4f} ms" if ms else str(label)

    return f"no longer measured: {'; '.join(map(described, gone))}. This commit has {described(head)}"
