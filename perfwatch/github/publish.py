"""Show a verdict on GitHub: the job's summary, annotations, and the pull request's comment."""

import os
from collections.abc import Iterator

from perfwatch.gate.verdict import Verdict
from perfwatch.github.annotations import annotate
from perfwatch.github.api import Api, ApiError
from perfwatch.github.commands import SUMMARY_BYTES, Annotation, write_summary
from perfwatch.github.comment import COMMENT_BYTES, Comment, Stamp, keep_comment
from perfwatch.github.credentials import redacted
from perfwatch.github.event import fetch_pull_request
from perfwatch.github.state import ActionState
from perfwatch.runs.run import digest
from perfwatch.views.experiment.markdown import render_experiment_markdown
from perfwatch.views.verdict.bisection import headline, render_bisection_markdown
from perfwatch.views.verdict.markdown import render_markdown
from perfwatch.views.verdict.wording import short_commit


def publish(state: ActionState, verdict: Verdict, report_url: str | None) -> Iterator[Annotation]:
    """Yields what to print, the comment's trouble last: nothing that befalls the comment costs the rest."""
    if found := state.bisection:
        write_summary(render_bisection_markdown(found, SUMMARY_BYTES // 2) + "\n")
        yield Annotation("notice", f"{headline(found)}.")
    if not (found and verdict.verdict == "pass"):
        write_summary(_markdown(state, verdict, report_url, SUMMARY_BYTES // (2 if found else 1)))
    yield from annotate(verdict, state.inputs, state.model_files)
    if (
        state.event.pull_request is None
        or not state.inputs.comment
        or state.inputs.mode in ("measure", "bisect")
    ):
        return
    comment = Comment(
        os.environ["GITHUB_REPOSITORY"],
        state.event.pull_request,
        state.key,
        state.job.run_number,
        _markdown(state, verdict, report_url, COMMENT_BYTES),
        _stamp(state, verdict),
    )
    try:
        api = Api.of_job()
        # A job that ran out of time counts as cancelled too, and its "no verdict" is news.
        if (
            state.was_cancelled
            and fetch_pull_request(api, comment.pull_request).head.sha != state.event.proposed_sha
        ):
            yield Annotation("notice", "A newer commit cancelled this run, so the comment is left as it is.")
        else:
            keep_comment(api, comment)
    except ApiError as error:
        message = redacted(f"No comment was written ({error}). The verdict is in the job's summary.")
        if error.status in (403, 404) and error.wait_s is None:
            need = "A comment needs `pull-requests: write`, which a fork's pull request does not get."
            yield Annotation("notice", f"{message} {need}")
        else:
            yield Annotation("warning", message)


def _stamp(state: ActionState, verdict: Verdict) -> Stamp:
    gpus = sorted({result.gpu for result in verdict.results if result.head and result.gpu})
    measured = gpus and state.inputs.mode != "gather"
    passed = verdict.verdict in ("pass", "new")
    return Stamp(state.job.id, state.job.attempt, digest(gpus)[:12] if measured else "", passed)


def _markdown(state: ActionState, verdict: Verdict, report_url: str | None, limit: int) -> str:
    parts = [f"[Report]({report_url})"] if report_url else []
    parts.append(f"[Run]({state.job.run_url})")
    if state.event.proposed_sha:
        parts.append(f"For {short_commit(state.event.proposed_sha)}")
    if verdict.verdict in ("fail", "unjudged") and not state.inputs.fails(verdict.verdict):
        parts.append(f"`fail-on: {state.inputs.fail_on}` lets the job pass")
    footer = f"\n\n{' · '.join(parts)}\n"
    room = limit - len(footer.encode())
    if state.experiment:  # it has each model's failure too
        return render_experiment_markdown(state.experiment, room) + footer
    return render_markdown(verdict, room) + footer
