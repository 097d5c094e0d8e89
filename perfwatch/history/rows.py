"""Runs to table rows, and back."""

import zlib
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.model_graph import ModelGraph
from perfwatch.metrics import METRICS, WHOLE_UNITS, Totals
from perfwatch.runs.pair import Pair
from perfwatch.runs.run import Commit, Origin, Run, Series, digest
from perfwatch.runs.setup import environment_of, fingerprint_of
from perfwatch.runs.stored import RunSummary

T = TypeVar("T")
# What the view `runs` shows besides the totals.
_RUN_COLUMNS = (
    "run_id, commit_sha, model, gpu, backend, shapes, dimensions, p90_ms, parents, committed_at, subject, "
    "branch, recorded_at, origin, dirty, disturbed, tools, timing_mode, model_hash, options_hash, "
    "engine_hash, fingerprint"
)
# Times leave DuckDB as numbers, since turning them into datetimes there imports pytz.
SUMMARY_COLUMNS = (
    "run_id, model, gpu, backend, shapes, commit_sha, parents, epoch_us(committed_at), subject, "
    "epoch_us(recorded_at), origin, branch, dirty, disturbed, pulled, tools, timing_mode, pairs, "
    "engine_hash, engine_id, throughput_qps, dimensions, "
    "baseline_of, backend_name, fingerprint, options_hash, why_unpaired, repeats_ms, is_trial, "
    f"{', '.join(METRICS)}"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class SharedPart(Struct, frozen=True, omit_defaults=True):
    """What runs of one engine have in common. It decides the layers' names, costs and profile rows."""

    layer_info: str | None = None
    model_graph: ModelGraph | None = None
    profile_names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, run: Run) -> "SharedPart":
        measured = run.measurement
        return cls(
            measured.layer_info, measured.model_graph, measured.profile.names if measured.profile else None
        )


def engine_id(run: Run) -> str:
    measured = run.measurement
    from_a_log = bool(measured.profile and measured.profile.omits_idle_layers)
    return digest((SharedPart.of(run), measured.optimization_profile, measured.inputs, from_a_log))


class OwnPart(Struct, frozen=True, omit_defaults=True):
    """A run without its shared part, and without the layers' mean times, which SQL must see."""

    run: Run
    median_ms: tuple[float, ...] | None = None

    @classmethod
    def of(cls, run: Run) -> "OwnPart":
        profile = run.measurement.profile
        bare = profile and replace(profile, names=(), mean_ms=(), median_ms=None)
        measured = replace(run.measurement, layer_info=None, model_graph=None, profile=bare)
        return cls(replace(run, measurement=measured), profile.median_ms if profile else None)

    def joined(self, shared: SharedPart, mean_ms: list[float] | None) -> Run:
        bare = self.run.measurement.profile
        profile = bare and replace(
            bare, names=shared.profile_names, mean_ms=tuple(mean_ms or ()), median_ms=self.median_ms
        )
        measured = replace(
            self.run.measurement,
            layer_info=shared.layer_info,
            model_graph=shared.model_graph,
            profile=profile,
        )
        return replace(self.run, measurement=measured)


def pack(value: Struct) -> bytes:
    text = msgspec.json.encode(value)
    msgspec.json.decode(text, type=type(value))  # never store what could not be read back
    return zlib.compress(text, 3)


def unpack(blob: bytes, record_type: type[T]) -> T:
    return msgspec.json.decode(zlib.decompress(blob), type=record_type)


def as_json(value: object) -> str | None:
    """Lists are bound as one text each: DuckDB converts Python lists item by item, many times slower."""
    return None if value is None else msgspec.json.encode(value).decode()


def totals_schema() -> str:
    """SQL that gives each total a column, and shows it in the view `runs`."""
    added = "".join(
        f"ALTER TABLE store.runs ADD COLUMN IF NOT EXISTS {name} "
        f"{'BIGINT' if metric.unit in WHOLE_UNITS else 'DOUBLE'};"
        for name, metric in METRICS.items()
    )
    columns = ", ".join([_RUN_COLUMNS, *METRICS])
    parents = "list_filter(string_split(parents, ' '), lambda parent: parent <> '') AS parents"
    return (
        f"{added} CREATE OR REPLACE VIEW store.live_runs AS FROM store.runs WHERE run_id NOT IN "
        "(SELECT voided_run_id FROM store.amendments WHERE voided_run_id IS NOT NULL);"
        f"CREATE OR REPLACE VIEW runs AS SELECT {columns.replace('parents', parents)} FROM store.live_runs"
    )


