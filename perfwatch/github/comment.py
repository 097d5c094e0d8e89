"""One comment on a pull request, updated in place."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from perfwatch.github.api import Api, ApiError

COMMENT_BYTES = 65_536 - 200  # GitHub's limit, less the marker


class Stamp(NamedTuple):
    """Who wrote a comment. The legs of a matrix that calls a reusable workflow share its key."""

    job: str = ""
    attempt: int = 0
    gpus: str = ""  # a digest; empty where the job measured nothing
    passed: bool = False


class _Written(NamedTuple):
    id: int
    run_number: int
    stamp: Stamp


class Comment(NamedTuple):
    repository: str
    pull_request: int
    key: str  # tells the gates of one pull request apart
    run_number: int
    markdown: str
    stamp: Stamp = Stamp()


def keep_comment(api: Api, comment: Comment) -> None:
    """Raises ApiError. A run that ends late leaves a later run's comment as it is."""
    issues = f"/repos/{comment.repository}/issues"
    listing = f"{issues}/{comment.pull_request}/comments"
    marker = re.compile(
        rf"<!-- perfwatch {comment.key} run (\d+) -->"
        r"(?:<!-- job (\w*) attempt (\d+) gpus (\w*) passed (\d) -->)?"
    )
    stamp = "<!-- job {} attempt {} gpus {} passed {:d} -->".format(*comment.stamp)
    body = {"body": f"<!-- perfwatch {comment.key} run {comment.run_number} -->{stamp}\n{comment.markdown}"}

    @cache
    def own_login() -> str | None:
        try:
            return str(api.send("GET", "/user")["login"])
        except ApiError as error:
            if error.wait_s is not None:
                raise
            return None  # an app's token, such as the workflow's own, has no user

    def is_ours(author: Any) -> bool:
        # Anyone can paste the marker. A deleted account's comment has no author.
        return bool(author) and (author["type"] == "Bot" or author["login"] == own_login())

    def written() -> Iterator[_Written]:
        for existing in api.listing(listing):
            marked = marker.match(existing.get("body") or "")
            if marked and is_ours(existing.get("user")):
                run, job, attempt, gpus, passed = marked.groups("")
                yield _Written(existing["id"], int(run), Stamp(job, int(attempt or 0), gpus, passed == "1"))

    def write() -> None:
        found = list(written())
        if any(written.run_number > comment.run_number for written in found):
            return
        if outdated := _outdated_by(comment, found):
            api.send("PATCH", f"{issues}/comments/{outdated.id}", body)
        else:
            api.send("POST", listing, body)

    api.persistently(write)


def _outdated_by(comment: Comment, found: list[_Written]) -> _Written | None:
    """Any of an earlier run may go. Of this run, one that may be another leg's failure must stay."""
    ours = comment.stamp

    def may_go(written: _Written) -> bool:
        if written.run_number < comment.run_number or written.stamp.job == ours.job:
            return True
        same_leg = written.stamp.gpus in (ours.gpus, "") or (written.stamp.passed and not ours.gpus)
        return same_leg and written.stamp.attempt < ours.attempt

    def distance(written: _Written) -> tuple[bool, ...]:
        # A failed job is the likelier one to be run again.
        return (
            written.stamp.job != ours.job,
            written.stamp.gpus != ours.gpus,
            bool(written.stamp.gpus),
            written.stamp.passed,
        )

    return min(filter(may_go, found), key=distance, default=None)
