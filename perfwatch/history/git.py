"""Questions to the user's git repository. Only `fetch` writes to it."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path

from perfwatch.errors import InputError, UnavailableError
from perfwatch.runs.run import Commit

FULL_SHA = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LAST_STEP = re.compile(r"(.+)([~^])(\d{0,6})")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
SHALLOW_ADVICE = "Fetch more of it with `git fetch --unshallow`, or check out with `fetch-depth: 0`."


def run_git(
    arguments: Iterable[str], cwd: Path, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(["git", *arguments], cwd=cwd, input=stdin, capture_output=True, env=env)
    except FileNotFoundError as error:
        raise UnavailableError("git was not found. Install it and put it on PATH.") from error


def complaint(finished: "subprocess.CompletedProcess[bytes]") -> str:
    """What git said, on one line and without credentials."""
    return without_credentials(" ".join(finished.stderr.decode(errors="replace").split()))


def batch_objects(output: bytes) -> Iterator[tuple[str, bytes] | None]:
    """Each answer of `git cat-file --batch`: an object's id and content, or None where it has none."""
    position = 0
    while position < len(output):
        end = output.index(b"\n", position)
        header, position = output[position:end].split(), end + 1
        if header[-1].isdigit():
            size = int(header[-1])
            yield header[0].decode(), output[position : position + size]
            position += size + 1
        else:
            yield None


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root
        # In a job's container the checkout belongs to another user. Trust that one folder only, by naming
        # it: git checks the owner only of what it discovers, and before 2.38 ignores `-c safe.directory`.
        workspace = os.environ.get("GITHUB_WORKSPACE")
        trusted = workspace and root.is_relative_to(Path(workspace).resolve())
        self._options = [f"--git-dir={root / '.git'}", f"--work-tree={root}"] if trusted else []

    @classmethod
    def find(cls, start: Path) -> "Repository | None":
        return next((cls(folder) for folder in (start, *start.parents) if (folder / ".git").exists()), None)

    def git(self, *arguments: str, stdin: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        # Left to itself, rev-list writes each commit to the pipe on its own.
        env = {**os.environ, "GIT_FLUSH": "0"} if arguments[0] == "rev-list" else None
        return run_git([*self._options, "--no-optional-locks", *arguments], self.root, stdin, env)

    def ask(self, *arguments: str) -> str | None:
        """git's answer, or None where it says no."""
        finished = self.git(*arguments)
        return None if finished.returncode else finished.stdout.decode(errors="replace").strip()

    def _require(self, *arguments: str, stdin: bytes = b"") -> bytes:
        finished = self.git(*arguments, stdin=stdin)
        if finished.returncode:
            raise UnavailableError(
                f"{self.root}: `git {arguments[0]}` failed. Fix the checkout and retry.", complaint(finished)
            )
        return finished.stdout

    @cached_property
    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def commit(self, revision: str) -> Commit:
        """The commit that a revision names. Beyond a shallow clone's edge only its id is known."""
        return self.commits([revision])[0]

    def commits(self, revisions: list[str]) -> list[Commit]:
        found = self.find_commits(revisions)
        return [found[revision] or self._beyond_the_edge(revision) for revision in revisions]

    def find_commit(self, revision: str) -> Commit | None:
        """The commit, if its object is here."""
        return self.find_commits([revision])[revision]

    def find_commits(self, revisions: list[str]) -> dict[str, Commit | None]:
        found: dict[str, Commit | None] = dict.fromkeys(revisions)
        revisions = [revision for revision in found if revision.isprintable()]
        # A message search (`:/text`) would take a suffix for part of its text.
        names = (name if name.startswith(":/") else f"{name}^{{commit}}" for name in revisions)
        finished = self.git("cat-file", "--batch", stdin="".join(f"{name}\n" for name in names).encode())
        if finished.returncode:
            self._require("rev-parse", "--git-dir")
            failed = revisions[len(list(batch_objects(finished.stdout))) % len(revisions)]
            raise InputError(f"git cannot resolve {failed!r}. Name a commit.", complaint(finished))
        for revision, answer in zip(revisions, batch_objects(finished.stdout), strict=True):
            found[revision] = _parse_commit(*answer) if answer else None
        return found

    def _beyond_the_edge(self, revision: str) -> Commit:
        if not self.is_shallow:
            raise self._unknown(revision)
        if FULL_SHA.fullmatch(revision):
            return Commit(sha=revision)
        step = _LAST_STEP.fullmatch(revision)
        if not step:
            raise self._unknown(revision)
        commit, number = self.commit(step[1]), int(step[3] or 1)
        # `~3` takes the first parent three times, and `^3` the third parent once.
        for parent in [0] * number if step[2] == "~" else [number - 1]:
            if commit.committed_at is None:
                raise UnavailableError(f"{revision} lies beyond this shallow clone. {SHALLOW_ADVICE}")
            if not 0 <= parent < len(commit.parents):
                raise self._unknown(revision)
            commit = self.commit(commit.parents[parent])
        return commit

    def _unknown(self, revision: str) -> InputError:
        if revision == "HEAD":
            return InputError(f"{self.root} has no commit yet. Runs are stored by commit, so make one first.")
        return InputError(
            f"{revision!r} names no commit in {self.root}. Check it with `git log`, or fetch it."
        )

    def first_parents(self, sha: str, limit: int) -> list[Commit]:
        """The commit and its ancestors, as far as this clone has them. Their dates are left out."""
        listing = self.ask("rev-list", "--first-parent", f"--max-count={limit}", "--format=%P/%s", sha, "--")
        lines = listing.split("\n") if listing else []
        return [
            Commit(sha=header.removeprefix("commit "), parents=tuple(parents.split()), subject=subject)
            for header, (parents, _, subject) in zip(
                lines[::2], (line.partition("/") for line in lines[1::2]), strict=True
            )
        ]

    def commits_on_branches(self) -> set[str]:
        return set((self.ask("rev-list", "--branches", "--remotes") or "").split())

    def object_ids(self, names: Sequence[str]) -> list[str | None]:
        asked = "".join(f"{name}\n" for name in names).encode()
        answers = (
            self._require("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=asked)
            .decode()
            .splitlines()
        )
        return [answer if FULL_SHA.fullmatch(answer) else None for answer in answers]

    def merge_base(self, sha: str, refs: Iterable[str]) -> str | None:
        return self.ask("merge-base", sha, *refs)

    def branch(self) -> str | None:
        ref = self.ask("symbolic-ref", "-q", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def is_dirty(self) -> bool:
        return bool(self._require("status", "--porcelain", "--untracked-files=no"))

    def main_branch(self, configured: str | None) -> tuple[str | None, list[str]]:
        """The main branch's name, and its refs: the local one, and each remote's."""
        listing = self._require("for-each-ref", "--format=%(refname) %(symref)", "refs/heads", "refs/remotes")
        refs = dict(line.split(" ", 1) for line in listing.decode(errors="replace").splitlines())
        named = configured or refs.get("refs/remotes/origin/HEAD", "").removeprefix("refs/remotes/origin/")
        candidates = [named] if named else ["main", "master"]
        if not named and len(refs) == 1 and not self.ask("remote"):
            candidates.append(next(iter(refs)).removeprefix("refs/heads/"))
        for name in candidates:
            place = re.compile(rf"refs/(?:heads|remotes|remotes/[^/]+)/{re.escape(name)}")
            if present := [ref for ref in refs if place.fullmatch(ref)]:
                # A fork's upstream may call its main branch by another name.
                return name, present + [
                    target for target in refs.values() if target in refs and not configured
                ]
        return named or None, []

    def files(self, pattern: str, with_new: bool = False) -> list[str]:
        """The tracked ones that match, from the root. `with_new` adds those that are not ignored."""
        listed = self._require("ls-files", "-z", "--recurse-submodules", "--", pattern)
        if with_new:
            listed += self._require("ls-files", "-z", "--others", "--exclude-standard", "--", pattern)
        return [os.fsdecode(name) for name in listed.split(b"\0") if name]

    def files_with_word(self, sha: str, word: str) -> set[str]:
        """Those of a commit. Empty where git lacks it."""
        listed = self.git("grep", "-z", "-lIwF", "-e", word, sha, "--").stdout
        return {os.fsdecode(name).removeprefix(f"{sha}:") for name in listed.split(b"\0") if name}

    def changed_files(self, old: str, new: str) -> set[str]:
        """A file that moved is there under both names. Empty where git lacks either commit."""
        listed = self.git("diff-tree", "-r", "-z", "--name-only", old, new, "--").stdout
        return {os.fsdecode(name) for name in listed.split(b"\0") if name}

    def untracked_files(self) -> list[str]:
        """The ignored ones too."""
        return [
            os.fsdecode(name) for name in self._require("ls-files", "-z", "--others").split(b"\0") if name
        ]

    def ignored_files(self, pattern: str) -> list[str]:
        listed = self._require("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", pattern)
        return [os.fsdecode(name) for name in listed.split(b"\0") if name]

    def read_file(self, sha: str, path: Path) -> bytes | None:
        """A file of the work tree as it was at a commit; None if it was not there."""
        path = path.parent.resolve() / path.name
        if not path.is_relative_to(self.root):
            return None
        finished = self.git("cat-file", "blob", f"{sha}:{path.relative_to(self.root).as_posix()}")
        return None if finished.returncode else finished.stdout

    def fetch(self, *arguments: str) -> bool:
        """Fetch from origin, for instance `fetch("--deepen=50", sha)`. Says whether it worked."""
        self.__dict__.pop("is_shallow", None)
        return (
            self.ask("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin", *arguments)
            is not None
        )


def _parse_commit(sha: str, raw: bytes) -> Commit:
    # The object names its parents even in a shallow clone, where `git log` hides them.
    header, _, message = raw.decode(errors="replace").partition("\n\n")
    lines = header.split("\n")
    seconds = next(line.split()[-2] for line in lines if line.startswith("committer "))
    return Commit(
        sha=sha,
        parents=tuple(line.removeprefix("parent ") for line in lines if line.startswith("parent ")),
        committed_at=datetime.fromtimestamp(int(seconds), timezone.utc),
        subject=message.partition("\n")[0][:200],
    )
