"""The commands that a failure advises. Each has all the flags that it needs to be run as printed."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from msgspec.structs import replace

from perfwatch.backends import backend_named
from perfwatch.engine.derive import Engine
from perfwatch.engine.measurement import Measurement
from perfwatch.errors import InputError, UnavailableError
from perfwatch.gate.policy import Overrides
from perfwatch.gate.verdict import Comparison, Result
from perfwatch.history.ancestry import commits_after
from perfwatch.metrics import RULES
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.project import Settings
from perfwatch.usecases.judge.ancestors import Ancestors, default_start
from perfwatch.usecases.workspace import Workspace

if TYPE_CHECKING:
    from perfwatch.usecases.judge.compare import CompareRequest

_SHORT_SHA = 10


def with_commands(comparison: Comparison, ancestors: Ancestors, request: "CompareRequest") -> Comparison:
    """For a result of `compare`."""
    result, workspace = comparison.result, ancestors.workspace
    if result.verdict != "fail":
        return comparison
    if comparison.head:
        advice = _bisect_advice(ancestors, result, comparison.head.measurement, request.overrides)
        result = replace(result, notes=(*result.notes, *advice))
    result = with_try_command(result, comparison.head, workspace.settings, workspace)
    arguments = _revisions(ancestors)
    for flag, name in (("--model", request.model), ("--gpu", request.gpu)):
        if name:
            arguments += [flag, name]
    for rule, given in request.overrides.items():
        for flag, value in (("--threshold", given.threshold), ("--level", given.level)):
            if value:
                arguments += [flag, f"{rule}={value}"]
    return _with_accept_command(comparison._replace(result=result), workspace, arguments)


def with_accept_command_at(comparison: Comparison, workspace: Workspace, sha: str) -> Comparison:
    """For a commit in the history, which the reader has not checked out."""
    return _with_accept_command(comparison, workspace, [sha[:_SHORT_SHA]])


def with_try_command(
    result: Result, head: Engine | None, settings: Settings, workspace: Workspace | None = None
) -> Result:
    if result.verdict != "fail" or head is None:
        return result
    from perfwatch.gate.experiment.remedies import arguments_for

    if (arguments := arguments_for(result, head)) is None:
        return result
    name, measured = settings.table_of(result.model or ""), head.measurement
    model = settings.models.get(name, ModelSettings())
    is_built_here = model.onnx and not (model.engine and backend_named(measured.backend).runs_plans)
    file = None if is_built_here else _tracked_model(workspace, name) or "MODEL.onnx"
    words = ["try", file] if file else ["try"]
    if name:
        words += ["--model", name, *_backend_flag(model, measured)]
    words += _shapes_flag(workspace, model, file, measured)
    return replace(result, try_command=_command(workspace, words + arguments))


def _with_accept_command(comparison: Comparison, workspace: Workspace, arguments: list[str]) -> Comparison:
    """A budget has no allowance: it is changed in the settings."""
    if comparison.result.verdict != "fail" or not any(
        map(comparison.allowances.get, _failed(comparison.result))
    ):
        return comparison
    command = _command(workspace, ["accept", *arguments]) + ' --reason "…"'
    return comparison._replace(result=replace(comparison.result, accept_command=command))


def _revisions(ancestors: Ancestors) -> list[str]:
    """Those that `accept` would not choose by itself."""
    workspace, head, base = ancestors.workspace, ancestors.head, ancestors.named
    if workspace.repository is None:
        return [head.sha, "--base", base] if base else [head.sha]
    words = [] if workspace.commit().sha == head.sha else [head.sha[:_SHORT_SHA]]
    with suppress(UnavailableError):
        if base and base == default_start(workspace, ancestors.history, head).sha:
            return words
    if base:  # git cannot complete the id of a commit that a shallow clone lacks
        words += ["--base", base[:_SHORT_SHA] if workspace.repository.find_commit(base) else base]
    return words


def _bisect_advice(
    ancestors: Ancestors, result: Result, measured: Measurement, overrides: Overrides
) -> Iterator[str]:
    """For a failure over commits that nobody measured."""
    workspace, head, base = ancestors.workspace, ancestors.head, result.base and result.base.commit
    failed, name = _failed(result), result.model or ""
    if not (failed and base and workspace.repository) or base in (head.sha, *head.parents[:1]):
        return
    between = commits_after(workspace.repository, base, head.sha)[:-1]
    unmeasured = set(between) - {run.commit.sha for run in ancestors.history.runs(between, name, result.gpu)}
    # A shallow clone may not reach the baseline, and then cannot count them.
    if not unmeasured and (between or not workspace.repository.is_shallow):
        return
    words = ["bisect", base[:_SHORT_SHA], head.sha[:_SHORT_SHA], "--model", name]
    if (rule := failed[0]) != "latency":
        words += ["--rule", rule]
    if (given := overrides.get(rule)) and given.threshold:
        words += ["--threshold", f"{rule}={given.threshold}"]
    settings = workspace.settings
    model = settings.models.get(settings.table_of(name), ModelSettings())
    file = None if model.is_measured else _tracked_model(workspace, name) or "PATH"
    if file:
        words += ["--onnx", file]
    words += _backend_flag(model, measured) + _shapes_flag(workspace, model, file, measured)
    if (
        result.gpu
        and result.gpu != ancestors.history.current_names(None, settings.gpu or measured.device.name)[1]
    ):
        words += ["--gpu", result.gpu]
    count = f"{len(between) + 1} commits" if between else "the commits since the baseline"
    yield f"`{_command(workspace, words)}` finds which of {count} is the cause."


def _failed(result: Result) -> list[str]:
    return [check.rule for check in result.checks if check.status == "fail" and check.rule in RULES]


def _command(workspace: Workspace | None, words: list[str]) -> str:
    for flag, path in workspace.named_files.items() if workspace else ():
        words = [*words, flag, os.path.relpath(path)]
    return shlex.join(["perfwatch", *words])


def _tracked_model(workspace: Workspace | None, name: str) -> str | None:
    """`run FILE` names a model after its file, which a run does not record."""
    if not (workspace and workspace.repository):
        return None
    listed = (workspace.repository.ask("ls-files", "-z", "--", "*.onnx") or "").split("\0")
    files = [file for file in listed if file and PurePosixPath(file).stem == name]
    return os.path.relpath(workspace.root / files[0]) if len(files) == 1 else None


def _backend_flag(model: ModelSettings, measured: Measurement) -> list[str]:
    backend = backend_named(measured.backend).name
    return [] if backend == model.backend else ["--backend", backend]


def _shapes_flag(
    workspace: Workspace | None, model: ModelSettings, file: str | None, measured: Measurement
) -> list[str]:
    """Where the run's shapes came from the command line."""
    from perfwatch.readers.shapes import format_dims

    graph = measured.model_graph
    if graph is None or model.workloads:
        return []
    inputs = {name: format_dims(dims) for name, dims in graph.inputs.items() if dims}
    sizes = inputs | {name: str(size) for name, size in graph.dimensions.items()}
    sets = model.shapes if isinstance(model.shapes, list) else [model.shapes or model.opt_shapes]
    if any(
        shapes and all(sizes.get(key, str(size)) == str(size) for key, size in shapes.items())
        for shapes in sets
    ):
        return []
    if graph.label:
        return ["--shapes", graph.label.replace(", ", ",")]
    if workspace and _is_dynamic(Path(file) if file else workspace.settings_dir / (model.onnx or "")):
        return ["--shapes", ",".join(f"{name}:{dims}" for name, dims in inputs.items())]
    return []


def _is_dynamic(onnx: Path) -> bool:
    from perfwatch.readers.onnx.model import has_open_inputs

    try:
        return has_open_inputs(onnx)
    except InputError:  # `prepare` may not have made it here
        return False
