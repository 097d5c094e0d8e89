"""What the history keeps beside runs, and the short form in which it lists them."""

from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from perfwatch.engine.layer import Totals
from perfwatch.engine.measurement import Observed
from perfwatch.engine.run import LOCAL, PROPOSAL_EVENTS, Commit, Confirmation, Origin, Run, Series, digest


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
    """A stored run without its layers. `series` has today's names, after aliases."""

    run_id: str
    series: Series
    commit: Commit
    recorded_at: datetime
    origin: Origin
    totals: Totals
    tools: dict[str, str]
    mode: dict[str, str]
    engine_hash: str | None = None
    confirmation: Confirmation | None = None
    disturbed: bool = False
    pulled: bool = False

    @classmethod
    def of(cls, run: Run, run_id: str, totals: Totals) -> "RunSummary":
        measured = run.measurement
        return cls(
            run_id=run_id,
            series=run.series,
            commit=run.commit,
            recorded_at=run.recorded_at,
            origin=run.origin,
            totals=totals,
            tools=measured.tools,
            mode=measured.mode,
            engine_hash=measured.build.engine_hash,
            confirmation=run.confirmation,
            disturbed=bool(measured.health.disturbances),
        )

    @property
    def environment(self) -> tuple[dict[str, str], dict[str, str]]:
        return self.tools, self.mode

    def is_foreign(self, in_ci: bool) -> bool:
        """Somebody's own machine is no yardstick for the CI runner, nor are their edits for anyone."""
        return self.pulled and (self.origin.dirty or (in_ci and self.origin.event == LOCAL))

    def is_sound(self, in_ci: bool) -> bool:
        """Whether it measured its commit as committed, on a quiet machine."""
        return not (self.origin.dirty or self.disturbed or self.is_foreign(in_ci))

    def shapes_level(self, in_ci: bool) -> bool:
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
    """Something that a pull could not read. What its path tells of it is kept."""

    source: str
    cause: str
    run_id: str | None = None
    commit: str | None = None
    series_key: SeriesKey | None = None
