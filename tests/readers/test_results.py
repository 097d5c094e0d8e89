"""A program's result file and pytest-benchmark's JSON, by way of `ingest`."""

import json
import subprocess
import sys

import pytest

from tests.runs import check, count_runs, verdict

RESULT = {"latency_ms": [12.0, 12.2, 12.1], "stages": {"preprocess": [3.0, 3.2, 3.1], "infer": [8, 8, 8]}}
TESTS = """
import pytest

def test_sum(benchmark):
    benchmark(sum, range(1000))

@pytest.mark.parametrize("path", ["a/b"])
def test_sort(benchmark, path):
    benchmark(sorted, range(1000))
"""


def ingest(repo, content, *arguments):
    repo.commit()
    file = repo.path / "result.json"
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return repo.perfwatch("ingest", file, "--model", "camera", *(arguments or ("--gpu", "L4")))


def layers(repo):
    rows = repo.perfwatch("sql", "SELECT name, latency_ms FROM layers", "--format", "json").json
    return {row["name"]: round(row["latency_ms"], 4) for row in rows}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_stages_are_layers_and_the_rest_is_one_too(repo, encoding):
    assert ingest(repo, json.dumps(RESULT, indent=1).replace("\n", "\r\n").encode(encoding)).code == 0
    assert layers(repo) == {"preprocess": 3.1, "infer": 8, "(in no stage)": 1}


def test_the_slower_stage_is_the_first_cause(repo):
    ingest(repo, RESULT)
    ingest(repo, {"latency_ms": 15, "stages": {"infer": 8.1, "draw": 0.5, "preprocess": 5.4}})
    code, result = verdict(repo, "HEAD~1")
    assert (code, check(result, "latency")["status"]) == (1, "fail")
    changes = [(change["head"], round(change["delta_ms"], 3)) for change in result["changes"]]
    assert changes == [(["preprocess"], 2.3), (["draw"], 0.5), (["infer"], 0.1), (["(in no stage)"], 0)]
    assert "Look at the code of the stage preprocess" in repo.perfwatch("compare", "HEAD~1").out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"latency_ms": [12.1, 12', "cut off"),
        (b'{"latency_ms": [12.1, nan]}', "must be a time"),
        ({"latency_ms": []}, "must be a time"),
        ({"latency_ms": "12 ms"}, "must be a time"),
        ({"latency_ms": True}, "must be a time"),
        ({"latency_ms": -1}, "not negative"),
        ({"latency_ms": [0, 0, 1]}, "nothing was timed"),
        ({"stages": {"infer": 1}}, "no `latency_ms`"),
        ({"latency_ms": 1, "stages": [1]}, "times by name"),
        ({"latency_ms": 12, "stages": {"infer": 8000}}, "Give both in milliseconds"),
        ({"latency_ms": 1, "stages": dict.fromkeys(range(1001), 0)}, "over the limit"),
        ({"benchmarks": []}, "lists no test"),
        ({"benchmarks": [{"name": "BM_Sum", "real_time": 3}]}, "not pytest-benchmark's"),
        (b'```json\n{"latency_ms": 1}\n```', "code fence"),
    ],
)
def test_nonsense_is_refused(repo, content, cause):
    done = ingest(repo, content)
    assert (done.code, cause in done.err, "result.json" in done.err) == (2, True, True), done.err
    assert count_runs(repo) == 0


def test_a_urls_password_is_no_part_of_a_tests_name(repo):
    test = {"name": "test_query[postgres://app:hunter2@db/x]", "stats": {"data": [0.001]}}
    [run] = ingest(repo, {"benchmarks": [test]}, "--gpu", "L4", "--format", "json").json["runs"]
    assert run["model"] == "camera/test_query[postgres://db/x]"


def test_each_of_pytest_benchmarks_tests_is_a_model(repo, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which switches pytest-benchmark off
    (tmp_path / "test_speed.py").write_text(TESTS)
    flags = ["--benchmark-max-time=0.01", "--benchmark-json=all.json", "--benchmark-save=short"]
    subprocess.run([sys.executable, "-m", "pytest", "test_speed.py", *flags], cwd=tmp_path, check=True)
    written = json.loads((tmp_path / "all.json").read_text())
    medians_ms = {f"camera/{test['name']}": 1000 * test["stats"]["median"] for test in written["benchmarks"]}
    assert set(medians_ms) == {"camera/test_sum", "camera/test_sort[a/b]"}
    (repo.path / "perfwatch.toml").write_text("[models.camera]\nmax_latency_ms = 1e-6")
    for file in (tmp_path / "all.json", *tmp_path.glob(".benchmarks/*/*.json")):
        runs = ingest(repo, file.read_bytes(), "--format", "json").json["runs"]
        assert {run["model"]: run["totals"]["latency_ms"] for run in runs} == pytest.approx(medians_ms)
        assert runs[0]["gpu"].split() == written["machine_info"]["cpu"]["brand_raw"].split()
    results = repo.perfwatch("compare", "--format", "json").json["results"]
    assert [check(result, "max_latency_ms")["status"] for result in results] == ["fail", "fail"]
