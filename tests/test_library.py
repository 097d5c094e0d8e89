import pytest

import perfwatch
from tests.runs import land, store


def test_exports_load_and_compare(corpus):
    base = perfwatch.load_export(str(corpus / "resnet18-a100-qat-residual"))
    assert (base.totals.params, len(base.layers)) == (11_684_712, 26)
    verdict = perfwatch.compare_exports(base, corpus / "resnet18-a100-qat")
    assert (verdict.verdict, verdict.results[0].changes[0].cause) == ("fail", "fusion_lost")


def test_the_history_comes_as_frames_with_unknowns_missing(repo, monkeypatch):
    land(repo, 1.0)
    land(repo, 2.0)
    store(repo, None, model="untimed")
    monkeypatch.chdir(repo.path)
    assert perfwatch.runs_frame(model="net").latency_ms.tolist() == [1.0, 2.0]
    assert perfwatch.runs_frame(model="untimed").latency_ms.isna().all()
    assert perfwatch.layers_frame(model="net", gpu="A100").name.tolist() == ["conv_a", "conv_b"] * 2


def test_bad_input_raises_our_own_error(tmp_path):
    for call in (
        lambda: perfwatch.load_export(tmp_path / "absent"),
        lambda: perfwatch.runs_frame(db=tmp_path / "absent"),
    ):
        with pytest.raises(perfwatch.InputError, match="absent"):
            call()
