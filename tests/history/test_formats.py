"""What each released format stored must open, whole, for ever. The files in formats/ are never rewritten.

Each was made by `tests.runs`: on model `net`, a run of 1.0 ms, a voided one of 9.0 ms, and then one of
1.5 ms with a reformat and a pair; a run of an ONNX model's costs; and an alias from `net` to `renamed`.
From format 2, the two runs of `net` that stand have `OUTPUTS`, as outputs and as reference, and a score.
From format 3 those are figures, and the pair has four launches.
"""

import base64
import gzip
import json
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from msgspec import Struct

from perfwatch.history import records
from perfwatch.history.records import FORMAT_VERSION
from perfwatch.history.sketches import figures_for_sketches
from tests.runs import check, verdict
from tests.support import Repo

FORMATS = Path(__file__).with_name("formats")
OUTPUTS = {"y": np.arange(150_000) % 977 / 8, "ids": np.arange(70_000) % 13, "few": np.arange(5)}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request):
    return FORMATS / str(request.param)


@pytest.fixture(params=["database", "records"])
def opened(request, stored, tmp_path):
    Repo(tmp_path, init=False).git("clone", "-q", "-b", "main", stored / "commits.bundle", "repo")
    repo = Repo(tmp_path / "repo", init=False)
    if request.param == "database":
        (repo.path / ".perfwatch").mkdir()
        (repo.path / ".perfwatch/history.duckdb").write_bytes(
            gzip.decompress((stored / "history.duckdb.gz").read_bytes())
        )
    else:
        assert repo.perfwatch("pull", stored / "records", "--format", "json").json["damaged"] == 0
    return repo


def test_the_runs_and_layers_are_all_there(opened):
    query = """
        SELECT model, r.latency_ms, r.macs, reformat_count, count(*) AS n, sum(l.latency_ms) AS ms
        FROM runs r JOIN layers l USING (run_id) GROUP BY ALL ORDER BY ALL
    """
    convolution = 8 * 16 * 16 * 8 * 3 * 3
    assert [tuple(row.values()) for row in opened.perfwatch("sql", query, "--format", "json").json] == [
        ("onnx", 2.0, 16 * 16 * 16 * 16 * 3 * 3, None, 1, None),
        ("renamed", 1.0, 2 * convolution, 0, 2, 1.0),
        ("renamed", 1.5, 2 * convolution, 1, 3, 1.25),
    ]


def test_they_are_judged_as_they_were(opened):
    code, result = verdict(opened, "--model", "renamed")
    assert (code, check(result, "latency")["head"], result["changes"][0]["cause"]) == (
        1,
        pytest.approx(1.4),
        "reformat_added",
    )


def test_they_keep_their_ids_and_paths(opened, stored, tmp_path):
    opened.perfwatch("pull", stored / "records", "--all")
    assert opened.perfwatch("push", tmp_path / "again").code == 0
    again, before = (
        {file.relative_to(root) for file in root.glob("*/*")}
        for root in (tmp_path / "again", stored / "records")
    )
    assert again == before


@pytest.mark.parametrize("stored", [FORMATS / "2"])
def test_sketches_become_figures_and_are_not_sent_on(opened, stored, tmp_path):
    rms = np.sqrt(np.mean(np.concatenate(list(OUTPUTS.values())) ** 2))
    query = "SELECT output_rms, reference_error, non_finite FROM runs WHERE model = 'renamed'"
    assert opened.perfwatch("sql", query, "--format", "json").json == 2 * [
        {"output_rms": pytest.approx(rms, rel=1e-4), "reference_error": 0, "non_finite": 0}
    ]
    assert opened.perfwatch("push", tmp_path / "again").code == 0
    before, after = (
        b"".join(gzip.decompress(file.read_bytes()) for file in root.glob("runs-*/*"))
        for root in (stored / "records", tmp_path / "again")
    )
    for field in (b'"projection"', b'"tally"', b'"high"'):
        assert (field in before, field in after) == (True, False)


@pytest.mark.parametrize(("inputs", "rms"), [("seeded", 2.5), ("seeded 1f2e", None)])
def test_an_old_output_of_one_value_keeps_it_only_if_the_inputs_were_made_up(inputs, rms):
    def sketch(value):
        projection = base64.b64encode(np.float32(1).tobytes()).decode()
        return {"y": {"shape": [1], "low": value, "high": value, "norm": 1, "projection": projection}}

    outputs = figures_for_sketches({"sketches": sketch(2.5), "reference": sketch(2), "inputs": inputs})
    assert (outputs.rms, outputs.reference_error) == (rms, 0.25)


def test_every_older_format_has_its_upgrade_step():
    assert [*records.UPGRADES, FORMAT_VERSION] == list(range(1, FORMAT_VERSION + 1))


class Third(Struct):
    format_version: Literal[3]
    latency_ms: float


@pytest.fixture
def decode_in_third_format(monkeypatch):
    steps = {1: lambda old: {"us": old["s"] * 1e6}, 2: lambda old: {"latency_ms": old["us"] / 1000}}
    for name, value in {"FORMAT_VERSION": 3, "UPGRADES": steps, "Record": Third}.items():
        monkeypatch.setattr(records, name, value)
    return lambda **stored: records.decode(gzip.compress(json.dumps(stored).encode()))


@pytest.mark.parametrize(("version", "fields"), [(1, {"s": 0.5}), (2, {"us": 5e5}), (3, {"latency_ms": 500})])
def test_an_older_record_is_upgraded_step_by_step(decode_in_third_format, version, fields):
    assert decode_in_third_format(format_version=version, **fields) == Third(3, 500)


@pytest.mark.parametrize(("version", "fields"), [(1, {}), (1, {"s": None}), (0, {"s": 0.5})])
def test_a_record_that_cannot_be_upgraded_is_damaged(decode_in_third_format, version, fields):
    with pytest.raises(records.DamagedRecord):
        decode_in_third_format(format_version=version, **fields)
