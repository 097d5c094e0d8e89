"""Lower bounds, precisions and dimension names, from the stored run to each view."""

import re

from msgspec.structs import replace

from perfwatch.readers.export import read_export
from perfwatch.runs.run import Commit, Run
from tests.runners.test_named_shapes import TEXT
from tests.usecases.old_commits import without_children

SETTINGS = """
runner = { warmup_s = 0.001, duration_s = 0.01 }
rules.latency.level = "warn"
[models.text]
onnx = "text.onnx"
backend = "onnxruntime"
shapes = [%s]
"""


def ingested(repo, *folders):
    for folder in folders:
        repo.commit()
        assert repo.perfwatch("ingest", folder, "--model", "m", "--gpu", "g").code == 0


def test_hidden_biases_make_the_parameters_a_lower_bound_in_every_view(repo, shared):
    """Every MAC is known, but no bias is listed."""
    ingested(repo, *[shared / "reported/residual_first_gemm"] * 2)
    query = "SELECT DISTINCT cost_coverage = 1 AS macs, params_coverage = 1 AS params FROM runs"
    assert repo.perfwatch("sql", query, "--format=json").json == [{"macs": True, "params": False}]
    for total, is_bound in (("params", True), ("macs", False)):
        assert ("≥ " in repo.perfwatch("history", "--total", total).out) == is_bound
        [series] = repo.perfwatch("history", "--total", total, "--format=json").json["series"]
        assert [point["lower_bound"] for point in series["points"]] == [is_bound] * 2
        repo.perfwatch("trend", "--total", total, "-o", "t.svg")
        assert ("lower bound" in (repo.path / "t.svg").read_text()) == is_bound
    [result] = repo.perfwatch("compare", "--format=json").json["results"]
    noted = {check["rule"] for check in result["checks"] if "lower bound" in (check["note"] or "")}
    assert noted == {"params"}
    repo.perfwatch("report", "-o", "site")
    pages = [page.read_text() for page in (repo.path / "site").rglob("*.html")]
    assert sum("≥ 32,768" in page for page in pages) >= 2
    repo.perfwatch("draw", shared / "reported/residual_first_gemm", "-o", "g.dot")
    assert "≥ 16,384 params" in (repo.path / "g.dot").read_text()


def test_sql_has_each_layers_precision(repo, corpus):
    ingested(repo, corpus / "depth-anything-trt10/fp32")
    query = "SELECT list(DISTINCT precision) AS used FROM layers WHERE macs > 0 "
    query += "GROUP BY type = 'gemm' ORDER BY type = 'gemm'"
    assert [row["used"] for row in repo.perfwatch("sql", query, "--format=json").json] == [["FP16"], ["FP32"]]


def test_series_are_labelled_by_name_and_stay_the_same_series(repo, monkeypatch):
    without_children(monkeypatch)
    by_input = '{ ids = "1x4", mask = "1x4" }, { ids = "2x8", mask = "2x8" }'
    for shapes in (by_input, "{ batch = 1, length = 4 }, { batch = 2, length = 8 }"):
        repo.commit(files={"text.onnx": TEXT, "perfwatch.toml": SETTINGS % shapes})
        measured = repo.perfwatch("run")
        assert measured.code == 0, measured.err
    found = repo.perfwatch("history", "--format=json").json["series"]
    assert [(series["shapes"], series["dimensions"], len(series["points"])) for series in found] == [
        ("1x4,1x4", "batch=1, length=4", 2),
        ("2x8,2x8", "batch=2, length=8", 2),
    ]
    repo.perfwatch("trend", "-o", "t.svg")
    views = {
        "run": measured.out,
        "history": repo.perfwatch("history").out,
        "compare": repo.perfwatch("compare").out,
        "markdown": repo.perfwatch("compare", "--format=markdown").out.replace("\\", ""),
        "trend": (repo.path / "t.svg").read_text(),
        "sql": repo.perfwatch("sql", "SELECT dimensions FROM runs").out,
    }
    assert [view for view, text in views.items() if not re.search(r"batch=2,\s+length=8", text)] == []


def test_names_and_the_opset_are_no_part_of_a_runs_id(tmp_path):
    """Else the files of a run that an earlier release stored would be stored again."""
    (tmp_path / "m.onnx").write_bytes(TEXT)
    named = read_export([tmp_path / "m.onnx"], shapes={"ids": (1, 4)}).measurement
    assert (named.model_graph.dimensions, named.model_graph.opset) == ({"batch": 1, "length": 4}, 17)
    earlier = replace(named, model_graph=replace(named.model_graph, dimensions={}, opset=None))
    runs = [
        Run(model="m", gpu="g", commit=Commit(sha="a"), measurement=measured, recorded_at=None)
        for measured in (named, earlier)
    ]
    assert runs[0].compute_id() == runs[1].compute_id()
