import pytest

from tests.support import perfwatch


def test_a_file_keeps_its_own_indices_in_any_order(tmp_path):
    (tmp_path / "s.csv").write_text("series,index,latency_ms\na,30,1.2\nb,1,5\na,10,1\na,20,1.04\n")
    found = perfwatch("backtest", "--series", "s.csv", "--format", "json", cwd=tmp_path).json["series"]
    assert (found["a"]["failed"], found["b"]["failed"]) == ([30], [])
    strict = perfwatch("backtest", "--series", "s.csv", "--threshold", "3%", cwd=tmp_path)
    assert "20 30" in strict.out


@pytest.mark.parametrize("row", ["a,1,0", "a,1,nan", "a,1.5,1", "a,1,", "a,1,fast"])
def test_a_bad_row_is_named(tmp_path, row):
    (tmp_path / "s.csv").write_text(f"series,index,latency_ms\na,0,1\n{row}\n")
    done = perfwatch("backtest", "--series", "s.csv", cwd=tmp_path)
    assert done.code == 2
    assert "s.csv, line 3" in done.err


def test_the_spikes_of_a_real_history_fail(shared):
    found = perfwatch("backtest", "--series", shared / "series/tripy.csv", "--format", "json").json["series"]
    quiet = [
        at
        for name in ("linear_block-float16", "linear_block-float32")
        for at in found[name]["failed"]
        if 30 <= at <= 288
    ]
    assert 157 in quiet
    assert len([at for at in quiet if at not in (157, 160)]) <= 1


@pytest.mark.parametrize("name", ["big\u00a0net", "big\u202fnet", "big \u200bnet", "\ufeffbig net\u00a0"])
def test_a_pasted_space_does_not_split_a_series(tmp_path, name):
    (tmp_path / "s.csv").write_text(f"series,index,latency_ms\nbig net,1,1\n{name},2,2\n", encoding="utf-8")
    found = perfwatch("backtest", "--series", "s.csv", "--format", "json", cwd=tmp_path).json["series"]
    assert found == {"big net": {"failed": [2], "runs": 2}}
