"""What many tests need: the shared recordings, scratch repositories, and the command line."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from perfwatch.cli.main import cli

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
PERFWATCH = [sys.executable, "-m", "perfwatch"]


def require(present, reason):
    """Skip a test that lacks something; under .ci/run, fail it."""
    if not present:
        (pytest.fail if os.environ.get("PERFWATCH_TESTS_STRICT") else pytest.skip)(reason)


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@contextmanager
def _inside(folder):
    before = Path.cwd()
    os.chdir(folder or before)
    try:
        yield
    finally:
        os.chdir(before)


def perfwatch(*arguments, cwd=None, env=None):
    """Run the command line in this process."""
    with _inside(cwd):
        result = CliRunner().invoke(cli, list(map(str, arguments)), env=env, catch_exceptions=False)
    return Finished(result.exit_code, result.stdout, result.stderr)


class Repo:
    """A real git repository on the branch `main`."""

    def __init__(self, path, init=True):
        self.path = Path(path)
        if init:
            self.path.mkdir(parents=True, exist_ok=True)
            self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        command = ["git", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.path, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self, message="change", files=None):
        """Commit `files` (name to text or bytes), and return the new commit's id."""
        for name, content in (files or {}).items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
            self.git("add", "--", name)
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def perfwatch(self, *arguments, env=None):
        return perfwatch(*arguments, cwd=self.path, env=env)
