"""The main job on real recordings: ingest, compare, diff."""

import shutil
from pathlib import Path

import onnx
import pytest

from tests.runs import check, count_runs, failed_rules, land, verdict, write_export
from tests.support import perfwatch

# Layers, reformats, their time, the layers' time and the median, computed straight from the files.
FIGURES = {
    "fp32": (32, 1, 0.0451, 2.1238, 1.9907),
    "fp16": (36, 2, 0.0881, 1.0168, 0.8622),
    "qat": (37, 12, 0.2785, 1.0957, 0.8826),
    "qat-residual": (26, 3, 0.1157, 0.7311, 0.5458),
    "qat-residual-qgap": (24, 1, 0.0952, 0.6728, 0.4998),
}


@pytest.fixture
def commit_case(repo, corpus):
    def commit(*cases):
        for case in cases:
            repo.commit(case)
            done = repo.perfwatch("ingest", corpus / f"resnet18-a100-{case}", "--model", "resnet")
            assert done.code == 0, done.err

    return commit


def test_sql_shows_each_recording_as_it_was_measured(repo, commit_case):
    commit_case(*FIGURES)
    query = """
        SELECT r.*, count(*) AS n, sum(l.latency_ms) AS ms, sum(l.params) AS p, sum(l.flops) AS f
        FROM runs r JOIN layers l USING (run_id) GROUP BY ALL
    """
    rows = {row["subject"]: row for row in repo.perfwatch("sql", query, "--format", "json").json}
    assert rows.keys() == FIGURES.keys()
    for case, row in rows.items():
        totals = [
            row[name] for name in ("layers", "reformat_count", "reformat_ms", "layer_sum_ms", "latency_ms")
        ]
        assert totals == pytest.approx(FIGURES[case], abs=5.1e-5)
        assert (row["n"], row["ms"]) == (row["layers"], pytest.approx(row["layer_sum_ms"]))
        assert row["params"] == row["p"] == 11_684_712
        assert row["flops"] == row["f"] == 2 * 58_050_347_008
        assert (row["gpu"], row["backend"], row["shapes"]) == (
            "NVIDIA A100 80GB PCIe",
            "trtexec",
            "32x3x224x224",
        )


def test_a_real_regression_fails_on_latency_and_reformats(repo, commit_case):
    commit_case("qat-residual", "qat")
    code, result = verdict(repo, "HEAD~1")
    assert (code, failed_rules(result)) == (1, ["latency", "reformat_count", "reformat_time"])
    assert check(result, "latency")["limit"] == pytest.approx(0.5458 * 1.05, abs=1e-4)
    assert sum(change["delta_ms"] for change in result["changes"]) == pytest.approx(0.3645, abs=1e-4)
    assert "one iteration" in result["notes"][0]
    shown = repo.perfwatch("compare", "HEAD~1")
    assert shown.code == 1
    assert "+61.7%" in shown.out
    assert len(shown.out.splitlines()) <= 24


def test_the_other_way_round_passes_and_shows_the_gain(repo, commit_case):
    commit_case("qat", "qat-residual")
    done = repo.perfwatch("compare", "HEAD~1")
    assert done.code == 0
    assert "-38.2%" in done.out


def test_reformats_fail_a_build_on_their_own(repo, commit_case):
    commit_case("fp16", "qat")
    code, result = verdict(repo, "HEAD~1")
    assert (code, failed_rules(result)) == (1, ["reformat_count", "reformat_time"])
    relaxed = ("--level", "reformat_count=warn", "--threshold", "reformat_time=300%")
    assert verdict(repo, *relaxed)[0] == 0
    assert failed_rules(verdict(repo, *relaxed, "--threshold", "2%")[1]) == ["latency"]


def test_thresholds_come_from_the_settings(repo):
    land(repo, 1.0)
    land(repo, 1.04, {"perfwatch.toml": '[models.net]\nrules.latency = { threshold = "3%" }'})
    assert verdict(repo)[0] == 1
    assert verdict(repo, "--threshold", "5%")[0] == 0


@pytest.mark.parametrize(
    "flags", [("--threshold", "5"), ("--threshold", "speed=5%"), ("--level", "drift=red"), ("nonsense",)]
)
def test_bad_flags_and_revisions_exit_2(repo, flags):
    land(repo)
    done = repo.perfwatch("compare", *flags)
    assert (done.code, done.out) == (2, "")


def test_no_run_at_head_is_no_verdict(repo):
    repo.commit()
    assert verdict(repo)[0] == 3
    assert not (repo.path / ".perfwatch").exists()
    land(repo)
    assert "That commit has: net" in verdict(repo, "--model", "nett")[1]["notes"][0]
    repo.commit()
    assert verdict(repo, "HEAD~1")[0] == 3


