"""`mode: try`: each step's part, in place of measuring and judging one commit."""

from collections.abc import Callable

import msgspec

from perfwatch.gate.verdict import Verdict
from perfwatch.github.commands import set_outputs
from perfwatch.github.legs import Problem
from perfwatch.github.state import ActionState
from perfwatch.usecases.workspace import Workspace


def experiment(state: ActionState, workspace: Workspace, say: Callable[[str], None]) -> list[Problem]:
    from perfwatch.usecases.experiment.experiment import TryRequest, try_variants
    from perfwatch.usecases.measure import jobs
    from perfwatch.views.experiment.plot import plot

    inputs = state.inputs
    vary = [line for line in (inputs.vary or "").splitlines() if line.strip()]
    request = TryRequest(jobs.Request(model=inputs.model, gpu=inputs.gpu), vary, inputs.builds, inputs.budget)
    state.experiment, failures = try_variants(workspace, request, say)
    plot(state.experiment, state.report_folder / "try.png")
    return [Problem.of(failure.error, failure.model, inputs.gpu) for failure in failures if failure.error]


def report(state: ActionState) -> None:
    """The verdict is the job's own: whether each model could be measured as it stands."""
    results, folder = [problem.as_result() for problem in state.problems], state.report_folder
    state.verdict = Verdict.of(results) if results else Verdict(verdict="pass", results=())
    state.save()
    folder.mkdir(exist_ok=True)
    (folder / "try.json").write_bytes(msgspec.json.format(msgspec.json.encode(state.experiment)))
    set_outputs(
        {
            "json": folder / "try.json",
            "report": folder,
            "artifact-name": f"perfwatch-try-{state.key}-{state.job.attempt}-{state.job.id}",
            "artifact-path": folder,
        }
    )
