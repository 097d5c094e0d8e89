"""A run: one measurement of one model, at one commit, on one device."""

import hashlib
import math
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement, Observed
from perfwatch.runs.label import Label
from perfwatch.runs.pair import Pair

LOCAL = "local"
# Events whose commit is a proposal, and so is never the main branch's baseline.
PROPOSAL_EVENTS = frozenset({"pull_request", "pull_request_target", "merge_group"})


class Series(NamedTuple):
    """Runs are comparable when they share all of this."""

    model: str
    gpu: str
    backend: str  # a measurement's `workload`
    shapes: str | None

    @property
    def input_values(self) -> int:
        """How many its inputs hold together; 0 where that is unknown."""
        inputs = (dims.split("x") for dims in (self.shapes or "").split(","))
        return sum(math.prod(map(int, dims)) for dims in inputs if all(map(str.isdecimal, dims)))

    def may_be(self, other: "Series") -> bool:
        """The same, as far as their shapes are known."""
        return self[:3] == other[:3] and (self.shapes == other.shapes or None in (self.shapes, other.shapes))

    def __str__(self) -> str:
        return str(Label(*self))


class Commit(Observed, frozen=True, kw_only=True):
    sha: str
    parents: tuple[str, ...] = ()
    committed_at: datetime | None = None  # UTC
    subject: str | None = None


class Origin(Observed, frozen=True, kw_only=True):
    """Where a run came from."""

    event: str = LOCAL  # else the CI event: push, pull_request, schedule, ...
    branch: str | None = None
    dirty: bool = False
    is_private: bool = False  # of a model that its commit neither holds nor names in its settings
    is_trial: bool = False  # of another file or setup than the settings give the model; also `dirty`
    baseline_of: str | None = None  # the commit whose job measured this one, for want of a baseline


class Run(Observed, frozen=True, kw_only=True):
    model: str
    gpu: str
    commit: Commit
    measurement: Measurement
    recorded_at: datetime  # UTC
    origin: Origin = Origin()
    pairs: tuple[Pair, ...] = ()  # with its baseline, and now and then with an older run too
    why_unpaired: str | None = None  # where a pair was due
    repeats_ms: tuple[float, ...] = ()  # it was timed again alone, to settle a suspicion

    def __post_init__(self) -> None:
        if not all(0 < ms < math.inf for ms in self.repeats_ms):
            raise ValueError("repeated times must be positive and finite")

    @property
    def series(self) -> Series:
        return Series(self.model, self.gpu, self.measurement.workload, self.measurement.shapes)

    @property
    def label(self) -> Label:
        graph = self.measurement.model_graph
        return Label(*self.series, graph.label if graph else None)

    def compute_id(self) -> str:
        """Hash what was observed, leaving out the time and branch so that a repeated ingest is one run."""
        origin = (self.origin.event, self.origin.dirty)
        graph = self.measurement.model_graph
        measured = replace(self.measurement, model_graph=graph and graph.unlabelled())
        return digest(
            (self.model, self.commit.sha, self.gpu, origin, measured, (self.pairs + self.repeats_ms) or None)
        )


def digest(value: object) -> str:
    """A stable 128-bit name for a stored value."""
    return hashlib.sha256(msgspec.msgpack.encode(value, order="sorted")).hexdigest()[:32]
