"""Which test takes over from one that is gone, by ingested times."""

import json

import pytest

from tests.usecases.test_programs import results


def ingest(repo, path, times_ms, body="...", app=""):
    files = {"a.py": "", "b.py": "", "app.py": app}
    for name in times_ms:
        file, test = name.split("::")
        files[file] += f"def {test}(benchmark):\n {'...' if test == 'test_encode' else body}\n"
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


@pytest.mark.parametrize(
    ("test", "body", "app", "is_held"),
    [
        ("test_tokens", "benchmark(app.split, 1)", "resize = split = 1", False),
        ("test_tokens", "benchmark.pedantic(lambda: split(1))", "resize = split = 1", False),
        ("test_tokens", "def run(): split(1)\n benchmark(run)", "resize = split = 1", False),
        ("test_scaling", "benchmark(lambda: app.resize(1))", "resize = 1", True),
        ("test_scaling", "benchmark(app.scale, 1)", "scale = 1", True),
        ("test_quick_resize", "benchmark(app.split, 1)", "resize = split = 1", True),
    ],
)
def test_a_new_test_of_another_function_succeeds_none(repo, tmp_path, test, body, app, is_held):
    first = {"a.py::test_encode": 5, "a.py::test_resize": 1}
    ingest(repo, tmp_path / "times.json", first, "benchmark(app.resize, 1)", "resize = 1")
    ingest(repo, tmp_path / "times.json", {"a.py::test_encode": 5, f"a.py::{test}": 3}, body, app)
    assert results(repo)[f"speed/{test}"]["verdict"] == ("fail" if is_held else "new")
