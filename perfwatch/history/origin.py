"""Which CI event, if any, this process runs for."""

import os

from perfwatch.runs.run import LOCAL, PROPOSAL_EVENTS


def current_event() -> str:
    env = os.environ
    if event := env.get("GITHUB_EVENT_NAME"):
        return event
    # GitLab's merge requests, and Jenkins' and Buildkite's pull requests.
    if (
        env.get("CI_MERGE_REQUEST_IID")
        or env.get("CHANGE_ID")
        or env.get("BUILDKITE_PULL_REQUEST", "").isdigit()
    ):
        return "pull_request"
    if env.get("CI", "").lower() in ("", "0", "false") and "JENKINS_URL" not in env:
        return LOCAL
    return env.get("CI_PIPELINE_SOURCE") or "ci"


def in_ci() -> bool:
    return current_event() != LOCAL


def branch_from_ci() -> str | None:
    """CI often checks out a detached commit, and names the branch in a variable."""
    names = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH", "BRANCH_NAME")
    return next(filter(None, map(os.environ.get, names)), None) if in_ci() else None


def target_from_ci() -> str | None:
    """The branch that a pull request is to be merged into."""
    names = (
        "GITHUB_BASE_REF",
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
        "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
        "CHANGE_TARGET",
    )
    targets = filter(None, map(os.environ.get, names))
    return next(targets, None) if current_event() in PROPOSAL_EVENTS else None


def commit_from_ci() -> str | None:
    """For a checkout that is only an unpacked archive."""
    return os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")
