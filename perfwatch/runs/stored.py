"""What the history keeps beside runs, and the short form in which it lists them."""

from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.backends import EXPORTS_BACKEND
from perfwatch.engine.derive import Engine
from perfwatch.engine.measurement import Observed, may_have_overlapped
from perfwatch.metrics import Totals
from perfwatch.runs.label import Label
from perfwatch.runs.pair import Pair
from perfwatch.runs.run import LOCAL, PROPOSAL_EVENTS, Commit, Origin, Run, Series, digest
from perfwatch.runs.setup import BUILD_OPTIONS, MACHINES_TOOLS, SetupParts, environment_of, fingerprint_of


class Void(Observed, frozen=True, kw_only=True, tag="void", tag_field="kind"):
    """Retracts a run without erasing it."""

    run_id: str
    reason: str
    recorded_at: datetime


class Alias(Observed, frozen=True, kw_only=True, tag="alias", tag_field="kind"):
    """Lists the runs stored under an old name under a new one."""

    of: Literal["model", "gpu"]
    old: str
    new: str
    recorded_at: datetime


Amendment = Void | Alias


class RunSummary(Struct, frozen=True, kw_only=True, gc=False):
    """A run without its layers. `series` has today's names, after aliases."""

    run_id: str
    series: Series
    commit: Commit
    totals: Totals
    recorded_at: datetime = datetime.min
    origin: Origin = Origin()
    environment: dict[str, str | None] = {}  # the tools' versions, and the timing mode
    dimensions: str | None = None  # the series' shapes by the model's names; only a label
    backend_name: str | None = None
    fingerprint: str | None = None
    options_hash: str | None = None
    engine_hash: str | None = None
    engine_id: str | None = None  # shared by stored runs that have the same layers
    throughput_qps: float | None = None
    pairs: tuple[Pair, ...] = ()
    why_unpaired: str | None = None
    repeats_ms: tuple[float, ...] = ()
    disturbed: bool = False
    pulled: bool = False

    @classmethod
    def of_engine(cls, engine: Engine, series: Series, commit: Commit) -> "RunSummary":
        measured = engine.measurement
        return cls(
            run_id="",
            series=series,
            commit=commit,
            totals=engine.totals,
            environment=environment_of(measured.tools, measured.mode, measured.build.engine_hash),
            dimensions=measured.model_graph.label if measured.model_graph else None,
            backend_name=measured.backend,
            fingerprint=fingerprint_of(measured),
            options_hash=measured.build.options_hash,
            engine_hash=measured.build.engine_hash,
            throughput_qps=measured.timing.throughput_qps if measured.timing else None,
            disturbed=bool(measured.health.disturbances),
        )

    @classmethod
    def of(cls, run: Run, engine: Engine, run_id: str = "") -> "RunSummary":
        summary = cls.of_engine(engine, run.series, run.commit)
        return replace(
            summary,
            run_id=run_id,
            origin=run.origin,
            pairs=run.pairs,
            why_unpaired=run.why_unpaired,
            repeats_ms=run.repeats_ms,
        )

    @property
    def label(self) -> Label:
        return Label(*self.series, self.dimensions)

    @property
    def setup_key(self) -> str:
        """Runs that share this differ in time only by the machine."""
        return self.fingerprint or self.run_id

    @property
    def parts(self) -> SetupParts:
        """Those of its setup that a pair's base may have to borrow."""
        return {**self.environment, BUILD_OPTIONS: self.options_hash}

    @property
    def tools(self) -> SetupParts:
        """The parts of its environment that the machine decides, and not its commit."""
        return {part: value for part, value in self.environment.items() if part in MACHINES_TOOLS}

    @property
    def knows_workload(self) -> bool:
        """Else it may be of several streams, or a larger batch, and not say so."""
        latency_ms, is_profile_alone = self.totals.latency_ms, bool(self.totals.layer_sum_ms)
        if self.series.backend != EXPORTS_BACKEND.name or (is_profile_alone and not latency_ms):
            return True
        return not may_have_overlapped(latency_ms, self.throughput_qps)

    @property
    def is_edit(self) -> bool:
        """Of uncommitted changes. In CI those are the build's own, whatever an earlier release stored."""
        return self.origin.dirty and self.origin.event == LOCAL

    def is_foreign(self, in_ci: bool) -> bool:
        """Somebody's own machine is no yardstick for the CI runner, nor are their edits for anyone."""
        return self.pulled and (self.is_edit or (in_ci and self.origin.event == LOCAL))

    def is_sound(self, in_ci: bool) -> bool:
        """Whether it measured its commit as committed, on a quiet machine."""
        return not (self.is_edit or self.disturbed or self.is_foreign(in_ci))

    def can_be_baseline(self, in_ci: bool) -> bool:
        return self.is_sound(in_ci) and self.origin.event not in PROPOSAL_EVENTS


class SeriesKey(NamedTuple):
    """A series as short hashes, which are safe in a path. The parts stay apart so that aliases apply."""

    model: str
    gpu: str
    rest: str

    @classmethod
    def of(cls, series: Series) -> "SeriesKey":
        return cls(name_key(series.model), name_key(series.gpu), name_key((series.backend, series.shapes)))


def name_key(name: object) -> str:
    return digest(name)[:8]


class Gap(Struct, frozen=True, kw_only=True):
    """A remote, a record or a stored run that could not be read, with what is known of it."""

    source: str
    cause: str
    run_id: str | None = None
    commit: str | None = None
    series_key: SeriesKey | None = None

    def describe(self) -> str:
        remedy = (
            f"Restore it and pull again, or measure that commit anew and retract it with "
            f"`perfwatch void {self.run_id} --reason TEXT`."
            if self.run_id
            else "Pull again once that is fixed."
        )
        return f"The verdict needs {self.source}, which could not be read ({self.cause}). {remedy}"


class Pull(NamedTuple):
    """How the last pull from a remote ended."""

    remote: str
    was_empty: bool = False
    failure: str | None = None
