"""Check that this machine has what its settings need, and say how to fix what it lacks."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from perfwatch.backends import BACKENDS, BackendName
from perfwatch.errors import InputError, PerfwatchError, UnavailableError, explained
from perfwatch.gate.policy import Policy
from perfwatch.history.git import run_git
from perfwatch.runners.advice import NoBackendError
from perfwatch.runners.build.cache import cache_folder
from perfwatch.runners.build.recipe import read_recipe
from perfwatch.runners.build.source import MissingFileError
from perfwatch.runners.build.unwrap import split, unwrap
from perfwatch.runners.child import checkup, tasks
from perfwatch.runners.child.isolation import run_isolated
from perfwatch.runners.child.reference import check_reference
from perfwatch.runners.protocol import Job, Reporter
from perfwatch.settings.model import ModelSettings
from perfwatch.settings.project import Settings
from perfwatch.usecases.measure.jobs import Request, choose_jobs
from perfwatch.usecases.workspace import Workspace

_LIMIT_S = 120.0
DiagnosisStatus = Literal["ok", "warn", "fail"]


class Diagnosis(Struct, frozen=True):
    name: str
    status: DiagnosisStatus  # `warn` where the settings do not need it
    detail: str


def examine(workspace: Workspace, backend: BackendName | None = None) -> Iterator[Diagnosis]:
    """`backend` is used instead of each model's own, as in `run`."""
    settings, job = usable_settings(workspace), blank_job(workspace)
    has_files = any(model.is_measured for model in settings.models.values())
    models = choose_jobs(workspace, Request(backend=backend)) if has_files else []
    yield _with_models(_try("settings", lambda: _settings(workspace)), models)
    backends = {model_job.model.backend for model_job in models}
    if backend or not settings.models:
        backends = {backend or job.model.backend}

    def isolated(check: Callable[[Job, Reporter], Iterator[str]]) -> Callable[[], str]:
        return partial(_ask_machine, check, job)

    yield _try("git", lambda: _git(workspace))
    yield _try("database", lambda: _database(workspace))
    yield _try("cache", lambda: _writable(job.cache_dir, "Set PERFWATCH_CACHE_DIR."), bool(backends))
    uses_gpu = any(BACKENDS[name].device == "GPU" for name in backends)
    if uses_gpu:
        yield _try("driver", isolated(checkup.driver), needed=False)
    needed = {check for name in backends for check in BACKENDS[name].needs}
    for name, check in checkup.CHECKS.items():
        if uses_gpu or name in needed:
            yield _try(name, isolated(check), name in needed)
    yield _try("Graphviz", _graphviz, needed=False)


def usable_settings(workspace: Workspace) -> Settings:
    try:
        return workspace.settings
    except (PerfwatchError, OSError):
        return Settings()


def latency_threshold(workspace: Workspace) -> float:
    return Policy.of(usable_settings(workspace), None, None).rules["latency"].threshold


def blank_job(workspace: Workspace) -> Job:
    machine = usable_settings(workspace).runner
    folder = workspace.settings_dir if workspace.settings_dir.is_dir() else workspace.root
    cache_dir = cache_folder(machine, folder)
    return Job(name="doctor", model=ModelSettings(), machine=machine, folder=folder, cache_dir=cache_dir)


def _try(name: str, check: Callable[[], str], needed: bool = True) -> Diagnosis:
    try:
        return Diagnosis(name, "ok", check())
    except (PerfwatchError, OSError) as error:
        return Diagnosis(name, "fail" if needed else "warn", _cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, NoBackendError):
        error = UnavailableError(error.without_cpu_advice, error.outside)
    return explained(error).for_log


def _settings(workspace: Workspace) -> str:
    models = workspace.settings.models
    if not workspace.settings_path.exists():
        return "none, so the defaults are used; `perfwatch init` writes some"
    return f"{workspace.settings_path}: {', '.join(models) or 'no models'}"


def _with_models(settings: Diagnosis, jobs: Sequence[Job]) -> Diagnosis:
    """Adds a line for each model that could not be measured as it is set."""
    for job in jobs:
        try:
            _check_model(job)
        except (PerfwatchError, OSError) as error:
            cause, fails = (
                _cause(error),
                isinstance(error, InputError | OSError),
            )  # else the GPU's own check fails
            if isinstance(error, MissingFileError) and job.model.prepare:
                cause, fails = "not checked, since `prepare` has not made its files yet.", False
            status: DiagnosisStatus = "fail" if fails or settings.status == "fail" else "warn"
            settings = Diagnosis(settings.name, status, f"{settings.detail}\n{job.name}: {cause}")
    return settings


def _git(workspace: Workspace) -> str:
    version = run_git(["--version"], workspace.root).stdout.decode(errors="replace").strip()
    return f"{version.removeprefix('git version ')}, HEAD at {workspace.commit().sha[:7]}"


def _database(workspace: Workspace) -> str:
    _writable(workspace.db_path, "Fix its permissions, or choose another with --db.")
    if not workspace.db_path.exists():
        return f"{workspace.db_path}, to be made by the first run"
    with workspace.history():
        return f"{workspace.db_path}, {workspace.db_path.stat().st_size / 2**20:.1f} MiB"


def _writable(path: Path, remedy: str) -> str:
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise UnavailableError(f"{path} cannot be written. {remedy}")
    return str(path)


def _graphviz() -> str:
    if not shutil.which("dot"):
        raise UnavailableError(
            "`dot` is missing, so graphs are not drawn. Install it: `apt install graphviz`."
        )
    finished = subprocess.run(["dot", "-V"], capture_output=True, text=True, errors="replace")
    if finished.returncode:
        raise UnavailableError(f"`dot -V` failed: {finished.stderr.strip()} Install Graphviz again.")
    return finished.stderr.strip().rpartition("version ")[2]


def _ask_machine(check: Callable[[Job, Reporter], Iterator[str]], job: Job) -> str:
    return "".join(run_isolated(check, job, _LIMIT_S, lambda step: None))


def _check_model(job: Job) -> None:
    """Raises as `run` would. It does not run `prepare`."""
    for written in filter(None, (job.prebuilt_engine or job.model.onnx, job.model.onnx)):
        if not (path := job.path(str(written))).exists():
            raise MissingFileError(f"{path}: no such file. Check the path, or set `prepare` to make it.")
    for part in split(job):
        unwrapped = unwrap(part, lambda note: None, partial(_ask_machine, tasks.compute_capability, part))
        read_recipe(unwrapped)
        check_reference(unwrapped)
