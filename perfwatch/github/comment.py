"""One comment on a pull request, updated in place."""

import re
from functools import cache
from typing import Any, NamedTuple

from perfwatch.github.api import Api, ApiError

COMMENT_BYTES = 65_536 - 100  # GitHub's limit, less the marker


class Comment(NamedTuple):
    repository: str
    pull_request: int
    key: str  # tells the gates of one pull request apart
    run_number: int
    markdown: str


def keep_comment(api: Api, comment: Comment) -> None:
    """Raises ApiError. A run that ends late leaves a later run's comment as it is."""
    issues = f"/repos/{comment.repository}/issues"
    listing = f"{issues}/{comment.pull_request}/comments"
    marker = re.compile(rf"<!-- perfwatch {comment.key} run (\d+) -->")
    body = {"body": f"<!-- perfwatch {comment.key} run {comment.run_number} -->\n{comment.markdown}"}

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

    def write() -> None:
        for existing in api.listing(listing):
            marked = marker.match(existing.get("body") or "")
            if marked and is_ours(existing.get("user")):
                if int(marked[1]) <= comment.run_number:
                    api.send("PATCH", f"{issues}/comments/{existing['id']}", body)
                return
        api.send("POST", listing, body)

    api.persistently(write)
