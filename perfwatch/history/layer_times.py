"""Queries that follow layers through many runs without loading each run."""

from collections.abc import Iterable, Mapping, Sequence

from perfwatch.history.rows import as_json
from perfwatch.history.store import History


def engine_ids(history: History) -> dict[str, str]:
    """By run id. Runs with one engine id have the same layers, and differ in their times."""
    return dict(history.connection.execute("SELECT run_id, engine_id FROM store.live_runs").fetchall())


def find_layers(history: History, text: str, engines: Iterable[str]) -> list[tuple[str, int, str]]:
    """The engine id, position and name of the layers so named.

    Failing that, of those that have `text` as whole words (`Conv_9`, but not `Conv_95`), or else at all.
    """
    select = (
        "SELECT engine_id, position, name FROM store.engine_layers "
        "WHERE engine_id IN (SELECT unnest(string_split($1, ' '))) AND {} ORDER BY position"
    )
    as_words = r"regexp_matches(name, '(^|\W)' || regexp_escape($2) || '($|\W)')"
    parameters = (" ".join(engines), text)
    for condition in ("name = $2", as_words, "contains(name, $2)"):
        if found := history.connection.execute(select.format(condition), parameters).fetchall():
            return found
    return []


def summed_times(history: History, positions: Mapping[str, Sequence[int]]) -> dict[str, float | None]:
    """By run id, the time of the layers at the positions that are given for its engine."""
    pairs = [(engine_id, position) for engine_id, some in positions.items() for position in some]
    found = history.connection.execute(
        """
        WITH wanted AS (
            SELECT unnest(from_json(?, '["VARCHAR"]')) AS engine_id,
                   unnest(from_json(?, '["INTEGER"]')) AS position
        )
        SELECT r.run_id, sum(coalesce(r.looped_ms[l.position + 1], o.mean_ms[l.profile_row + 1]))
        FROM wanted
        JOIN store.engine_layers l USING (engine_id, position)
        JOIN store.live_runs r USING (engine_id)
        JOIN store.observations o USING (run_id)
        GROUP BY r.run_id
        """,
        (as_json([pair[0] for pair in pairs]), as_json([pair[1] for pair in pairs])),
    )
    return dict(found.fetchall())
