"""The names of tests, from what pytest-benchmark itself writes."""

import json
import re
import subprocess
import sys

from perfwatch.readers.pytest_names import names_of

TESTS = """
from pathlib import Path
import pytest
CASES = {cases}
@pytest.mark.parametrize("case", CASES)
def test_plain(benchmark, case): benchmark(int)
@pytest.mark.parametrize("size", [1])
@pytest.mark.parametrize("scan", [Path(__file__).parent / "smith.dcm"], ids=lambda path: path.stem)
def test_own_ids(benchmark, scan, size): benchmark(int)
"""
CASES = (
    """[(1, 3), {"k": 5}, "fp16", "net.onnx", Path("smith.jpg"), "a/smith.wav", "b/smith.wav", "Zoë smith"]"""
)


def names(folder, cases):
    folder.mkdir()
    (folder / "test_speed.py").write_text(TESTS.format(cases=cases))
    flags = ["--benchmark-max-time=0.001", "--benchmark-json=all.json"]
    subprocess.run([sys.executable, "-m", "pytest", *flags], cwd=folder, check=True)
    return names_of(json.loads((folder / "all.json").read_text())["benchmarks"])


def test_a_name_outlasts_a_new_case_and_holds_no_samples_name_or_text(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which switches pytest-benchmark off
    before = names(tmp_path / "old", CASES)
    assert names(tmp_path / "new", f"[(2, 2)] + {CASES}") == ["test_plain[case=2x2]", *before]
    assert [re.sub("[0-9a-f]{8}", "#", name).removeprefix("test_plain") for name in before] == [
        *(
            "[case=1x3]",
            "[case=#]",
            "[fp16]",
            "[case=net.onnx]",
            "[case=#]",
            "[case=#]",
            "[case=#]2",
            "[case=#]",
        ),
        "test_own_ids[scan=#-1]",
    ]


def test_a_tests_own_id_holds_no_address_or_account():
    for case, row in (("smith@corp.example", {"n": 1}), ("4111111111111111", 4111111111111111)):
        [name] = names_of([{"name": f"test_row[{case}]", "params": {"row": row}}])
        assert re.fullmatch(r"test_row\[[0-9a-f]{8}\]", name)


def test_only_a_setting_stays_readable(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    private = [
        *("患者王伟确诊糖尿病", b'smith isn\'t "well"\n\xff', '{"name":"smith"}', "/data/patients/smith"),
        *("https://files.example/smith.jpg?sig=secret", "s3://bucket/smith.jpg"),
    ]
    found = names(tmp_path / "tests", repr([*private, "cuda:0", "google/vit-base"]))
    assert [re.sub(r"[0-9a-f]{8}\]\d?", "#]", name).removeprefix("test_plain") for name in found[:-1]] == [
        *["[case=#]"] * len(private),
        *("[cuda:0]", "[google/vit-base]"),
    ]
