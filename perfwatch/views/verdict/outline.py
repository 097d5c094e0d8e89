"""What is said of one result, and in what order. The terminal, Markdown and HTML only lay it out.

To say something new in every view, add a remark in `_remarks`.
Names come back as they are. Each view escapes them for its own medium.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from perfwatch.gate.explain.ranking import NEGLIGIBLE_MS, is_gain, is_only_tactics, total_ms
from perfwatch.gate.verdict import Check, Outcome, Result, Status
from perfwatch.runs.label import Label
from perfwatch.views.text import milliseconds
from perfwatch.views.verdict import wording

MOST_CAUSES = 5
_MOST_REMEDIES = 3
_MOST_REGRESSIONS = 3
_NO_REASON = {"new": "No baseline, so nothing was compared.", "unjudged": "No verdict."}
_ONLY_TACTICS = "Only tactics changed, as in any rebuild: this shows the spread, and can pin the best."


class CheckLine(NamedTuple):
    status: Status
    rule: str
    figures: str  # `0.5458 → 0.8826 ms (+61.7%), limit 0.5731 ms (+5.0%)`, or empty
    note: str | None

    @property
    def text(self) -> str:
        return ". ".join(filter(None, (self.figures, self.note)))


class Remark(NamedTuple):
    label: str  # one short word, such as `Build`
    text: str


class Outline(NamedTuple):
    """The fields stand in the order in which a reader meets them."""

    result: Result
    badge: Outcome | Literal["warn"]  # the verdict, but `warn` for a pass that has a warning
    label: Label
    commits: str | None
    reason: str | None  # why it is `new` or `unjudged`
    checks: list[CheckLine]  # failures, then warnings, then the latency rule and what was accepted
    other_passes: list[str]  # the other rules that a pass rests on
    causes: list[wording.CauseWords]
    rest_ms: float | None  # with the causes, it adds up to `layers_ms`
    layers_ms: float | None
    remarks: list[Remark]
    advice: list[str]
    try_command: str | None
    try_note: str | None  # what that command is for, where its arguments do not say
    accept_command: str | None


def outline_of(result: Result, among: Iterable[Result] = (), most_causes: int = MOST_CAUSES) -> Outline:
    checks = _notable_checks(result)
    causes = wording.causes_of(result, most_causes)
    notes = [note for note in result.notes if note != result.reason]
    is_warned_pass = result.verdict == "pass" and any(check.status == "warn" for check in checks)
    return Outline(
        result=result,
        badge="warn" if is_warned_pass else result.verdict,
        label=wording.series_label(result, among),
        commits=wording.commit_range(result),
        reason=result.reason or _NO_REASON.get(result.verdict),
        checks=_check_lines(result, checks),
        other_passes=_other_passes(result, checks),
        causes=causes,
        rest_ms=wording.rest_ms(result.changes, causes),
        layers_ms=total_ms(result.changes),
        remarks=[*_remarks(result), *(Remark("Note", note) for note in notes)],
        advice=_distinct_advice(causes)[:_MOST_REMEDIES],
        try_command=result.try_command,
        try_note=_ONLY_TACTICS if result.try_command and is_only_tactics(result) else None,
        accept_command=result.accept_command,
    )


def _distinct_advice(causes: list[wording.CauseWords]) -> list[str]:
    distinct: dict[str, str] = {}
    for cause in causes:
        if cause.advice:
            distinct.setdefault(cause.advice.casefold(), cause.advice)
    return list(distinct.values())


def _notable_checks(result: Result) -> list[Check]:
    raised = [check for status in ("fail", "warn") for check in result.checks if check.status == status]
    quiet = [check for check in result.checks if check not in raised]
    return raised + [check for check in quiet if check.rule == "latency" or check.accepted]


def _check_lines(result: Result, checks: list[Check]) -> list[CheckLine]:
    """One acceptance covers several rules, and its reason is given once."""
    lines, reasons = [], set()
    for check in checks:
        line = _check_line(result, check)
        lines.append(line._replace(note=None) if check.accepted and check.note in reasons else line)
        reasons.add(check.note)
    return lines


def _check_line(result: Result, check: Check) -> CheckLine:
    if check.rule == "latency" and is_gain(result):
        figures = f"{wording.describe_check(check, with_limit=False)}, faster"
    else:
        figures = wording.describe_check(check)
    return CheckLine(check.status, check.rule, figures, check.note)


def _other_passes(result: Result, notable: list[Check]) -> list[str]:
    if result.verdict != "pass":
        return []
    return [check.rule for check in result.checks if check.status == "pass" and check not in notable]


def _remarks(result: Result) -> Iterator[Remark]:
    if result.unexplained_ms is not None and result.unexplained_ms >= NEGLIGIBLE_MS:
        yield Remark(
            "Time",
            f"The layers leave {milliseconds(result.unexplained_ms, signed=True)} ms unexplained: "
            "look at launch overhead, the host and the timing mode.",
        )
    is_raised = any(check.status in ("fail", "warn") for check in result.checks)
    if result.input_summary and (is_raised or result.input_changes or is_gain(result)):
        yield Remark("Build", result.input_summary)
    if regressions := result.open_regressions:
        listed = [wording.describe_regression(regression) for regression in regressions[:_MOST_REGRESSIONS]]
        if len(regressions) > len(listed):
            listed.append(f"{len(regressions) - len(listed)} more")
        yield Remark("Open", f"Slower since {'; '.join(listed)}.")
