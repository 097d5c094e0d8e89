"""Two engines with their layers matched, for finding what several changes have in common."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from perfwatch.gate.matching.dataflow import Dataflow
from perfwatch.gate.verdict import Change


class RootCause(NamedTuple):
    """One reason behind several changes."""

    headline: str
    advice: str | None
    members: list[int]  # indices of changes


class MatchedSide:
    """One of the two engines, and which change holds each of its layers."""

    def __init__(self, flow: Dataflow, positions: list[tuple[int, ...]]) -> None:
        self.flow = flow
        self.positions = positions  # by change

    @cached_property
    def change_of(self) -> dict[int, int]:
        return {position: index for index, positions in enumerate(self.positions) for position in positions}

    def neighbours(self, index: int) -> set[int]:
        """The changes whose working layers feed this one's, or are fed by them."""
        flow = self.flow
        return {
            self.change_of[other]
            for position in self.positions[index]
            for other in flow.producers(position) + flow.consumers(position)
        }


class Matched:
    def __init__(self, base: Dataflow, head: Dataflow, changes: Sequence[Change]) -> None:
        self.changes = changes
        self.base = MatchedSide(base, [change.base_positions for change in changes])
        self.head = MatchedSide(head, [change.head_positions for change in changes])
        self.changed = [
            index for index, change in enumerate(changes) if change.cause not in ("same_kernel", None)
        ]

    def side_of(self, index: int) -> MatchedSide:
        """The head, but for what was removed."""
        return self.head if self.changes[index].head_positions else self.base