def test_the_same_files_are_one_run_and_another_measurement_a_second(repo, tmp_path):
    repo.commit()
    first = write_export(tmp_path / "first")
    for folder in (first, shutil.copytree(first, tmp_path / "copy")):
        assert repo.perfwatch("ingest", folder, "--model", "net", "--gpu", "T4").code == 0
    assert count_runs(repo) == 1
    repo.perfwatch("ingest", write_export(tmp_path / "second", 1.01), "--model", "net", "--gpu", "T4")
    assert count_runs(repo) == 2
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    "damage", [lambda text: "", lambda text: text[: len(text) // 2], lambda text: '{"a": 1}']
)
@pytest.mark.parametrize("name", ["layers.json", "profile.json", "times.json"])
def test_a_bad_file_is_named_and_nothing_is_stored(repo, tmp_path, name, damage):
    repo.commit()
    folder = write_export(tmp_path / "export")
    (folder / name).write_text(damage((folder / name).read_text()))
    done = repo.perfwatch("ingest", *folder.iterdir(), "--model", "net", "--gpu", "T4")
    assert (done.code, count_runs(repo)) == (2, 0)
    assert name in done.err
    assert "Traceback" not in done.err


def test_files_that_name_no_gpu_need_one(repo, tmp_path):
    repo.commit()
    done = repo.perfwatch("ingest", write_export(tmp_path / "export"), "--model", "net")
    assert done.code == 2
    assert "--gpu" in done.err


def test_an_edited_tree_is_dirty_unless_a_commit_is_named(repo, tmp_path):
    repo.commit(files={"model.txt": "1"})
    ingest = ("ingest", write_export(tmp_path / "export"), "--gpu", "T4", "--model")
    (repo.path / "untracked.txt").touch()
    repo.perfwatch(*ingest, "untracked")
    (repo.path / "model.txt").write_text("2")
    repo.perfwatch(*ingest, "edited")
    repo.perfwatch(*ingest, "named", "--commit", "HEAD")
    assert repo.perfwatch("sql", "SELECT model FROM runs WHERE dirty", "--format", "json").json == [
        {"model": "edited"}
    ]


def test_backfill_stores_a_run_a_row_and_can_be_resumed(repo, tmp_path):
    repo.commit()
    repo.commit("second")
    write_export(tmp_path / "old", 1.0)
    listing = tmp_path / "list.csv"
    listing.write_text("path,model,commit,gpu\nold,net,HEAD~1,T4\nnew,net,HEAD,T4\n")
    done = repo.perfwatch("ingest", "--from", listing)
    assert (done.code, count_runs(repo)) == (2, 0)
    assert "line 3" in done.err
    (tmp_path / "new").mkdir()
    assert (repo.perfwatch("ingest", "--from", listing).code, count_runs(repo)) == (2, 1)
    write_export(tmp_path / "new", 2.0)
    assert repo.perfwatch("ingest", "--from", listing, "--format", "json").json == {"rows": 2, "new": 1}
    assert verdict(repo)[0] == 1


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_diff_passes_a_plain_rebuild(corpus, tmp_path, order):
    done = perfwatch("diff", *(corpus / "alexnet-trt10-rebuild" / side for side in order), cwd=tmp_path)
    assert done.code == 0
    assert not list(tmp_path.iterdir())


def test_diff_gives_the_checks_of_compare(repo, corpus, commit_case):
    commit_case("qat-residual", "qat")
    done = perfwatch(
        "diff", corpus / "resnet18-a100-qat-residual", corpus / "resnet18-a100-qat", "--format", "json"
    )
    (result,) = done.json["results"]
    assert (done.code, result["checks"]) == (1, verdict(repo)[1]["checks"])


def test_diff_declines_other_shapes_and_other_gpus(corpus, tmp_path):
    resnet = corpus / "resnet18-a100-fp16"
    other_gpu = tmp_path / "other"
    other_gpu.mkdir()
    for file in resnet.iterdir():
        (other_gpu / file.name).write_text(file.read_text().replace("A100", "A30"))
    for other, why in ((corpus / "torchvision-trt10", "different shapes"), (other_gpu, "different GPUs")):
        done = perfwatch("diff", resnet, other, "--format", "json")
        assert (done.code, done.json["verdict"]) == (3, "unjudged")
        assert why in done.json["results"][0]["notes"][0]


def test_ingest_with_a_model_counts_on_it_and_keeps_its_hash(repo, tmp_path):
    light = Path(onnx.__file__).parent / "backend/test/data/light"
    times = write_export(tmp_path / "export") / "times.json"
    for name in ("squeezenet", "shufflenet"):
        repo.commit(name)
        assert (
            repo.perfwatch(
                "ingest", times, "--model", "net", "--gpu", "T4", "--onnx", light / f"light_{name}.onnx"
            ).code
            == 0
        )
    result = verdict(repo)[1]
    assert [result[side]["totals"]["macs"] for side in ("base", "head")] == [349_151_936, 124_664_528]
    assert [change["what"] for change in result["input_changes"]] == ["model"]
