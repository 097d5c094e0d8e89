"""Which outputs of a program are random, as the launches of a pair show."""

from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from perfwatch.engine.outputs import Outputs

if TYPE_CHECKING:
    from perfwatch.engine.tensors.inferred import Inferred

# If both sides were equally random, so many strays would all be the head's in under 1 of 100 pairs.
_ENOUGH_STRAYS = 6
_MOST_LAUNCHES = 12


class Varying(NamedTuple):
    base: Collection[str] = ()
    head: Collection[str] = ()
    labels_turned_random: Collection[str] = ()  # the base's were steady, and not by chance


class Steadiness:
    def __init__(self, base: Outputs, head: Outputs) -> None:
        self._base, self._head = base, head
        self._first: tuple[Inferred, Inferred] | None = None
        self._base_varying, self._head_varying = set[str](), set[str]()
        self._strays: Counter[str] = Counter()  # launches in which the head's was not the base's

    def note(self, base: "Inferred", head: "Inferred") -> None:
        from perfwatch.engine.tensors.compare import varying_outputs

        first_base, first_head = self._first = self._first or (base, head)
        self._base_varying |= varying_outputs(first_base, base)
        self._head_varying |= varying_outputs(first_head, head)
        self._strays.update(varying_outputs(first_base, head))

    def note_measured(self, measured: "Inferred", head: "Inferred") -> None:
        """What tells the time of day may have moved on since the head was measured."""
        from perfwatch.engine.tensors.compare import varying_outputs

        self._head_varying |= varying_outputs(measured, head)

    def needs_more(self, launches: int) -> bool:
        """Random labels agree by chance, so a few launches do not show that the base's are steady."""
        undecided = self._suspects().difference(self._turned_random())
        return bool(undecided and self._first) and launches < _MOST_LAUNCHES

    @property
    def varying(self) -> Varying:
        return Varying(self._base_varying, self._head_varying, self._turned_random())

    def _turned_random(self) -> set[str]:
        return {name for name in self._suspects() if self._strays[name] >= _ENOUGH_STRAYS}

    def _suspects(self) -> set[str]:
        only_heads = self._head_varying.union(self._head.random) - self._base_varying.union(self._base.random)
        labels = (name for name, output in self._head.figures.items() if output.is_whole)
        return only_heads.intersection(self._base.figures, labels)
