import gzip
import json

import jsonschema
import pytest

from ci.write_schemas import FOLDER, TYPES, schema_of
from tests.runs import land, store

# The keys that scripts were promised. More may be added; none may go.
TOTALS = {
    "layers",
    "params",
    "macs",
    "flops",
    "cost_coverage",
    "reformat_count",
    "reformat_ms",
    "layer_sum_ms",
    "latency_ms",
}


def published(name):
    return json.loads((FOLDER / f"{name}.schema.json").read_text())


@pytest.mark.parametrize("name", TYPES)
def test_the_published_schema_is_current(name):
    jsonschema.Draft202012Validator.check_schema(published(name))
    assert published(name) == schema_of(name), "run: python ci/write_schemas.py"


def test_every_kind_of_verdict_fits_the_schema_and_has_the_promised_keys(repo):
    seen = {}
    for step in (
        repo.commit,
        lambda: land(repo),
        lambda: land(repo),
        lambda: land(repo, 2.0, reformats_ms=(0.5,)),
    ):
        step()
        printed = repo.perfwatch("compare", "--format", "json").json
        jsonschema.validate(printed, published("verdict"))
        seen[printed["verdict"]] = printed
    assert list(seen) == ["unjudged", "new", "pass", "fail"]
    (result,) = seen["fail"]["results"]
    assert result.keys() >= {"model", "gpu", "verdict", "base", "head", "checks", "changes"}
    assert all(
        result[side]["totals"].keys() >= TOTALS and result[side]["commit"] for side in ("base", "head")
    )
    assert result["checks"][0].keys() >= {"rule", "status", "base", "head", "limit"}
    assert result["changes"][0].keys() >= {"base", "head", "delta_ms", "cause"}


def test_summary_lint_and_sql_have_the_promised_keys(repo, corpus):
    case = corpus / "resnet18-a100-qat"
    summary = repo.perfwatch("summary", case, "--format", "json").json
    assert (summary["gpu"], summary["totals"].keys() >= TOTALS) == ("NVIDIA A100 80GB PCIe", True)
    layer_keys = {"name", "type", "latency_ms", "params", "macs", "flops"}
    assert summary["layers"][0].keys() >= layer_keys
    assert repo.perfwatch("lint", case, "--format", "json").json["findings"][0].keys() >= {
        "rule",
        "layers",
        "cost_ms",
        "advice",
    }
    land(repo)
    for view, keys in (("runs", {"commit_sha", "model", "gpu", *TOTALS}), ("layers", layer_keys)):
        assert repo.perfwatch("sql", f"FROM {view}", "--format", "json").json[0].keys() >= {"run_id", *keys}


def test_records_fit_their_schema(repo, tmp_path):
    land(repo, engine="e", disturbed=True)
    repo.perfwatch("void", store(repo, 2.0), "--reason", "a fault")
    repo.perfwatch("alias", "net", "new")
    repo.perfwatch("push", tmp_path / "remote")
    records = [json.loads(gzip.decompress(file.read_bytes())) for file in tmp_path.glob("remote/*/*.json.gz")]
    assert len(records) == 4
    for record in records:
        jsonschema.validate(record, published("record"))
        assert record["format_version"] == 3
