"""Programs, really measured and gated: the camera example, and beside pytest-benchmark's own gate."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median

import pytest

from benchmarks.test_measuring import measure, repo  # noqa: F401
from tests.support import ROOT

# A slip that is easily made in each stage: the file, the text, and what takes its place.
SLIPS = {
    "preprocess": ("camera.py", '.convert("RGB")', '.convert("RGB").resize((1280, 960), Image.LANCZOS)'),
    "infer": ("export.py", '"bn1", stride=2)])', '"bn1", stride=1)])'),
    "postprocess": (
        "camera.py",
        "np.exp(logits) / np.exp(logits).sum()",
        "np.array([np.exp(logit) / np.exp(logits).sum() for logit in logits])",
    ),
}
TRIALS = 30
WORK = """
import numpy
factor, product = numpy.ones((2, 64, 64), "float32")
def work():
    for _ in range({}):
        numpy.matmul(factor, factor, out=product)
# {}
"""
GATED = {
    "bench.py": "import perfwatch\nfrom work import work\nperfwatch.benchmark(work)",
    "test_work.py": "from work import work\ndef test_work(benchmark):\n    benchmark(work)",
    "perfwatch.toml": f'rules.latency.threshold = "1.5%"\nmodels.work.command = "{sys.executable} bench.py"',
}
NEIGHBOUR = """
import random, sys, time
random.seed(sys.argv[1])
while True:
    time.sleep(random.uniform(0.2, 3))
    end = time.monotonic() + random.uniform(0.2, 3)
    while time.monotonic() < end:
        bytes(2**22)
"""


@pytest.mark.parametrize("stage", SLIPS)
def test_a_slip_in_each_stage_of_the_camera(show, repo, stage):  # noqa: F811
    files = {path.name: path.read_text() for path in (ROOT / "examples/camera").iterdir() if path.is_file()}
    good = repo.commit("the example", files)
    measure(repo)
    name, right, wrong = SLIPS[stage]
    assert right in files[name]
    repo.commit("notes", {"NOTES": "before"})
    guilty = repo.commit("the slip", {name: files[name].replace(right, wrong)})
    repo.commit("notes", {"NOTES": "after"})
    measure(repo)
    print(repo.perfwatch("compare", good, "--model", "camera").out)
    [result] = repo.perfwatch("compare", good, "--model", "camera", "--format", "json").json["results"]
    first = result["changes"][0]
    is_named = result["verdict"] == "fail" and first["head"] == [stage]
    if stage == "infer":
        is_named = is_named and bool(first["engine"]["causes"])
    show(f"a slip in the camera's {stage} is missed, or not first", not is_named, None, 0, "of 1")
    found = repo.perfwatch("bisect", good, "--model", "camera", "--format", "json")
    show("  bisect names another commit", found.json["first_bad"] != guilty, None, 0, "of 1")


@pytest.mark.parametrize("products", [100, 103])
def test_beside_pytest_benchmark_at_a_threshold_of_one_and_a_half_percent(show, repo, monkeypatch, products):  # noqa: F811
    """pytest-benchmark times for as long as perfwatch took in all, half of it for each commit."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def by_pytest(commit, seconds, *flags):
        repo.git("switch", "-q", "--detach", commit)
        command = [sys.executable, "-B", "-m", "pytest", "test_work.py", f"--benchmark-max-time={seconds}"]
        done = subprocess.run([*command, *flags], cwd=repo.path, capture_output=True, text=True)
        assert not done.returncode or "Performance has regressed" in done.stdout + done.stderr, done.stdout
        return "fail" if done.returncode else "pass"

    def trial(number):
        repo.git("switch", "-qc", f"change-{number}", main)
        change = repo.commit("a change", {"work.py": WORK.format(products, number)})
        began = time.monotonic()
        measure(repo)
        ours = repo.perfwatch("compare", "--format", "json").json
        seconds = time.monotonic() - began
        storage = repo.path / ".git" / change
        saved = f"--benchmark-storage={storage}"
        by_pytest(main, seconds / 2, saved, "--benchmark-autosave")
        # It takes only whole percentages, or else seconds.
        base_s = json.loads(next(storage.rglob("*.json")).read_text())["benchmarks"][0]["stats"]["median"]
        theirs = by_pytest(
            change,
            seconds / 2,
            saved,
            "--benchmark-compare",
            f"--benchmark-compare-fail=median:{0.015 * base_s:.9f}",
        )
        latency = ours["results"][0]["checks"][0]
        growth, limit = (latency[figure] / latency["base"] - 1 for figure in ("head", "limit"))
        print(
            f"{ours['verdict']} at {growth:+.1%}, limit {limit:+.1%}, in {seconds:.0f} s; theirs: {theirs}",
            flush=True,
        )
        return ours["verdict"], theirs, seconds

    with ExitStack() as neighbours:
        for seed in "12":
            neighbour = neighbours.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR, seed]))
            neighbours.callback(neighbour.kill)
        main = repo.commit("the base", GATED | {"work.py": WORK.format(100, "base")})
        measure(repo)
        ours, theirs, seconds = zip(*map(trial, range(TRIALS)), strict=True)
    right, allowed = ("pass", 0) if products == 100 else ("fail", 1)
    work = f"at 1.5%, a function with {products - 100}% more work does not {right}"
    show(work, TRIALS - ours.count(right), None, allowed, f"of {TRIALS}")
    show("  by pytest --benchmark-compare-fail", TRIALS - theirs.count(right), None, allowed, f"of {TRIALS}")
    print(f"each had {median(seconds):.0f} s in the median")
