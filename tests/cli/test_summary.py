import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.engine.synthetic import layer_info, profile_text, step
from tests.support import perfwatch


@pytest.fixture
def fp32(corpus):
    stem = corpus / "resnet18-a100-fp32/resnet.onnx.engine"
    return f"{stem}.graph.json", f"--profiling_json={stem}.profile.json"


def test_json_has_the_contracts_keys(corpus):
    done = perfwatch("summary", corpus / "resnet18-a100-fp16", "--format", "json")
    assert (done.code, done.err, list(done.json)) == (0, "", ["gpu", "totals", "layers"])
    assert done.json["gpu"] == "NVIDIA A100 80GB PCIe"
    assert done.json["totals"]["flops"] == 2 * 58_050_347_008
    macs = 32 * 112 * 112 * 9408
    assert done.json["layers"][1] == {
        "name": "Conv_0 + Relu_1",
        "type": "CaskConvolution",
        "latency_ms": 0.111616,
        "params": 9408 + 64,
        "macs": macs,
        "flops": 2 * macs,
        "precision": "FP16",
    }


def test_trexs_published_table(shared, fp32):
    published = json.loads((shared / "trex-values.json").read_text())["fp32"]["group_tactics"]
    done = perfwatch("summary", *fp32, *published["flags"].split())
    rows = [line.split() for line in done.out.split("\n\n")[0].splitlines()[2:]]
    assert len(rows) == 11
    assert rows == [
        [str(row[key]) for key in ("index", "latency %", "count", "tactic")] for row in published["rows"]
    ]


def test_tactics_sort_and_group(tmp_path):
    tactics = {"a": "__myl_Add_0x1", "b": "__myl_Add_0x2", "c": "Big"}
    (tmp_path / "g").write_text(
        layer_info([step(name, "kgen", "x", "y", TacticName=tactics[name]) for name in tactics])
    )
    (tmp_path / "p").write_text(profile_text([("a", 1.0), ("b", 2.0), ("c", 7.0)]))

    def listed(*flags):
        rows = perfwatch("summary", tmp_path / "g", "-pj", tmp_path / "p", "--format=json", *flags).json[
            "tactics"
        ]
        return [(row["tactic"], row["latency_percent"], row["count"]) for row in rows]

    assert listed("-gt") == [("__myl_Add", 30, 2), ("Big", 70, 1)]
    assert listed("-gt", "-sk", "id") == [("Big", 70, 1), ("__myl_Add", 30, 2)]
    assert listed("-sk", "latency") == [("Big", 70, 1), ("__myl_Add_0x2", 20, 1), ("__myl_Add_0x1", 10, 1)]


def test_a_total_is_marked_only_where_it_is_a_lower_bound(corpus):
    partial = perfwatch("summary", corpus / "controlnet-trt8-commits/a")
    assert partial.out.count("lower bound") == 3
    assert "--onnx" in partial.err
    assert "lower bound" not in perfwatch("summary", corpus / "alexnet-trt10-rebuild/a").out


def test_names_only_gives_null_and_says_how_to_build(corpus):
    done = perfwatch("summary", corpus / "mnist-names-only-trt8", "--format", "json")
    assert [done.json["totals"][key] for key in ("layers", "params", "flops")] == [12, None, None]
    assert "--profilingVerbosity=detailed" in done.err


def test_a_model_alone():
    done = perfwatch("summary", Path(onnx.__file__).parent / "backend/test/data/light/light_vgg19.onnx")
    assert (done.code, done.err) == (0, "")
    assert "19,632,062,464" in done.out


def test_bad_input_exits_2_with_one_line(tmp_path):
    done = perfwatch("summary", tmp_path / "absent.json")
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert "absent.json" in done.err


def test_names_stay_text_and_fit_the_terminal(tmp_path):
    (tmp_path / "g").write_text(layer_info(["\x1b[2J" + "n" * 3000, "::error::x"]))
    lines = perfwatch("summary", tmp_path, env={"COLUMNS": "60"}).out.splitlines()
    assert max(map(len, lines)) == 60
    assert not any("\x1b" in line or line.startswith("::") for line in lines)


def test_no_heavy_library_is_imported(fp32):
    code = "import sys; from perfwatch.cli.main import cli; cli(standalone_mode=False); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, "summary", *fp32], capture_output=True, text=True, check=True
    )
    imported = set(done.stdout.splitlines()[-1].split())
    assert "msgspec" in imported
    assert imported.isdisjoint({"numpy", "pandas", "onnx", "duckdb"})


def rows_under(title, out):
    [block] = [block for block in out.split("\n\n") if block.startswith(f"{title}  ")]
    return [re.split(r"  +", line) for line in block.splitlines()[2:]]


def test_a_large_engine_fits_on_one_screen(corpus):
    done = perfwatch("summary", corpus / "depth-pro-trt10")
    assert len((done.out + done.err).splitlines()) <= 60
    places = [done.out.index(words) for words in ("9,623,675,987,072", "\nPrecision", "\nWork", "\nLayer  ")]
    assert places == sorted(places)
    profile = json.loads((corpus / "depth-pro-trt10/net.profile.json").read_text())[1:]
    slowest = sorted(profile, key=lambda row: -row["averageMs"])[:20]
    assert [row[0] for row in rows_under("Layer", done.out)] == [row["name"] for row in slowest]
    assert len(rows_under("Layer", perfwatch("summary", corpus / "depth-pro-trt10", "--all").out)) == 732


@pytest.mark.parametrize(("build", "layers_a_block"), [("fp16", 1), ("fp32", 3)])
def test_time_by_precision_and_work(corpus, build, layers_a_block):
    """A ViT-S has 12 blocks, of 4 products and one attention over 1,370 tokens of width 384."""
    out = perfwatch("summary", corpus / "depth-anything-trt10" / build).out
    work = {row[0]: row[1:] for row in rows_under("Work", out)}
    assert work["attention"][::3] == [str(12 * layers_a_block), f"{12 * 2 * 1370 * 1370 * 384:,}"]
    assert work["matrix products"][::3] == ["48", f"{12 * 12 * 1370 * 384 * 384:,}"]
    assert int(work["norms"][0]) >= 24
    assert rows_under("Precision", out)[0][0] == build.upper()
    for title in ("Precision", "Work"):
        total_ms = sum(float(row[2]) for row in rows_under(title, out))
        assert total_ms == pytest.approx({"fp16": 3.7445, "fp32": 9.5977}[build], abs=1e-3)