def run_row(run: Run, engine: Engine) -> dict[str, object]:
    measured, build, timing = run.measurement, run.measurement.build, run.measurement.timing
    return {
        "stored_model": run.model,
        "stored_gpu": run.gpu,
        "backend": measured.workload,
        "shapes": measured.shapes,
        "dimensions": measured.model_graph and measured.model_graph.label,
        "commit_sha": run.commit.sha,
        "parents": " ".join(run.commit.parents),
        "committed_at": _utc_text(run.commit.committed_at),
        "subject": run.commit.subject,
        "recorded_at": _utc_text(run.recorded_at),
        "origin": run.origin.event,
        "branch": run.origin.branch,
        "dirty": run.origin.dirty,
        "disturbed": bool(measured.health.disturbances),
        "tools": as_json(measured.tools),
        "timing_mode": as_json(measured.mode),
        "baseline_of": run.origin.baseline_of,
        "is_trial": run.origin.is_trial,
        "backend_name": measured.backend,
        "fingerprint": fingerprint_of(measured),
        "pairs": as_json(run.pairs or None),
        "why_unpaired": run.why_unpaired,
        "repeats_ms": as_json(run.repeats_ms or None),
        "model_hash": build.model_hash,
        "options_hash": build.options_hash,
        "engine_hash": build.engine_hash,
        "p90_ms": timing and timing.p90_ms,
        **asdict(engine.totals),
        "looped_ms": as_json(_looped_ms(engine)),
    }


def _looped_ms(engine: Engine) -> list[float | None] | None:
    profile = engine.measurement.profile
    if not profile or len(profile.names) == sum(layer.profile_row is not None for layer in engine.layers):
        return None
    return [layer.latency_ms for layer in engine.layers]


def summary(row: tuple[Any, ...]) -> RunSummary:
    run_id, model, gpu, backend, shapes, sha, parents, committed_us, subject, recorded_us = row[:10]
    event, branch, dirty, disturbed, pulled, tools, mode, pairs, engine_hash, engine_id = row[10:20]
    baseline_of, backend_name, fingerprint, options_hash, why_unpaired, repeats_ms, is_trial = row[22:29]
    committed_at = None if committed_us is None else _EPOCH + timedelta(microseconds=committed_us)
    return RunSummary(
        run_id=run_id,
        series=Series(model, gpu, backend, shapes),
        commit=Commit(sha=sha, parents=tuple(parents.split()), committed_at=committed_at, subject=subject),
        recorded_at=_EPOCH + timedelta(microseconds=recorded_us),
        origin=Origin(event=event, branch=branch, dirty=dirty, is_trial=is_trial, baseline_of=baseline_of),
        totals=Totals(**dict(zip(METRICS, row[29:], strict=True))),
        throughput_qps=row[20],
        dimensions=row[21],
        environment=_environment(tools, mode, engine_hash),
        engine_id=engine_id,
        engine_hash=engine_hash,
        backend_name=backend_name,
        fingerprint=fingerprint,
        options_hash=options_hash,
        pairs=msgspec.json.decode(pairs, type=tuple[Pair, ...]) if pairs else (),
        why_unpaired=why_unpaired,
        repeats_ms=tuple(repeats_ms or ()),
        disturbed=disturbed,
        pulled=pulled,
    )


@lru_cache(maxsize=64)
def _environment(tools: str, mode: str, engine_hash: str | None) -> dict[str, str | None]:
    """Neighbouring runs mostly share it."""
    return environment_of(msgspec.json.decode(tools), msgspec.json.decode(mode), engine_hash)


def _utc_text(moment: datetime | None) -> str | None:
    return moment.astimezone(timezone.utc).replace(tzinfo=None).isoformat(" ") if moment else None
