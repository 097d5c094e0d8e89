"""Which layers do the same work in each of a series' engines."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, get_args

from perfwatch.engine.derive import Engine, derive
from perfwatch.engine.layer import Kind
from perfwatch.gate.matching.dataflow import Dataflow
from perfwatch.gate.matching.match import Group, match_layers
from perfwatch.history.layer_times import layer_columns, layer_list_keys
from perfwatch.history.store import History
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.trend.lines import Place

KINDS: tuple[Kind, ...] = get_args(Kind)
Track = dict[int, Place]  # one layer's work, by layer list; absent where an engine lacks it
_ENGINES_A_TURN = 8  # loaded while other jobs wait for the history


class Matching(NamedTuple):
    """Two engines' layers, in less room than a group for each."""

    same: list[int]  # for each of ours, its one counterpart; -1 where it is among `others`
    others: list[Group]

    @classmethod
    def of(cls, groups: Sequence[Group]) -> "Matching":
        same, others = [-1] * sum(len(ours) for ours, _ in groups), []
        for ours, theirs in groups:
            if len(ours) == len(theirs) == 1:
                same[ours[0]] = theirs[0]
            else:
                others.append((ours, theirs))
        return cls(same, others)

    def flipped(self) -> "Matching":
        pairs = [((theirs,), (ours,)) for ours, theirs in enumerate(self.same) if theirs >= 0]
        return self.of([*pairs, *((theirs, ours) for ours, theirs in self.others)])

    def group_of(self, position: int) -> Group:
        if self.same[position] >= 0:
            return (position,), (self.same[position],)
        return next(group for group in self.others if position in group[0])


class LayerList(NamedTuple):
    """The layers of engines that differ only in tactics or formats, and so need no matching."""

    run: RunSummary  # the first that had them
    names: Sequence[str]
    types: Sequence[str | None]
    profile_rows: Sequence[int | None]


def first_alike(history: History, runs: Sequence[RunSummary]) -> dict[str, RunSummary]:
    """By run id, the first of the runs that has the same list of layers. One without layers is left out."""
    keys = layer_list_keys(history, {str(run.engine_id) for run in runs})
    first: dict[int, RunSummary] = {}
    return {run.run_id: first.setdefault(keys[run.engine_id], run) for run in runs if run.engine_id in keys}


def layer_lists(history: History, firsts: Sequence[RunSummary]) -> list[LayerList]:
    found = layer_columns(history, (str(run.engine_id) for run in firsts))
    return [LayerList(run, *found[str(run.engine_id)]) for run in firsts]


class Lineage:
    """Layer lists, known by their index. The first `on_line` are the main line's, in order.

    `most_leaps` bounds the matchings between lists that are no neighbours.
    """

    def __init__(
        self,
        workspace: Workspace,
        lists: Sequence[LayerList],
        on_line: int,
        most_leaps: float = math.inf,
    ) -> None:
        self.lists = lists
        self._workspace, self._on_line = workspace, on_line
        self._leaps_left = most_leaps
        self._engines: dict[int, Engine] = {}
        self._matchings: dict[tuple[int, int], Matching] = {}

    @cached_property
    def kinds(self) -> list[Mapping[str, Sequence[int]]]:
        """For each list, the positions of each kind of work. A kind that it may hide is left out."""
        return [_kinds_of(self._engine(at)) for at in range(len(self.lists))]

    def of_type(self, name: str) -> dict[int, list[int]]:
        """By list, the positions of that `LayerType`. A list of names alone is left out."""
        return {
            at: [position for position, own in enumerate(layers.types) if own == name]
            for at, layers in enumerate(self.lists)
            if any(layers.types)
        }

    def tracks(self, layers: Iterable[tuple[int, int]]) -> list[Track]:
        """Follow each layer, a list's index and a position, unless an earlier track holds it on its own."""
        found, covered = [], set[tuple[int, int]]()
        for layer in layers:
            if layer not in covered:
                found.append(track := self.follow(*layer))
                covered.update((at, place.positions[0]) for at, place in track.items() if place.is_alone)
        return found

    def follow(self, start: int, position: int) -> Track:
        """From that list to the line's older ones, to its newer ones, and to those off it."""
        line, off_line = range(self._on_line), range(self._on_line, len(self.lists))
        track = {start: Place((position,))}
        for onward in (line[:start][::-1], line[start + 1 :], [at for at in off_line if at != start]):
            last, place, known = start, track[start], (start, position)
            for at in onward:
                last, place = at, self._step(known, last, place, at)
                if place.positions:
                    track[at] = place
                if place.is_alone:
                    known = at, place.positions[0]
        return track

    def _step(self, known: tuple[int, int], last: int, place: Place, at: int) -> Place:
        """From `place` in the list `last`, to the list `at`. `known` is where it last stood on its own."""
        matching = self._matching(last, at)
        groups = [matching.group_of(position) for position in place.positions]
        if groups:
            has_changed = any(len(ours) != 1 or len(theirs) != 1 for ours, theirs in groups)
        else:
            wanted, types = self.lists[known[0]].types[known[1]], self.lists[at].types
            has_changed = any(types[new] == wanted for _, theirs in matching.others for new in theirs)
        # Matching from where it stood on its own keeps a fusion's other parts out, and finds it after a gap.
        if has_changed and known[0] != last and self._may_leap(known[0], at):
            ours, theirs = self._matching(known[0], at).group_of(known[1])
            return Place(theirs, fused=len(ours) > 1)
        joined = {position for ours, _ in groups for position in ours}
        positions = tuple(sorted({position for _, theirs in groups for position in theirs}))
        return Place(positions, fused=place.fused or len(joined) > len(place.positions))

    def _may_leap(self, known: int, at: int) -> bool:
        if (min(known, at), max(known, at)) in self._matchings:
            return True
        self._leaps_left -= 1
        return self._leaps_left >= 0

    def _matching(self, ours: int, theirs: int) -> Matching:
        """Always made from the older to the newer, as a comparison's is."""
        if (ours, theirs) not in self._matchings:
            self._matchings[ours, theirs] = (
                self._matching(theirs, ours).flipped()
                if theirs < ours
                else Matching.of(match_layers(self._engine(ours), self._engine(theirs)))
            )
        return self._matchings[ours, theirs]

    def _engine(self, at: int) -> Engine:
        if at not in self._engines:
            first = at - at % _ENGINES_A_TURN
            with self._workspace.history() as history:
                runs = [
                    history.load(layers.run.run_id) for layers in self.lists[first : first + _ENGINES_A_TURN]
                ]
            kept = list(self._engines.items())[-2 * _ENGINES_A_TURN :]
            self._engines = dict([*kept, *enumerate((derive(run.measurement) for run in runs), first)])
        return self._engines[at]


def _kinds_of(engine: Engine) -> dict[str, list[int]]:
    """Attention counts whether it is one kernel or several, so that a lost fusion shows as what it costs."""
    found: dict[str, list[int]] = {kind: [] for kind in KINDS}
    for position, layer in enumerate(engine.layers):
        found[layer.kind].append(position)
    found["attention"] = sorted(
        {position for attention in Dataflow(engine).attentions for position in attention}
    )
    may_hide = bool(found["opaque"] or found["unknown"])
    return {kind: some for kind, some in found.items() if some or kind == "reformat" or not may_hide}
