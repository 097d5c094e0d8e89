"""A branch on origin as a remote.

All happens in a scratch repository, so the user's work tree, index and refs are never touched, and
a killed process leaves no lock behind. It is a partial clone that fetches only the objects asked for.
"""

import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from perfwatch.errors import InputError, UnavailableError
from perfwatch.history.git import Repository, batch_objects, complaint, run_git
from perfwatch.history.records import AMENDMENTS, SERIES
from perfwatch.history.remotes.advice import space_advice

_OLDEST_GIT = (2, 31)  # the first to take its config from variables
_PUSH_TRIES = 40
_REFUSALS_BELIEVED = 3
_FILES_A_COMMIT = 1000
# GitHub's codes for a ruleset and for a protected branch, and git's word for any hook's refusal.
_BROKE_A_RULE = re.compile(r"GH013|GH006|declined")
# How to reach origin, credentials included. actions/checkout ties its token to the checkout's own config.
_CONNECTION_CONFIG = r"^(http\.|credential\.|url\.|core\.sshcommand$|remote\.origin\.(url|pushurl|proxy)$)"
_OWN_CONFIG = {
    "fetch.negotiationAlgorithm": "noop",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "core.hooksPath": os.devnull,
    "push.gpgSign": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)


class BranchRemote:
    def __init__(self, repository: Repository, branch: str, scratch: Path) -> None:
        _require_recent_git(repository)
        self._ref = f"refs/heads/{branch}"
        if repository.ask("check-ref-format", self._ref) is None:
            raise InputError(f"git:{branch} is no valid branch. Use a name such as git:perfwatch-data.")
        self._name, self._root = f"git:{branch}", repository.root
        self._scratch_parent = scratch.parent
        self._env = _environment(repository, scratch)
        self._git(
            "init",
            "--quiet",
            "--bare",
            "--template=",
            f"--object-format={repository.ask('rev-parse', '--show-object-format')}",
        )
        self._objects: dict[str, str] = {}  # by path
        self._read: set[tuple[str, str]] = set()  # paths and blobs, which alone may be replaced
        self._tip: str | None = None
        self._refresh()

    def _try(self, *arguments: str, stdin: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        # From the user's root, since origin may be a path relative to it.
        return run_git(arguments, self._root, stdin, self._env)

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        finished = self._try(*arguments, stdin=stdin)
        if finished.returncode:
            said = complaint(finished)
            if advice := self._space_advice(said):
                raise UnavailableError(f"The remote {self._name} cannot be used. {advice}", said)
            raise UnavailableError(
                f"The remote {self._name} cannot be reached. Check that `git fetch origin` works here.", said
            )
        return finished.stdout

    def _space_advice(self, said: str) -> str | None:
        here = f"in {self._scratch_parent} (or set TMPDIR)"
        return space_advice(said, "on origin" if "remote:" in said else here)

    def _push_advice(self, said: str) -> str:
        if _BROKE_A_RULE.search(said):
            return (
                f"A ruleset, a branch protection or a hook forbids it. Exempt {self._ref} from that, "
                "or push with a token that may bypass it (the action's input `token`)."
            )
        return "Check that this job may write to the branch (`contents: write` on GitHub), then push again."

    def _fetch(self, names: Iterable[str], *options: str) -> None:
        if wanted := "".join(f"{name}\n" for name in names):
            quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no")
            self._git(
                "fetch", *quietly, "--filter=tree:0", *options, "--stdin", "origin", stdin=wanted.encode()
            )

    def _refresh(self) -> None:
        listed = (line.split() for line in self._git("ls-remote", "origin", self._ref).decode().splitlines())
        self._tip, self._objects = None, {}
        if not any(ref == self._ref for _, ref in listed):
            return
        self._fetch([f"+{self._ref}:refs/fetched"], "--depth=1")
        self._tip = self._git("rev-parse", "refs/fetched").decode().strip()
        tree = self._git("cat-file", "commit", self._tip).split()[1].decode()
        self._fetch([tree])
        self._objects = self._entries(tree)
        foreign = [name for name in self._objects if not name.upper().startswith(("README", ".GIT"))]
        if foreign and not {SERIES, AMENDMENTS} & set(self._objects):
            raise InputError(
                f"{self._name} holds other files than records. Name a branch of its own, "
                "such as git:perfwatch-data."
            )

    def _entries(self, tree: str) -> dict[str, str]:
        rows = (
            row.split("\t", 1)
            for row in self._git("ls-tree", "-z", tree).decode(errors="replace").split("\0")
            if row
        )
        return {name: kind_and_id.split()[2] for kind_and_id, name in rows}

    def folders(self) -> list[str]:
        return [path for path in self._objects if "/" not in path]

    def files(self, folders: Sequence[str]) -> list[str]:
        trees = {folder: self._objects[folder] for folder in folders if folder in self._objects}
        self._fetch(trees.values())
        found = {
            f"{folder}/{name}": blob
            for folder, tree in trees.items()
            for name, blob in self._entries(tree).items()
        }
        self._objects |= found
        return list(found)

    def read(self, paths: Sequence[str]) -> list[bytes]:
        blobs = [self._objects[path] for path in paths]
        self._fetch(blobs)
        self._read.update(zip(paths, blobs, strict=True))
        output = self._git("cat-file", "--batch", stdin="".join(f"{blob}\n" for blob in blobs).encode())
        contents = dict(filter(None, batch_objects(output)))
        return [contents[blob] for blob in blobs]

    def write(self, files: Iterable[tuple[str, bytes]]) -> None:
        remaining = iter(files)
        while batch := dict(islice(remaining, _FILES_A_COMMIT)):
            self._push(batch)

    def _push(self, files: dict[str, bytes]) -> None:
        """Never forced: whoever loses a race builds on the winner's commit and tries again."""
        refusals = 0
        for attempt in range(_PUSH_TRIES):
            present = set(self.files(sorted({path.partition("/")[0] for path in files})))
            missing = {
                path: content
                for path, content in files.items()
                if path not in present or (path, self._objects[path]) in self._read
            }
            if not missing:
                return
            self._git("fast-import", "--quiet", "--force", stdin=self._commit_of(missing))
            pushed = self._try("push", "--quiet", "--no-thin", "origin", f"refs/outgoing:{self._ref}")
            if pushed.returncode:
                time.sleep(random.uniform(0, min(0.2 * 2**attempt, 3)))
            tip = self._tip
            self._refresh()
            if not pushed.returncode:
                return
            refusals = refusals + 1 if self._tip == tip else 0
            if refusals == _REFUSALS_BELIEVED:
                break
        said = complaint(pushed)
        advice = self._space_advice(said) or self._push_advice(said)
        raise UnavailableError(
            f"The remote {self._name} refused the push. The runs are kept here. {advice}", said
        )

    def _commit_of(self, files: dict[str, bytes]) -> bytes:
        message = "Add perfwatch records [skip ci]\n"
        header = (
            f"reset refs/outgoing\ncommit refs/outgoing\ncommitter perfwatch <> {int(time.time())} +0000\n"
            f"data {len(message)}\n{message}" + (f"from {self._tip}\n" if self._tip else "")
        )
        entries = (
            f"M 100644 inline {path}\ndata {len(content)}\n".encode() + content + b"\n"
            for path, content in files.items()
        )
        return header.encode() + b"".join(entries)


def _require_recent_git(repository: Repository) -> None:
    version = re.search(r"(\d+)\.(\d+)", repository.ask("version") or "")
    if version and (int(version[1]), int(version[2])) < _OLDEST_GIT:
        raise UnavailableError(
            f"A branch as the remote needs git 2.31 or later, and this is {version[0]}. "
            "Install a newer one, or use a folder or S3 as the remote."
        )


def _environment(repository: Repository, scratch: Path) -> dict[str, str]:
    """Config travels in variables, so that no token is written to a file or shows in a process list."""
    listing = repository.git("config", "-z", "--show-scope", "--get-regexp", _CONNECTION_CONFIG).stdout
    fields = os.fsdecode(listing).split("\0")
    found = [(scope, *entry.partition("\n")) for scope, entry in zip(fields[::2], fields[1::2], strict=False)]
    urls = [value for _, key, _, value in found if key == "remote.origin.url"]
    if not urls:
        raise UnavailableError(
            f"{repository.root} has no remote named origin. Add one with `git remote add origin URL`."
        )
    config = list(_OWN_CONFIG.items())
    # git reads the system's and the user's files by itself, and would send a repeated header twice.
    config += [
        (key, value if has_value else "true")
        for scope, key, has_value, value in found
        if scope not in ("system", "global")
    ]
    if urls[0].startswith("file://") or not re.match(r"[^/]{2,}:", urls[0]):
        config.append(("remote.origin.uploadpack", "git -c uploadpack.allowFilter=true upload-pack"))

    env = {
        name: value
        for name, value in os.environ.items()
        if name not in (*_REPOSITORY_VARIABLES, "GIT_CONFIG_PARAMETERS")
    }
    env |= {"GIT_DIR": str(scratch), "GIT_CONFIG_COUNT": str(len(config))}
    env["LANGUAGE"] = "en"  # advice is chosen by git's words
    for index, (key, value) in enumerate(config):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    if not (sys.stdin and sys.stdin.isatty()):
        env["GIT_TERMINAL_PROMPT"] = "0"
    return env
