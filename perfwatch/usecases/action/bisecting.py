"""`mode: bisect`: each step's part, in place of measuring and judging one commit."""

from collections.abc import Callable

import msgspec

from perfwatch.gate.verdict import Verdict
from perfwatch.github.commands import set_outputs
from perfwatch.github.legs import Problem
from perfwatch.github.state import ActionState
from perfwatch.usecases.action.checkout import ActionCheckout
from perfwatch.usecases.share import transfer
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.verdict.bisection import headline


def fetch(checkout: ActionCheckout, say: Callable[[str], None]) -> None:
    """The commits, the tags and the runs, since the step that searches has no token."""
    if repository := checkout.workspace.repository:
        repository.fetch(
            *(["--unshallow"] if repository.is_shallow else []), checkout.head.sha, "refs/tags/*:refs/tags/*"
        )
    say(f"Pulled {transfer.pull(checkout.workspace, checkout.remote, everything=True).runs} run(s).")


def search(state: ActionState, workspace: Workspace, say: Callable[[str], None]) -> None:
    from perfwatch.usecases.bisect.search import BisectRequest, bisect
    from perfwatch.usecases.measure import jobs
    from perfwatch.views.html.comparison import comparison_page

    inputs = state.inputs
    models = jobs.Request(model=inputs.model, gpu=inputs.gpu)
    state.bisection, judgement = bisect(
        workspace, BisectRequest(inputs.good or "", rule=inputs.rule, models=models), say
    )
    if judgement:  # only this process has the engines
        state.report_folder.mkdir(exist_ok=True)
        (state.report_folder / "index.html").write_text(comparison_page(judgement), encoding="utf-8")


def report(state: ActionState) -> None:
    """The verdict is the job's own: whether the search came to an end. The commit's is in the JSON."""
    found, folder = state.bisection, state.report_folder
    results = [problem.as_result() for problem in state.problems]
    if found and not found.is_settled:
        results.append(Problem(f"{headline(found)}. {' '.join(found.notes)}").as_result())
    state.verdict = Verdict.of(results) if results else Verdict(verdict="pass", results=())
    state.save()
    folder.mkdir(exist_ok=True)
    (folder / "bisect.json").write_bytes(msgspec.json.format(msgspec.json.encode(found)))
    set_outputs(
        {
            "first-bad": (found and found.first_bad) or "",
            "json": folder / "bisect.json",
            "report": folder,
            "artifact-name": f"perfwatch-bisect-{state.key}-{state.job.attempt}-{state.job.id}",
            "artifact-path": folder,
        }
    )
