"""The steps inside those commands, for finding which one grew."""

from perfwatch.gate.explain.changes import explain_changes
from perfwatch.readers.export import read_export
from perfwatch.usecases.judge.compare import CompareRequest, compare
from perfwatch.usecases.workspace import Workspace
from tests.gate.test_baseline import failed


def test_matching_10000_renamed_layers(benchmark, exports):
    base, head = (read_export([folder]) for folder in exports(10_000))
    assert len(benchmark(explain_changes, base, head)) == 10_000


def test_replaying_10000_runs(benchmark):
    times = [1 + run % 7 / 1000 + (run >= 5000) for run in range(10_000)]
    assert benchmark(failed, times) == [5000]


def test_compare_without_start_up(benchmark, history):
    workspace = Workspace.discover(cwd=history(100).repo)
    assert benchmark(compare, workspace, CompareRequest("HEAD~1")).verdict.verdict == "pass"
