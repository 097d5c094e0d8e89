"""The event that started the workflow, and the job that the action runs in."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from perfwatch.errors import InputError
from perfwatch.github.api import Api, ApiError
from perfwatch.runs.run import PROPOSAL_EVENTS

# These check out the default branch, whatever they are about, and hold a token that can write.
_REFUSED = ("pull_request_target", "workflow_run")


class _Tip(Struct):
    sha: str
    ref: str


class PullRequest(Struct):
    number: int
    base: _Tip
    head: _Tip


class _MergeGroup(Struct):
    base_sha: str
    base_ref: str


class _EventRepository(Struct):
    default_branch: str | None = None


class _Issue(Struct):
    number: int
    pull_request: dict[str, object] | None = None  # only links


class _Payload(Struct):
    issue: _Issue | None = None
    pull_request: PullRequest | None = None
    merge_group: _MergeGroup | None = None
    repository: _EventRepository | None = None
    before: str | None = None


class WorkflowEvent(Struct, frozen=True, kw_only=True):
    name: str
    default_branch: str | None = None
    pull_request: int | None = None
    commented_on: int | None = None  # a pull request, which the job need not have checked out
    source_branch: str | None = None
    proposed_sha: str | None = None  # the author's commit, not the trial merge
    target_branch: str | None = None  # of a pull request or a merge queue
    base_sha: str | None = None  # as the payload has it, which can lag behind git

    @property
    def is_proposal(self) -> bool:
        return self.name in PROPOSAL_EVENTS or self.pull_request is not None

    @property
    def variables(self) -> dict[str, str]:
        """A run takes its origin from these. A comment or a review must not make it the main branch's."""
        if self.pull_request is None or self.name in PROPOSAL_EVENTS:
            return {}
        branch = self.source_branch or f"pull/{self.pull_request}"
        return {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_HEAD_REF": branch}

    def about(self, pull: PullRequest) -> "WorkflowEvent":
        return msgspec.structs.replace(
            self,
            pull_request=pull.number,
            source_branch=pull.head.ref,
            proposed_sha=pull.head.sha,
            target_branch=pull.base.ref,
            base_sha=pull.base.sha,
        )


class WorkflowJob(Struct, frozen=True, kw_only=True):
    workflow: str
    name: str
    index: int  # in its matrix
    total: int
    run_number: int
    attempt: int
    run_url: str
    # In a reusable workflow, name and index are the same for every leg of the caller's matrix.
    id: str = ""
    cancelled: bool = False  # before the action began


def read_event() -> WorkflowEvent:
    name, path = _variable("GITHUB_EVENT_NAME"), Path(_variable("GITHUB_EVENT_PATH"))
    if name in _REFUSED:
        raise InputError(
            f"The action does not run on {name}, which is unsafe for a pull request's code and otherwise "
            "measures the wrong commit. Use pull_request."
        )
    try:
        payload = msgspec.json.decode(path.read_bytes(), type=_Payload)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: is no GitHub event ({error}). Run the job again.") from error
    default = payload.repository.default_branch if payload.repository else None
    if name == "schedule":
        default = default or os.environ.get("GITHUB_REF_NAME")
    if payload.pull_request:
        return WorkflowEvent(name=name, default_branch=default).about(payload.pull_request)
    if payload.issue and payload.issue.pull_request is not None:
        return WorkflowEvent(name=name, default_branch=default, commented_on=payload.issue.number)
    if group := payload.merge_group:
        target = group.base_ref.removeprefix("refs/heads/")
        return WorkflowEvent(name=name, default_branch=default, target_branch=target, base_sha=group.base_sha)
    before = payload.before if (payload.before or "").strip("0") else None  # zeros, for a new branch
    return WorkflowEvent(name=name, default_branch=default, base_sha=before)


def fetch_pull_request(api: Api, number: int) -> PullRequest:
    """As it is now. Raises ApiError."""
    path = f"/repos/{_variable('GITHUB_REPOSITORY')}/pulls/{number}"
    try:
        return msgspec.convert(api.persistently(lambda: api.send("GET", path)), PullRequest)
    except msgspec.ValidationError as error:
        raise ApiError(f"the answer is no pull request: {error}") from error


def read_job() -> WorkflowJob:
    server, repository, run = map(_variable, ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"))
    return WorkflowJob(
        workflow=_variable("GITHUB_WORKFLOW_REF").partition("@")[0],
        name=_variable("GITHUB_JOB"),
        index=int(os.environ.get("STRATEGY_INDEX") or 0),
        total=int(os.environ.get("STRATEGY_TOTAL") or 1),
        run_number=int(_variable("GITHUB_RUN_NUMBER")),
        attempt=int(_variable("GITHUB_RUN_ATTEMPT")),
        run_url=f"{server}/{repository}/actions/runs/{run}",
        id=os.urandom(4).hex(),
        cancelled=os.environ.get("JOB_STATUS") == "cancelled",
    )


def _variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    raise InputError(f"{name} is not set. This command is a step of the GitHub action; use that.")
