"""A commit's files in a folder of their own, with its LFS files and submodules."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from perfwatch.errors import UnavailableError
from perfwatch.history.git import Repository, complaint, run_git

# A hook's environment points git at the user's checkout.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_HERE = "--work-tree=."  # a removed submodule's repository still names its old folder
# What the user's configuration says of their own checkout does not hold for this one.
_OWN = """
[core]
bare = false
sparseCheckout = false
splitIndex = false
fsmonitor = false
hooksPath = .git/hooks
[submodule]
recurse = false
"""
# A file that cannot be had stays a pointer, which matters only if a model needs it.
_LFS = """
[filter "lfs"]
process = git-lfs filter-process
[lfs]
skipdownloaderrors = true
"""


def check_out(repository: Repository, sha: str, tree: Path, say: Callable[[str], None]) -> None:
    """Make `tree` a repository at that commit, so that a `prepare` command can use git there.

    It borrows the objects and the configuration of the user's, whose index, refs and files stay as they are.
    """
    source = repository.root / (repository.ask(_HERE, "rev-parse", "--git-common-dir") or ".git")
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    environment |= {"GIT_LFS_SKIP_SMUDGE": "0", "GIT_TERMINAL_PROMPT": "0"}

    def git(*arguments: str) -> bytes:
        finished = run_git(arguments, tree, env=environment)
        if finished.returncode:
            raise UnavailableError(f"commit {sha[:7]} cannot be checked out.", complaint(finished))
        return finished.stdout

    tree.mkdir(parents=True, exist_ok=True)
    git("init", "--quiet", "--template=", f"--object-format={'sha1' if len(sha) == 40 else 'sha256'}")
    own = tree / ".git"
    (own / "objects/info/alternates").write_bytes(os.fsencode(source / "objects") + b"\n")
    if (source / "shallow").exists():
        shutil.copyfile(source / "shallow", own / "shallow")
    git("config", "lfs.storage", str(source / (repository.ask(_HERE, "config", "lfs.storage") or "lfs")))
    git("config", "include.path", str(source / "config"))
    with (own / "config").open("a", encoding="utf-8") as config:
        config.write(_OWN)
        if shutil.which("git-lfs"):
            config.write(_LFS)
    git("checkout", "--quiet", "--detach", sha)

    for path, pinned in _submodules(git("ls-tree", "-rz", sha)):
        try:
            if holder := _holder(repository, source, path, pinned):
                check_out(holder, pinned, tree / path, say)
            else:
                git("--literal-pathspecs", "submodule", "update", "--init", "--recursive", "--", path)
        except UnavailableError as error:  # the model may not need it
            say(f"going on without the submodule {path}: {error.for_log}")


def _submodules(listing: bytes) -> Iterator[tuple[str, str]]:
    for entry in listing.split(b"\0"):
        facts, _, path = entry.partition(b"\t")
        if facts.startswith(b"160000"):
            yield os.fsdecode(path), facts.split()[2].decode()


def _holder(repository: Repository, source: Path, path: str, sha: str) -> Repository | None:
    """The user's own copy of a submodule, which git keeps even after it is removed."""
    places = (Repository(place) for place in (repository.root / path, source / "modules" / path))
    return next(
        (holder for holder in places if holder.root.is_dir() and holder.ask(_HERE, "cat-file", "-t", sha)),
        None,
    )
