"""What a model's first run on a device takes over from."""

import math
import re
from pathlib import Path

from msgspec.structs import replace

from perfwatch.backends import backend_named
from perfwatch.gate.policy import under_current_names
from perfwatch.gate.series.points import time_of
from perfwatch.gate.series.replay import Judged
from perfwatch.runners.command.file_kinds import is_called_input, may_be_data, may_hold_settings
from perfwatch.runs.stored import RunSummary
from perfwatch.settings.project import is_within
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.judge.benchmark_tests import function_of, may_be_same_test, python_files_with


def with_predecessors(ancestors: Ancestors, judged: Judged) -> Judged:
    """It may take over from another device's runs, or from a model or a test that is gone."""
    run = judged.point.run
    model, gpu, *_ = run.series
    if judged.cases or judged.measured.gone or ancestors.nearest(model, gpu):
        return judged
    at_head = [run, *ancestors.history.runs([ancestors.head.sha])]
    present = {other.series[:2] for other in at_head}
    gone = [other for other in ancestors.nearest(model, None) if other.series[:2] not in present]
    if not gone:
        at_baseline = ancestors.nearest(None, gpu)
        known = {other.series[:2] for other in at_baseline}
        newcomers = [other for other in at_head if other.series.gpu == gpu and other.series[:2] not in known]
        gone = [
            other
            for other in at_baseline
            if other.series[:2] not in present and _gave_way(ancestors, other, model, newcomers)
        ]
    return replace(judged, measured=replace(judged.measured, gone=gone))


def _gave_way(ancestors: Ancestors, earlier: RunSummary, model: str, newcomers: list[RunSummary]) -> bool:
    renamed = [
        run.series.model for run in newcomers if run.fingerprint and run.fingerprint == earlier.fingerprint
    ]
    if renamed and model not in renamed:
        return False
    workloads = [run for run in newcomers if is_within(run.series.model, earlier.series.model)]
    if workloads or is_deleted_test(ancestors, earlier):
        heirs = (
            workloads or _in_its_file(ancestors, earlier, newcomers) or _alike(ancestors, earlier, newcomers)
        )
        heirs = _with_its_command(ancestors, earlier, workloads) or heirs
        return bool(heirs) and min(heirs, key=lambda run: _distance(earlier, run)).series.model == model
    settings = under_current_names(ancestors.workspace.settings, ancestors.history.current_names)
    expected = settings.expected_models
    return bool(expected) and not any(is_within(earlier.series.model, name) for name in expected)


def _with_its_command(
    ancestors: Ancestors, whole: RunSummary, workloads: list[RunSummary]
) -> list[RunSummary]:
    """Of the workloads that a program was split into, those that run what it ran."""
    workspace, name = ancestors.workspace, whole.series.model
    before = workspace.settings_at(whole.commit.sha) if workloads else None
    if not (before and (old := before.models.get(name)) and old.command):
        return []
    new = (workspace.settings_at(ancestors.head.sha) or workspace.settings).models.get(name, old)
    same = {f"{name}/{own}" for own in new.workloads if new.for_workload(own).command == old.command}
    return [run for run in workloads if run.series.model in same]


def _in_its_file(ancestors: Ancestors, test: RunSummary, newcomers: list[RunSummary]) -> list[RunSummary]:
    """A test that gains a namesake is named with its file from then on."""
    repository, function = ancestors.workspace.repository, function_of(test.series.model)
    files = repository.files_with_word(test.commit.sha, function) if repository else ()
    return [
        run
        for run in newcomers
        if function_of(run.series.model) == function
        and any(
            f"/{file}".endswith("/" + run.series.model.partition("/")[2].partition("::")[0]) for file in files
        )
    ]


def _alike(ancestors: Ancestors, test: RunSummary, newcomers: list[RunSummary]) -> list[RunSummary]:
    repository = ancestors.workspace.repository
    return [run for run in newcomers if repository and may_be_same_test(repository, test, run)]


def _distance(test: RunSummary, newcomer: RunSummary) -> tuple[float, ...]:
    """One successor: at its shapes, of a test's own function and file, and else the nearest in time."""
    old, new, before, after = test.series.model, newcomer.series.model, time_of(test), time_of(newcomer)
    return (
        test.series.shapes != newcomer.series.shapes,
        function_of(old) != function_of(new),
        not function_of(new).startswith(function_of(old)),
        old.partition("[")[0] != new.partition("[")[0],
        abs(math.log(after / before)) if before and after else math.inf,
    )


def is_deleted_test(ancestors: Ancestors, earlier: RunSummary) -> bool:
    """Whether the head took a pytest-benchmark test out of its code. One that is only skipped is missed."""
    workspace, head, model = ancestors.workspace, ancestors.head.sha, earlier.series.model
    is_test = backend_named(earlier.backend_name).is_program and "/" in model
    repository = workspace.repository
    if not (is_test and repository) or model in workspace.settings.expected_models:
        return False
    suite, function, before = model.partition("/")[0], function_of(model), earlier.commit.sha
    others = [
        run.series.model for run in ancestors.history.runs([head]) if is_within(run.series.model, suite)
    ]
    if not others:
        return False
    was_in, is_in = (python_files_with(repository, commit, function) for commit in (before, head))
    if any(function_of(other) == function for other in others):  # it has other parameters now, or a namesake
        words = re.findall(r"\w+", model.partition("[")[2])
        naming = was_in.union(is_in, *(repository.files_with_word(before, word) for word in words))
        # Its cases may be the files of a folder, or the rows of one.
        changed = repository.changed_files(before, head)
        return any(name in naming or _may_list_cases(Path(name)) for name in changed)
    return len(is_in) < len(was_in)  # one that only moved is still written


def _may_list_cases(file: Path) -> bool:
    return may_be_data(file) or may_hold_settings(file) or is_called_input(file)
