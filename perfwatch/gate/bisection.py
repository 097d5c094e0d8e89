"""What `bisect` found, and which commit it tries next. `Bisection`, as JSON, is what it prints."""

from collections.abc import Collection
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from perfwatch.gate.verdict import Check, Verdict

CommitStatus = Literal["good", "bad", "skipped"]


class BisectionStep(Struct, frozen=True, kw_only=True):
    """One commit, held against GOOD."""

    commit: str
    subject: str | None = None
    ratio: float | None = None  # its time over GOOD's, whatever the rule
    status: CommitStatus
    check: Check | None = None
    reason: str | None = None  # why it was skipped


class Bisection(Struct, frozen=True, kw_only=True):
    first_bad: str | None = None
    candidates: tuple[str, ...] = ()  # the oldest first
    steps: tuple[BisectionStep, ...] = ()  # in the order tried
    good: str
    rule: str
    notes: tuple[str, ...] = ()
    verdict: Verdict | None = None  # of the first bad commit against the one before it

    @property
    def is_settled(self) -> bool:
        return len(self.candidates) < 2


def next_position(good: int, bad: int, skipped: Collection[int]) -> int | None:
    """The middle of the longest stretch that is untried, since broken commits come in runs."""
    edges = [good, *sorted(at for at in skipped if good < at < bad), bad]
    low, high = max(pairwise(edges), key=lambda ends: ends[1] - ends[0])
    return (low + high) // 2 if high - low > 1 else None
