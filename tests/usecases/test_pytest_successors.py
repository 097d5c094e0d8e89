"""Which test takes over from one that is gone, by ingested times."""

import json

import pytest

from tests.usecases.test_programs import results


def ingest(repo, path, times_ms):
    files = {"a.py": "", "b.py": ""}
    for name in times_ms:
        file, test = name.split("::")
        files[file] += f"def {test}: ...\n"
    repo.commit(files=files)
    tests = [
        {"name": name.split("::")[1], "fullname": name, "stats": {"data": [ms / 1000] * 9}}
        for name, ms in times_ms.items()
    ]
    path.write_text(json.dumps({"benchmarks": tests}))
    assert repo.perfwatch("ingest", path, "--model", "speed", "--gpu", "T4").code == 0


@pytest.mark.parametrize(
    ("now", "failed"),
    [
        ({"a.py::test_decode[1]": 1, "a.py::test_decode[3]": 3}, []),
        ({"a.py::test_decode[1]": 2, "a.py::test_decode[3]": 6}, ["test_decode[1]"]),
        ({"a.py::test_decode[1]": 2, "a.py::test_quick": 1}, ["test_decode[1]"]),
        ({"a.py::test_decode": 1, "b.py::test_decode": 4}, []),
        ({"a.py::test_decode": 3, "b.py::test_decode": 1}, ["a.py::test_decode"]),
        ({"a.py::test_decode_short": 2, "a.py::test_quick": 1}, ["test_decode_short"]),
        ({}, []),
    ],
    ids=[
        "a larger case",
        "slower cases",
        "beside a new test",
        "a namesake",
        "slower beside one",
        "renamed",
        "deleted",
    ],
)
def test_only_a_tests_successor_is_held_against_it(repo, tmp_path, now, failed):
    ingest(repo, tmp_path / "times.json", {"a.py::test_encode": 5, "a.py::test_decode": 1})
    ingest(repo, tmp_path / "times.json", {"a.py::test_encode": 5, **now})
    red = {
        model: own["verdict"] for model, own in results(repo).items() if own["verdict"] not in ("pass", "new")
    }
    assert red == {f"speed/{test}": "fail" for test in failed}
