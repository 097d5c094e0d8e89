"""`summary`, `lint` and `draw` on runs in the history."""

import re
import shlex

import pytest

from tests.runners.models import convolutions
from tests.runs import land, store
from tests.support import perfwatch


def latency(repo, *arguments):
    done = repo.perfwatch("summary", *arguments, "--format", "json")
    assert done.code == 0, done.err
    return done.json["totals"]["latency_ms"]


def test_a_stored_run_reads_as_its_files_do(repo, corpus):
    repo.commit()
    new, old = (corpus / f"resnet18-a100-{case}" for case in ("qat", "qat-residual"))
    ids = [
        repo.perfwatch("ingest", folder, "--model", "m", "--format", "json").json["run_id"]
        for folder in (old, new)
    ]
    repo.commit()
    for command in ("summary", "lint"):
        expected = repo.perfwatch(command, new, "--format", "json").json
        for chosen in (["--commit", "HEAD~1"], [ids[1]], [ids[1][:6].upper()]):
            assert repo.perfwatch(command, *chosen, "--format", "json").json == expected
    assert repo.perfwatch("draw", new, "--baseline", old, "-o", "files.dot").code == 0
    assert repo.perfwatch("draw", ids[1], "--baseline", ids[0], "-of", "dot").code == 0
    assert (repo.path / f"{ids[1][:12]}.dot").read_text() == (repo.path / "files.dot").read_text()


def test_each_choice_that_is_offered_can_be_typed(repo):
    land(repo, 1.0, model="my net", gpu="NVIDIA L4")
    store(repo, 2.0, model="my net", gpu="T4")
    store(repo, 3.0, model="other")
    store(repo, 4.0, model="sized", inputs={"t0": (1, 8, 16, 16)})
    store(repo, 5.0, model="sized", inputs={"t0": (2, 8, 16, 16)})
    done = repo.perfwatch("summary")
    offers = re.findall(r"\| (\w{12})(?:, or (.*?))?: ", done.err)
    assert done.code == 2
    assert [latency(repo, run_id) for run_id, _ in offers] == [1, 2, 3, 4, 5]
    assert [latency(repo, *shlex.split(flags)) for _, flags in offers if flags] == [1, 2, 3]


def test_the_latest_run_of_a_series_is_shown_and_the_others_are_named(repo):
    repo.commit(files={"a": "1"})
    first, second = store(repo, 1.0), store(repo, 2.0)
    store(repo, 3.0, dirty=True)
    assert (latency(repo), first[:12] in repo.perfwatch("summary").err) == (2, True)
    (repo.path / "a").write_text("2")
    assert latency(repo) == 3
    repo.git("checkout", "a")
    repo.perfwatch("void", second, "--reason", "a fan failed")
    assert (latency(repo), latency(repo, second)) == (1, 2)
    assert "voided" in repo.perfwatch("summary", second).err


def test_a_renamed_model_answers_to_both_names(repo):
    land(repo, 2.0)
    repo.perfwatch("alias", "net", "net2")
    assert [latency(repo, "--model", name) for name in ("net", "net2")] == [2, 2]


@pytest.mark.parametrize("command", ["summary", "lint", "draw"])
def test_where_no_run_fits_it_says_which_there_are(repo, command, tmp_path):
    sha = repo.commit()
    assert "`perfwatch run`" in repo.perfwatch(command).err
    run_id = store(repo)[:12]
    repo.commit()
    for arguments, said in (
        ((), run_id),
        (("--commit", sha, "--model", "nett"), "--model net: net on A100"),
        ((sha[:8],), run_id),
        (("abcdef12",), "`perfwatch history`"),
        ((run_id, "--model", "net"), "either"),
        (("some.json", "--commit", sha), "not both"),
    ):
        done = repo.perfwatch(command, *arguments)
        assert (done.code, said in done.err) == (2, True), done.err
    assert "no history here" in perfwatch(command, cwd=tmp_path).err


def test_a_run_without_layers_says_why(repo):
    land(repo, layer_info=None, profile=None, profile_failure="out of memory")
    for command in ("lint", "draw"):
        done = repo.perfwatch(command)
        assert (done.code, "out of memory" in done.err) == (2, True)


def test_a_model_can_be_added_to_count_a_stored_run(repo):
    land(repo, files={"m.onnx": convolutions(dims=(1, 8, 16, 16), name="t0")}, layer_info=None, profile=None)
    totals = repo.perfwatch("summary", "--onnx", "m.onnx", "--format", "json").json["totals"]
    assert totals["macs"] == 16 * 8 * 3 * 3 * 16 * 16
    assert "measured at 1x8x16x16" in repo.perfwatch("summary", "--shapes", "t0:2x8x16x16").err


def test_an_onnxruntime_run_is_linted_in_its_own_terms(repo):
    settings = "[runner]\nwarmup_s = 0.001\nduration_s = 0.02\n"
    repo.commit(files={"m.onnx": convolutions(2), "perfwatch.toml": settings})
    run = repo.perfwatch("run", "m.onnx", "--backend", "onnxruntime", "--format", "json").json["runs"][0]
    done = repo.perfwatch("lint", "--format", "json")
    assert len(done.json["findings"]) == run["totals"]["reformat_count"]
    assert all("ONNX Runtime" in finding["advice"] for finding in done.json["findings"])
    assert "trtexec" not in done.out + done.err
    assert repo.perfwatch("summary").out.startswith("CPU")
