"""Write first settings and a GitHub workflow. Nothing that exists is touched."""

import os
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from perfwatch.backends import BACKENDS, DEFAULT_BACKEND, BackendName, backend_named
from perfwatch.errors import InputError, PerfwatchError
from perfwatch.github.workflow import PLACEHOLDER, installed_address, render_workflow
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.shapes import format_dims
from perfwatch.runners.build.source import declared_inputs
from perfwatch.runners.trtexec.program import find_trtexec
from perfwatch.settings.machine import MachineSettings
from perfwatch.settings.project import SETTINGS_FILE
from perfwatch.settings.toml import toml_key, toml_lines, toml_value
from perfwatch.usecases.setup.first_shapes import first_shapes
from perfwatch.usecases.setup.model_files import ModelFiles, find_models
from perfwatch.usecases.workspace import Workspace

WORKFLOW = Path(".github", "workflows", "perfwatch.yml")
_HEADER = """\
# perfwatch's settings. docs/settings.md in its repository lists them all.
{remote}
{main_branch}
[rules]
latency = {{ threshold = "5%" }}
"""
_REMOTE = 'remote = "git:perfwatch-data"  # the branch on origin that keeps the history'
_EXAMPLE = """\
# No model or engine was found. Describe each model like this:
#
# [models.resnet]
# onnx = "models/resnet.onnx"
# backend = "{backend}"
# prepare = "python export.py"  # only if the file is not in git
# shapes = {{ input = "8x3x224x224" }}
"""


class Setup(NamedTuple):
    written: list[Path]
    kept: list[Path]
    choices: list[str]  # what was decided for the user, and how to change it
    to_do: list[str]  # what only the user can settle


def init(workspace: Workspace, action: str | None = None, backend: BackendName | None = None) -> Setup:
    repository, setup = workspace.repository, Setup([], [], [], [])
    has_settings = os.path.lexists(workspace.settings_path)
    branch = _main_branch(workspace)
    action = action or installed_address() or PLACEHOLDER
    config = Path(os.path.relpath(workspace.settings_path, workspace.root)).as_posix()
    in_lfs = repository is not None and bool(repository.ask("ls-files", "--", ":(attr:filter=lfs)"))
    workflow = render_workflow(action, branch, in_lfs, None if config == SETTINGS_FILE else config)

    if has_settings:
        setup.kept.append(workspace.settings_path)
        if backend:
            setup.choices.append(
                f'--backend changed nothing. Set backend = "{backend}" for each model yourself.'
            )
    else:
        backend = backend or _installed_backend(workspace, setup.choices)
        _create(workspace.settings_path, _settings(workspace, branch, backend, setup), setup)
    path = workspace.root / WORKFLOW
    if os.path.lexists(path.with_suffix(".yaml")):
        setup.kept.append(path.with_suffix(".yaml"))
    elif _create(path, workflow, setup):
        if action == PLACEHOLDER:
            setup.to_do.append(f"Replace {PLACEHOLDER[:14]}… in {WORKFLOW} with perfwatch's address.")
        runner = (
            "an idle machine"
            if backend_named(backend).device == "CPU"
            else "a runner with a GPU and TensorRT"
        )
        setup.to_do.append(f"Check that `runs-on` in {WORKFLOW} picks {runner}.")
        setup.to_do.append("Make the jobs `Gate` and `Fork not measured` required checks.")
    if setup.written:
        setup.to_do.append("Commit the files and push. The main branch's first run becomes the baseline.")
    return setup


def _installed_backend(workspace: Workspace, choices: list[str]) -> BackendName:
    """Chosen once, and written down: no later command falls back on another."""
    if find_spec("tensorrt") and find_spec("cuda"):
        choices.append("Backend: tensorrt, which is installed here.")
        return "tensorrt"
    try:
        find_trtexec(MachineSettings(), workspace.root)
    except PerfwatchError:
        if not find_spec("onnxruntime"):
            choices.append(
                "Backend: tensorrt. No backend is installed here; `perfwatch doctor` says what to install."
            )
            return "tensorrt"
        choices += [
            "Backend: onnxruntime, which measures on the CPU, since TensorRT is not installed here.",
            f'If CI has a GPU, change it to backend = "tensorrt" in {workspace.settings_path.name}.',
        ]
        return "onnxruntime"
    choices.append(
        "Backend: trtexec, since TensorRT's Python package or perfwatch's `gpu` extra is not installed here."
    )
    return "trtexec"


def _create(path: Path, text: str, setup: Setup) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except FileExistsError:
        setup.kept.append(path)
        return False
    setup.written.append(path)
    return True


def _main_branch(workspace: Workspace) -> str:
    configured = workspace.settings.main_branch if workspace.settings_path.exists() else None
    repository = workspace.repository
    found = repository and (repository.main_branch(configured)[0] or repository.branch())
    return found or configured or "main"


