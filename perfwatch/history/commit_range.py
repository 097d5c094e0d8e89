"""The first-parent commits between two, the oldest first."""

from perfwatch.errors import InputError, UnavailableError
from perfwatch.history.git import SHALLOW_ADVICE, Repository
from perfwatch.runs.run import Commit


def commits_in(repository: Repository, written: str) -> list[Commit]:
    """`A..B` leaves A out. A revision alone is that commit and all before it, as in `git log`."""
    listing = repository.ask("rev-list", "--first-parent", "--reverse", "--end-of-options", written, "--")
    if listing is None and repository.is_shallow:
        raise UnavailableError(f"This shallow clone does not hold {written!r}. {SHALLOW_ADVICE}")
    if listing is None:
        raise InputError(f"{written!r} is no range of commits in {repository.root}. Write one as v1.0..main.")
    if not listing:
        raise InputError(f"{written!r} holds no commit. The older end comes first, as in v1.0..main.")
    return list(filter(None, repository.find_commits(listing.split()).values()))


def commits_after(repository: Repository, good: str, bad: str) -> list[str]:
    """Those of BAD's first parents that descend from GOOD, and BAD. None of them, where BAD does not."""
    line, descendants = (
        (repository.ask("rev-list", "--reverse", option, f"{good}..{bad}", "--") or "").split()
        for option in ("--first-parent", "--ancestry-path")
    )
    return list(filter(set(descendants).__contains__, line))
