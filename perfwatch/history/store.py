"""Runs and amendments in an open history."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import duckdb
import msgspec
from msgspec.structs import replace

from perfwatch.engine.derive import Engine, derive
from perfwatch.history import rows
from perfwatch.runs.label import Label
from perfwatch.runs.run import LOCAL, PROPOSAL_EVENTS, Run, Series, digest
from perfwatch.runs.stored import Alias, Amendment, Gap, Pull, RunSummary, SeriesKey, Void, name_key


@contextmanager
def transaction(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    connection.begin()
    try:
        yield
    except BaseException:
        with suppress(duckdb.Error):  # the first error is the one to report
            connection.rollback()
        raise
    connection.commit()


def renamed(name: str, of: str, aliases: Iterable[Alias], key: Callable[[str], str] = str) -> str:
    """A model's or GPU's name today. Aliases apply in the order made, so a rename can be undone."""
    for alias in aliases:
        if alias.of == of and key(alias.old) == name:
            name = key(alias.new)
    return name


def renamed_key(key: SeriesKey, aliases: Sequence[Alias]) -> SeriesKey:
    return SeriesKey(
        renamed(key.model, "model", aliases, name_key), renamed(key.gpu, "gpu", aliases, name_key), key.rest
    )


class History:
    """Get one from `open_history`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self._last_shared: tuple[str, rows.SharedPart] | None = None

    def _query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, parameters).fetchall()

    def add(self, run: Run, engine: Engine, run_id: str, pulled: bool = False) -> bool:
        """Store a run in one transaction. False if it was there already."""
        return bool(self.add_all([(run, engine, run_id)], pulled))

    def add_all(self, runs: Iterable[tuple[Run, Engine, str]], pulled: bool = False) -> int:
        """Store runs, each with its derived engine and its id, all or none. Returns how many were new."""
        added = 0
        with transaction(self.connection):
            for run, engine, run_id in runs:
                if self._query("SELECT 1 FROM store.observations WHERE run_id = ?", run_id):
                    continue
                engine_id, profile = rows.engine_id(run), run.measurement.profile
                if not self._query("SELECT 1 FROM store.engines WHERE engine_id = ?", engine_id):
                    self._query(
                        "INSERT INTO store.engines VALUES (?, ?)",
                        engine_id,
                        rows.pack(rows.SharedPart.of(run)),
                    )
                    self._add_layers(engine_id, engine)
                self._query(
                    "INSERT INTO store.observations VALUES (?, ?, ?::DOUBLE[])",
                    run_id,
                    rows.pack(rows.OwnPart.of(run)),
                    rows.as_json(profile and profile.mean_ms),
                )
                self._add_row(run, engine, {"run_id": run_id, "engine_id": engine_id, "pulled": pulled})
                added += 1
        return added

    def _add_row(self, run: Run, engine: Engine, keys: dict[str, object]) -> None:
        series = self.current(run.series)
        row = {**keys, "model": series.model, "gpu": series.gpu, **rows.run_row(run, engine)}
        marks = ", ".join("?" * len(row))
        self._query(f"INSERT INTO store.runs ({', '.join(row)}) VALUES ({marks})", *row.values())

    def _add_layers(self, engine_id: str, engine: Engine) -> None:
        texts, numbers = """unnest(from_json(?, '["VARCHAR"]'))""", """unnest(from_json(?, '["BIGINT"]'))"""
        fields = ("name", "type", "params", "macs", "profile_row", "precision")
        self._query(
            f"INSERT INTO store.engine_layers SELECT ?, unnest(range(?)), {texts}, {texts}, "
            f"{numbers}, {numbers}, {numbers}, {texts}",
            engine_id,
            len(engine.layers),
            *(rows.as_json([getattr(layer, field) for layer in engine.layers]) for field in fields),
        )

    def upgrade_runs(self, upgrade: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """Rewrite each stored run's JSON. One that is damaged is left for `derive_again` to set aside."""
        for (run_id,) in self._query("SELECT run_id FROM store.observations"):
            ((blob,),) = self._query("SELECT observed FROM store.observations WHERE run_id = ?", run_id)
            with suppress(zlib.error, ValueError, LookupError, TypeError, AttributeError):
                old = zlib.decompress(blob)
                if (new := msgspec.json.encode(upgrade(msgspec.json.decode(old)))) != old:
                    self._query(
                        "UPDATE store.observations SET observed = ? WHERE run_id = ?",
                        zlib.compress(new, 3),
                        run_id,
                    )

    def derive_again(self) -> None:
        """Rewrite all that is derived, so that old and new runs are counted by the same code."""
        stored = [
            (
                run.run_id,
                run.engine_id,
                run.pulled,
                Gap(
                    source=f"the stored run {run.run_id}",
                    cause="",
                    run_id=run.run_id,
                    commit=run.commit.sha,
                    series_key=SeriesKey.of(run.series),
                ),
            )
            for run in self.as_stored()
        ]
        stored += (
            (run_id, engine_id, pulled, msgspec.json.decode(gap, type=Gap))
            for run_id, engine_id, pulled, gap in self._query("FROM store.set_aside")
        )
        self._query("DELETE FROM store.runs; DELETE FROM store.engine_layers; DELETE FROM store.set_aside")
        with_layers = set()
        for run_id, engine_id, pulled, gap in stored:
            try:
                run = self._load(run_id, str(engine_id))
                engine = derive(run.measurement)
            except Exception as error:  # whatever is wrong with one run must not cost the whole history
                record = rows.as_json(replace(gap, cause=f"it can no longer be derived: {error}"))
                self._query(
                    "INSERT INTO store.set_aside VALUES (?, ?, ?, ?)", run_id, engine_id, pulled, record
                )
                continue
            self._add_row(run, engine, {"run_id": run_id, "engine_id": engine_id, "pulled": pulled})
            if engine_id not in with_layers:
                self._add_layers(str(engine_id), engine)
                with_layers.add(engine_id)

    def load(self, run_id: str) -> Run:
        """The whole run, as it was stored."""
        ((engine_id,),) = self._query("SELECT engine_id FROM store.runs WHERE run_id = ?", run_id)
        return self._load(run_id, engine_id)

    def engine(self, run: RunSummary) -> Engine:
        return derive(self._load(run.run_id, str(run.engine_id)).measurement)

    def _load(self, run_id: str, engine_id: str) -> Run:
        if not self._last_shared or self._last_shared[0] != engine_id:
            ((blob,),) = self._query("SELECT observed FROM store.engines WHERE engine_id = ?", engine_id)
            self._last_shared = engine_id, rows.unpack(blob, rows.SharedPart)
        ((blob, mean_ms),) = self._query(
            "SELECT observed, mean_ms FROM store.observations WHERE run_id = ?", run_id
        )
        return rows.unpack(blob, rows.OwnPart).joined(self._last_shared[1], mean_ms)

    def runs(
        self,
        commits: Iterable[str] | None = None,
        model: str | None = None,
        gpu: str | None = None,
        with_parts: bool = False,
    ) -> list[RunSummary]:
        """The runs that are not voided, in the order recorded. A model's parts are named `MODEL/PART`."""
        is_model = "starts_with(model || '/', ? || '/')" if with_parts else "model = ?"
        conditions = {test: name for test, name in ((is_model, model), ("gpu = ?", gpu)) if name is not None}
        if commits is not None:
            shas = " ".join(commits)
            among = "IN (SELECT unnest(string_split(?, ' ')))" if " " in shas else "= ?"  # spares a join
            conditions[f"commit_sha {among}"] = shas
        found = self._query(
            f"SELECT {rows.SUMMARY_COLUMNS} FROM store.runs WHERE {' AND '.join(conditions) or 'true'}",
            *conditions.values(),
        )
        summaries = (rows.summary(row) for row in found if row[0] not in self.voided)
        return sorted(summaries, key=lambda run: (run.recorded_at, run.run_id))

    def voids(self) -> list[tuple[Void, RunSummary | None]]:
        """In the order made, each with its run, unless that was never pulled or cannot be read."""
        found = self._query(
            f"SELECT {rows.SUMMARY_COLUMNS} FROM store.runs "
            "WHERE run_id IN (SELECT voided_run_id FROM store.amendments)"
        )
        runs = {row[0]: rows.summary(row) for row in found}
        return [
            (amendment, runs.get(amendment.run_id))
            for amendment in self.amendments
            if isinstance(amendment, Void)
        ]

    def series(self) -> list[Series]:
        found = self._query("SELECT DISTINCT model, gpu, backend, shapes FROM store.live_runs ORDER BY ALL")
        return [Series(*row) for row in found]

    def labels(self) -> dict[Series, Label]:
        found = self._query(
            "SELECT model, gpu, backend, shapes, arg_max(dimensions, recorded_at) FROM store.live_runs "
            "GROUP BY ALL ORDER BY ALL"
        )
        labels = {Series(*row[:4]): Label(*row) for row in found}
        return {series: label.among(labels.values()) for series, label in labels.items()}

    def as_stored(self) -> list[RunSummary]:
        """Every run, voided ones too, under the names that it was stored with."""
        columns = rows.SUMMARY_COLUMNS.replace("model, gpu", "stored_model, stored_gpu")
        return list(map(rows.summary, self._query(f"SELECT {columns} FROM store.runs ORDER BY engine_id")))

    def run_ids(self) -> set[str]:
        """Voided ones too."""
        return {run_id for (run_id,) in self._query("SELECT run_id FROM store.runs")}

    def parents(self) -> dict[str, tuple[str, ...]]:
        """The ancestry that the runs remember, for where a shallow clone ends."""
        found = self._query(
            "SELECT DISTINCT commit_sha, parents FROM store.runs WHERE committed_at IS NOT NULL"
        )
        return {sha: tuple(parents.split()) for sha, parents in found}

    def measured_on(self, branch: str | None) -> dict[str, bool]:
        """The commits that were the branch's tip when they were measured, and whether CI did that."""
        found = self._query(
            "SELECT commit_sha, origin FROM store.runs WHERE branch = ? ORDER BY origin <> ?", branch, LOCAL
        )
        return {sha: event != LOCAL for sha, event in found if event not in PROPOSAL_EVENTS}

    @cached_property
    def amendments(self) -> list[Amendment]:
        found = self._query("SELECT record FROM store.amendments ORDER BY amendment_id")
        amendments: list[Amendment] = [msgspec.json.decode(record, type=Amendment) for (record,) in found]
        return sorted(amendments, key=lambda amendment: amendment.recorded_at)

    @property
    def aliases(self) -> list[Alias]:
        return [amendment for amendment in self.amendments if isinstance(amendment, Alias)]

    @cached_property
    def voided(self) -> set[str]:
        return {amendment.run_id for amendment in self.amendments if isinstance(amendment, Void)}

    def current(self, series: Series) -> Series:
        """A series under today's names."""
        aliases = self.aliases
        return series._replace(
            model=renamed(series.model, "model", aliases), gpu=renamed(series.gpu, "gpu", aliases)
        )

    def current_names(self, model: str | None, gpu: str | None) -> tuple[str | None, str | None]:
        return model and renamed(model, "model", self.aliases), gpu and renamed(gpu, "gpu", self.aliases)

    def amend(self, amendment: Amendment) -> None:
        with transaction(self.connection):
            self._query(
                "INSERT OR IGNORE INTO store.amendments VALUES (?, ?, ?)",
                digest(amendment),
                amendment.run_id if isinstance(amendment, Void) else None,
                rows.as_json(amendment),
            )
            for cached in ("amendments", "voided"):
                self.__dict__.pop(cached, None)
            if isinstance(amendment, Alias):
                of = amendment.of
                for (name,) in self._query(f"SELECT DISTINCT stored_{of} FROM store.runs"):
                    today = renamed(name, of, self.aliases)
                    self._query(
                        f"UPDATE store.runs SET {of} = ? WHERE stored_{of} = ? AND {of} <> ?",
                        today,
                        name,
                        today,
                    )

    @property
    def pulls(self) -> list[Pull]:
        return [Pull(*row) for row in self._query("FROM store.pulls ORDER BY remote")]

    def note_pull(self, pull: Pull, configured: str | None) -> None:
        """One that worked makes up for a mistyped address, but not for the remote in the settings."""
        if not pull.failure:
            self._query(
                "DELETE FROM store.pulls WHERE failure NOT NULL AND remote IS DISTINCT FROM ?", configured
            )
        self._query("INSERT OR REPLACE INTO store.pulls VALUES (?, ?, ?)", *pull)

    @cached_property
    def gaps(self) -> list[Gap]:
        found = self._query(
            "SELECT record FROM store.gaps UNION ALL SELECT record FROM store.set_aside UNION ALL "
            "SELECT json_object('source', 'the remote ' || remote, 'cause', failure) FROM store.pulls "
            "WHERE failure NOT NULL"
        )
        return [msgspec.json.decode(record, type=Gap) for (record,) in found]

    def update_gaps(self, tried: Iterable[str], failed: Iterable[Gap]) -> None:
        """Forget the gaps of the sources that were tried again, and keep those that failed now."""
        with transaction(self.connection):
            for source in {gap.source for gap in self.gaps}.intersection(tried):
                self._query("DELETE FROM store.gaps WHERE source = ?", source)
            for gap in failed:
                self._query("INSERT INTO store.gaps VALUES (?, ?)", gap.source, rows.as_json(gap))
        self.__dict__.pop("gaps", None)
