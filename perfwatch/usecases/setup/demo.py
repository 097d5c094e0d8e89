"""The whole job, with the real commands, on a scratch repository."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from perfwatch.errors import InputError, UnavailableError
from perfwatch.history.git import complaint, run_git
from perfwatch.runners.ort.runner import channel_block
from perfwatch.usecases.setup.demo_model import make_model

_MARKER = ".perfwatch-demo"
_PLOT = "trend.png"
_OURS = (".git", ".perfwatch", "model.onnx", "trained.onnx", "perfwatch.toml", "README.md", _PLOT)
_SETTINGS = b"""\
[runner]
cache_dir = ".perfwatch/cache"
warmup_s = 0.1
duration_s = 0.25

[models.classifier]
onnx = "model.onnx"
backend = "onnxruntime"
reference = "trained.onnx"
"""


def show_demo(folder: Path, show: Callable[[str], None]) -> Path:
    """Returns the plot. The commands write straight to standard output and standard error."""
    has_blocked_layout = channel_block() is not None
    folder = folder.absolute()
    _clear(folder)
    scratch = _Scratch(folder, show)
    scratch.git("init", "-q")
    scratch.git("symbolic-ref", "HEAD", "refs/heads/main")
    commits = {
        "Add the classifier": {"perfwatch.toml": _SETTINGS, **_trained(make_model(blocks=4))},
        "Retrain with a block fewer": _trained(make_model(blocks=3, seed=1)),
        "Add a README": {"README.md": b"A scratch repository, made by `perfwatch demo`.\n"},
        "Use PReLU instead of ReLU": _trained(make_model(blocks=3, activation="PRelu", seed=1)),
    }
    for subject, files in commits.items():
        scratch.commit_and_run(subject, files)
    if not has_blocked_layout:
        show("# ONNX Runtime has no blocked layout on this CPU, so PReLU adds no reformats here.")
    scratch.perfwatch("compare", "HEAD~1", expect=1)
    pruned = make_model(blocks=2, activation="PRelu", seed=1)
    scratch.commit_and_run("Skip the last block to win the time back", {"model.onnx": pruned})
    scratch.perfwatch("compare", "HEAD~1", expect=1)
    scratch.perfwatch("trend", "-o", _PLOT)
    return folder / _PLOT


def _trained(model: bytes) -> dict[str, bytes]:
    return {"model.onnx": model, "trained.onnx": model}


def _clear(folder: Path) -> None:
    """Removes only what an earlier demo wrote."""
    if folder.exists() and not (folder / _MARKER).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and the demo did not make it. Name a new or an empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text("`perfwatch demo` made this folder, and may write it again.\n")
    for path in (folder / name for name in _OURS):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


class _Scratch:
    """Runs commands as on a fresh machine: the caller's history, git settings and CI event stay out."""

    def __init__(self, folder: Path, show: Callable[[str], None]) -> None:
        self._folder, self._show = folder, show
        foreign = ("PERFWATCH_", "GIT_", "GITHUB_", "GITLAB_", "CI_")
        inherited = (name for name in os.environ if name != "CI" and not name.startswith(foreign))
        self._environment = {
            **{name: os.environ[name] for name in inherited},
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }

    def commit_and_run(self, subject: str, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            (self._folder / name).write_bytes(content)
        self.git("add", "--force", *files)
        self._show(f"git commit -m {shlex.quote(subject)}")
        self.git("commit", "-q", "-m", subject)
        self.perfwatch("run")

    def git(self, *arguments: str) -> None:
        identity = ["-c", "user.name=perfwatch demo", "-c", "user.email=demo@perfwatch.invalid"]
        finished = run_git([*identity, *arguments], self._folder, env=self._environment)
        if finished.returncode:
            raise UnavailableError(f"{self._folder}: git failed. Try another folder.", complaint(finished))

    def perfwatch(self, *arguments: str, expect: int = 0) -> None:
        line = " ".join(["perfwatch", *arguments])
        self._show(line)
        command = [sys.executable, "-m", "perfwatch", *arguments]
        code = subprocess.run(command, cwd=self._folder, env=self._environment).returncode
        if code != expect:
            raise UnavailableError(
                f"`{line}` exited {code}, where the demo expects {expect}. See its output above."
            )
