"""What a pytest-benchmark test times, as its commit's code tells."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

from perfwatch.history.git import Repository
from perfwatch.runs.stored import RunSummary

_SAYS_NOTHING = {"test", "bench", "benchmark", "speed", "perf", "latency", "time"}


def function_of(model: str) -> str:
    return re.split("/|::", model.partition("[")[0])[-1]


def may_be_same_test(repository: Repository, old: RunSummary, new: RunSummary) -> bool:
    """Unless their names share no word, and they are seen to time other functions."""
    if not _words_of(old).isdisjoint(_words_of(new)):
        return True
    before, after = _timed_by(repository, old), _timed_by(repository, new)
    if not (before and after and before.isdisjoint(after)):
        return True
    # The function may have been renamed with its test.
    is_gone = not any(python_files_with(repository, new.commit.sha, name) for name in before)
    return is_gone and not any(python_files_with(repository, old.commit.sha, name) for name in after)


def _words_of(test: RunSummary) -> set[str]:
    return set(function_of(test.series.model).lower().split("_")) - _SAYS_NOTHING


def python_files_with(repository: Repository, sha: str, word: str) -> set[str]:
    return {name for name in repository.files_with_word(sha, word) if name.endswith(".py")}


def _timed_by(repository: Repository, test: RunSummary) -> set[str]:
    """The names of the functions that it hands to `benchmark`, or calls in what it hands over."""
    sha, function = test.commit.sha, function_of(test.series.model)
    names: set[str] = set()
    for file in python_files_with(repository, sha, function):
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(repository.read_file(sha, repository.root / file) or b"")):
                if isinstance(node, ast.FunctionDef) and node.name == function:
                    names.update(_handed_over(node))
    return names


def _handed_over(test: ast.FunctionDef) -> Iterator[str]:
    inner = {node.name: node for node in test.body if isinstance(node, ast.FunctionDef)}
    for call in _calls_in(test):
        if call.args and ast.unparse(call.func) in ("benchmark", "benchmark.pedantic"):
            timed = call.args[0]
            callees = [own.func for own in _calls_in(inner.get(ast.unparse(timed), timed))] or [timed]
            yield from (ast.unparse(callee).rpartition(".")[2] for callee in callees)


def _calls_in(code: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(code) if isinstance(node, ast.Call))
