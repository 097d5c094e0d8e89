"""`sql` and `export`."""

import csv
import io

import duckdb
import pytest

from tests.runs import count_runs, land

HOSTILE = '=cmd|\'; DROP TABLE runs; --\n../"x"'


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM store.runs",
        "COPY runs TO 'out.csv'",
        "SELECT 1; COPY runs TO 'out.csv'",
        "EXPLAIN ANALYZE COPY runs TO 'out.csv'",
        "SELECT * FROM read_text('secret.txt')",
        "SET enable_external_access = true",
        "SELECT nothing FROM runs",
        "",
    ],
)
def test_a_query_reads_the_history_and_nothing_else(repo, query):
    land(repo, files={"secret.txt": "hidden"})
    done = repo.perfwatch("sql", query)
    assert (done.code, done.out, count_runs(repo)) == (2, "", 1)
    assert not (repo.path / "out.csv").exists()


def test_names_stay_text_in_every_format(repo):
    land(repo, model=HOSTILE)
    query = "SELECT model, -1 AS n, 1.5 AS n, p90_ms FROM runs"
    assert repo.perfwatch("sql", query, "--format", "json").json == [
        {"model": HOSTILE, "n": -1, "n_1": 1.5, "p90_ms": None}
    ]
    rows = list(csv.reader(io.StringIO(repo.perfwatch("sql", query, "--format", "csv").out)))
    assert rows[1] == [f"'{HOSTILE}", "-1", "1.5", ""]
    assert len(repo.perfwatch("sql", query).out.splitlines()) == 3


def test_every_type_prints(repo):
    land(repo)
    query = (
        "SELECT *, now() AS t, recorded_at - committed_at AS d, 'nan'::DOUBLE AS x, 'a'::BLOB AS b FROM runs"
    )
    assert repo.perfwatch("sql", query, "--format", "json").json[0]["x"] is None


def test_export_partitions_by_model_and_gpu_and_replaces_itself(repo, tmp_path):
    land(repo, 1.0, model=HOSTILE)
    land(repo, 2.0, gpu="..")
    out = tmp_path / "it's" / "out"
    for _ in range(2):
        assert repo.perfwatch("export", out).code == 0
    assert [len(file.relative_to(out).parts) for file in tmp_path.rglob("*.parquet")] == [4] * 4
    for name, total in (("runs", 3.0), ("layers", 2.0)):
        found = duckdb.read_parquet(f"{out}/{name}/*/*/*.parquet", hive_partitioning=True)
        assert found.sum("latency_ms").fetchall() == [(total,)]
        assert set(found.select("model, gpu").fetchall()) == {(HOSTILE, "A100"), ("net", "..")}


def test_export_leaves_other_peoples_folders_alone(repo):
    land(repo, files={"runs/notes.txt": "mine"})
    assert repo.perfwatch("export", ".").code == 2
    assert (repo.path / "runs/notes.txt").exists()