def _settings(workspace: Workspace, branch: str, backend: BackendName, setup: Setup) -> str:
    main_branch = "" if branch in ("main", "master") else f"main_branch = {toml_value(branch)}\n"
    models = find_models(workspace.root)
    files = [model.path for model in models]
    ignored = _ignored(workspace, files)
    tables = [
        _table(name, model, workspace, backend, model.path in ignored, setup)
        for name, model in zip(_names(files, workspace.root), models, strict=True)
    ]
    if not tables:
        setup.to_do.append(f"Describe your models in {workspace.settings_path.name}; none was found.")
    # A remote that cannot be pulled would leave every first verdict `unjudged`.
    has_origin = bool(workspace.repository and workspace.repository.ask("remote", "get-url", "origin"))
    commands = ("doctor", "pull", "run", "compare") if has_origin else ("doctor", "run", "compare")
    setup.to_do.append(f"Try it here: {', '.join(f'`perfwatch {command}`' for command in commands)}.")
    if not has_origin:
        setup.to_do.append(f"Once git has an origin, uncomment `remote` in {workspace.settings_path.name}.")
    header = _HEADER.format(remote=_REMOTE if has_origin else f"# {_REMOTE}", main_branch=main_branch)
    return "\n".join([header, *(tables or [_EXAMPLE.format(backend=backend)])])


def _ignored(workspace: Workspace, files: list[Path]) -> set[Path]:
    if workspace.repository is None:
        return set()
    listed = b"".join(os.fsencode(file) + b"\0" for file in files)
    found = workspace.repository.git("check-ignore", "-z", "--stdin", stdin=listed).stdout
    return {Path(os.fsdecode(path)) for path in found.split(b"\0")}


def _names(files: list[Path], root: Path) -> list[str]:
    """The file's stem, or its whole path where two share one."""
    # The root itself may be a Triton model.
    paths = [file.relative_to(root.parent if file == root else root) for file in files]
    bare = [path if file.is_dir() else path.with_suffix("") for file, path in zip(files, paths, strict=True)]
    stems = Counter(path.name for path in bare)
    names = [path.name if stems[path.name] == 1 else path.as_posix() for path in bare]
    return [
        name if names.count(name) == 1 else path.as_posix() for name, path in zip(names, paths, strict=True)
    ]


def _table(
    name: str, model: ModelFiles, workspace: Workspace, backend: BackendName, ignored: bool, setup: Setup
) -> str:
    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, workspace.settings_dir)).as_posix()

    written = relative(model.path)
    lines = [f"[{toml_key('models', name)}]"]
    lines += toml_lines({key: relative(path) for key, path in model._asdict().items() if path})
    if not (BACKENDS[backend].runs_plans or model.onnx):
        backend = DEFAULT_BACKEND.name
        setup.choices.append(f"{name} is a TensorRT engine, so its backend is tensorrt and it needs a GPU.")
    lines.append(f'backend = "{backend}"')
    builds = not (model.engine and BACKENDS[backend].runs_plans)
    if builds and "precision" in BACKENDS[backend].honours:
        lines.append('# precision = "fp16"  # up to TensorRT 10; from 11 the ONNX file decides')
    if ignored:
        lines.append('# prepare = "python export.py"  # git ignores the file, so CI must make it')
        setup.to_do.append(f"Set `prepare` for {name}: git ignores {written}, so CI will not have it.")
    if builds and model.onnx:
        lines += _shapes(name, model.onnx, setup.to_do)
        lines.append(_reference(name, model.onnx, setup.choices))
    return "\n".join(lines) + "\n"


def _reference(name: str, file: Path, choices: list[str]) -> str:
    from perfwatch.runners.ort.runner import why_no_reference

    if why := why_no_reference(file):
        choices.append(f"{name} has no `reference`, since {why}. An .npz of its outputs can be one.")
        return '# reference = "expected.npz"  # the right outputs for `input_data`'
    return "reference = true  # hold the outputs to the ONNX file's own, run unoptimised on the CPU"


def _shapes(name: str, file: Path, to_do: list[str]) -> list[str]:
    try:
        inputs = declared_inputs(load_without_weights(file).graph)
    except InputError as error:
        to_do.append(str(error))
        return []
    dynamic = {key: declared for key, declared in inputs.items() if declared.is_dynamic}
    sizes = first_shapes({key: declared.axes for key, declared in dynamic.items()})
    entries = ", ".join(toml_lines({key: format_dims(dims or ("N", "N")) for key, dims in sizes.items()}))
    if any(declared.dims is None for declared in dynamic.values()):
        to_do.append(f"Set `shapes` for {name}, which does not say how many dimensions its inputs have.")
        return [f"# shapes = {{ {entries} }}  # TODO: a size for each N"]
    if any(-1 in (declared.dims or ())[1:] for declared in dynamic.values()):
        to_do.append(f"Check `shapes` for {name}. It has open dimensions, so these are a guess: {entries}")
        return [f"shapes = {{ {entries} }}  # a guess: use the sizes that you deploy"]
    return [f"shapes = {{ {entries} }}"] if dynamic else []
