"""The GitHub action's steps, a process each. Trouble in one becomes part of the verdict, not its end."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from perfwatch.errors import InputError
from perfwatch.gate.verdict import Comparison, Judgement, Verdict
from perfwatch.github.api import Api, ApiError
from perfwatch.github.commands import set_outputs
from perfwatch.github.event import WorkflowEvent, fetch_pull_request, read_event, read_job
from perfwatch.github.inputs import Inputs, read_inputs
from perfwatch.github.legs import RUNS_FOLDER, Leg, Problem, read_legs, shortfalls
from perfwatch.github.state import ActionState
from perfwatch.history.remotes.advice import NO_CHECKOUT_ADVICE
from perfwatch.runners.protocol import Say
from perfwatch.runs.run import digest
from perfwatch.usecases.action import bisecting, trying
from perfwatch.usecases.action.checkout import ActionCheckout, find_workspace, open_workspace
from perfwatch.usecases.share import transfer
from perfwatch.usecases.workspace import Workspace

_UNFINISHED = Problem("Measuring did not finish. See the log of the step Measure.")


@contextmanager
def _noting(problems: list[Problem], model: str | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        problems.append(Problem.of(error, model))


def start(say: Say) -> None:
    """Check the inputs, and pull, so that measuring can time the baseline's engine too."""
    inputs, event, job = read_inputs(), read_event(), read_job()
    if event.commented_on is not None:
        event = _as_checked_out(event, event.commented_on, inputs, say)
    folder = tempfile.mkdtemp(prefix="perfwatch-", dir=os.environ.get("RUNNER_TEMP"))
    state = ActionState(folder=folder, inputs=inputs, event=event, job=job)
    state.problems = [] if inputs.mode == "gather" else [_UNFINISHED]
    state.save()
    set_outputs({"folder": folder, "legs-pattern": f"{state.legs_prefix}-*", "legs-path": state.legs_folder})
    setbacks: list[Problem] = []  # judging tries again, and that attempt counts
    with _noting(setbacks):
        checkout = ActionCheckout(state, say)
        checkout.reach_target()
        if inputs.mode == "bisect":
            bisecting.fetch(checkout, say)
        elif inputs.mode != "gather" and not inputs.ingest:
            checkout.pull()
    for setback in setbacks:
        say(setback.why)


def _as_checked_out(event: WorkflowEvent, number: int, inputs: Inputs, say: Say) -> WorkflowEvent:
    """A comment's job is its pull request's once it checks out anything but the event's own commit."""
    workspace = find_workspace(inputs)
    if workspace.repository is None:
        raise InputError(
            f"On {event.name}, only git can tell which commit was checked out. {NO_CHECKOUT_ADVICE}"
        )
    head = workspace.commit()
    if head.sha == os.environ.get("GITHUB_SHA"):
        return event
    try:
        event = event.about(fetch_pull_request(Api.of_job(), number))
    except ApiError as error:
        say(
            f"The pull request could not be read ({error}), so {event.default_branch} is taken as its target."
        )
        event = msgspec.structs.replace(event, pull_request=number, target_branch=event.default_branch)
    is_trial_merge = head.parents[1:] == (event.proposed_sha,)
    return event if is_trial_merge else msgspec.structs.replace(event, proposed_sha=head.sha)


def measure(state: ActionState, say: Say) -> None:
    from perfwatch.usecases.measure.jobs import Request
    from perfwatch.usecases.measure.models import measure_models

    inputs = state.inputs
    problems: list[Problem] = []
    with _noting(problems):
        workspace = open_workspace(state)
        if target := state.event.target_branch:  # a suspect run is timed against the default baseline
            workspace.settings = msgspec.structs.replace(workspace.settings, main_branch=target)
        if state.event.name == "merge_group" and state.event.base_sha:
            workspace.queued_behind = {workspace.commit().sha: state.event.base_sha}
        if inputs.mode == "bisect":
            bisecting.search(state, workspace, say)
        elif inputs.mode == "try":
            problems += trying.experiment(state, workspace, say)
        elif inputs.ingest:
            problems += _ingest(workspace, Path(inputs.ingest), inputs.model, inputs.gpu, say)
        else:
            outcomes = measure_models(workspace, Request(model=inputs.model, gpu=inputs.gpu), say)
            problems += [
                Problem.of(outcome.error, outcome.model, inputs.gpu) for outcome in outcomes if outcome.error
            ]
    state.problems = problems
    state.save()


def _ingest(
    workspace: Workspace, folder: Path, model: str | None, gpu: str | None, say: Say
) -> list[Problem]:
    from perfwatch.usecases.measure.ingest import ingest

    exports = {model: folder} if model else {path.name: path for path in sorted(folder.glob("[!.]*/"))}
    if not (exports := {name: path for name, path in exports.items() if model or path.is_dir()}):
        raise InputError(
            f"{folder}: holds no folder for each model. Check the input `ingest`, "
            "or name the one model whose files it holds in the input `model`."
        )
    problems: list[Problem] = []
    for name, path in exports.items():
        with _noting(problems, name):
            for recorded in ingest(workspace, [path], name, gpu=gpu):
                for message in (f"Stored {recorded.run.label}.", *recorded.engine.hints):
                    say(message)
    return problems


def hand_on(state: ActionState) -> None:
    """A leg's part in place of `judge`: its runs and its problems, for the gathering job."""
    leg = Leg(key=state.key, job=state.job, problems=state.problems)
    with _noting(leg.problems):
        workspace = open_workspace(state)
        leg.commit = workspace.commit().sha
        with workspace.history() as history:
            runs = history.runs(commits=[leg.commit])
        leg.series = frozenset(digest(run.series) for run in runs if not run.pulled)
        leg.runs = transfer.push(
            workspace, str(state.legs_folder / leg.folder_name / RUNS_FOLDER), "HEAD"
        ).runs
    leg.problems = list(dict.fromkeys(leg.problems))
    leg.write(state.legs_folder)
    state.problems = leg.problems
    state.save()
    name = f"{state.legs_prefix}-{leg.folder_name}"
    set_outputs({"artifact-name": name, "artifact-path": state.legs_folder})


def conclude_search(state: ActionState, say: Say) -> None:
    """A bisection's part in place of `judge`. Its runs are recorded even where it was cut short."""
    if not state.event.is_proposal:
        with _noting(state.problems):
            ActionCheckout(state, say).push()
    bisecting.report(state)


def judge(state: ActionState, say: Say) -> None:
    """Compare, record whatever the verdict, and write the report."""
    problems, judgement, checkout = state.problems, Judgement.of([]), None
    with _noting(problems):
        checkout = ActionCheckout(state, say)
    if checkout:
        if state.inputs.mode == "gather":
            _gather(state, checkout)
        with _noting(problems):
            judgement = checkout.judge()
        with _noting(problems):
            state.model_files = _model_files(checkout.workspace)
        # A history that is never written would leave every later commit `new`, and green.
        if not state.event.is_proposal:
            with _noting(problems):
                checkout.push()
    judgement = _with_problems(judgement, problems)
    state.verdict = judgement.verdict
    state.save()
    _write_report(state, judgement, checkout.workspace if checkout else None, say)


def _gather(state: ActionState, checkout: ActionCheckout) -> None:
    legs, unreadable = read_legs(state.legs_folder)
    state.problems += unreadable + shortfalls(legs, state.inputs.needs, checkout.head.sha)
    for leg in legs:
        if leg.runs:
            with _noting(state.problems):
                runs = state.legs_folder / leg.folder_name / RUNS_FOLDER
                pulled = transfer.pull(checkout.workspace, str(runs), everything=True)
                state.problems += [Problem(f"{leg.title}: {message}") for message in pulled.damaged]


def _with_problems(judgement: Judgement, problems: list[Problem]) -> Judgement:
    """A model that failed to build is listed once, with the cause, and not again for having no run."""
    failed = {problem.model for problem in problems if problem.model}
    kept = [
        comparison
        for comparison in judgement.comparisons
        if comparison.result.head or comparison.result.gpu or comparison.result.model not in failed
    ]
    added = [Comparison(problem.as_result()) for problem in dict.fromkeys(problems)]
    notes = () if problems and not judgement.comparisons else judgement.verdict.notes
    return Judgement.of(added + kept, notes, judgement.verdict.notices)


def _model_files(workspace: Workspace) -> dict[str, str]:
    """Where to annotate each model: on its file if git has it, else on the settings that name it."""
    repository, files = workspace.repository, {}
    for name, model in workspace.settings.models.items():
        written = model.onnx or model.engine
        path = os.path.relpath(workspace.settings_dir / (written or ""), workspace.root)
        tracked = written and repository and repository.ask("ls-files", "--", f":(literal){path}")
        files[name] = Path(path if tracked else os.path.relpath(workspace.settings_path, workspace.root))
    return {name: path.as_posix() for name, path in files.items()}


def _write_report(state: ActionState, judgement: Judgement, workspace: Workspace | None, say: Say) -> None:
    folder, verdict = state.report_folder, judgement.verdict
    folder.mkdir(exist_ok=True)
    (folder / "verdict.json").write_bytes(msgspec.json.format(msgspec.json.encode(verdict)))
    set_outputs(
        {
            "verdict": verdict.verdict,
            "json": folder / "verdict.json",
            "report": folder,
            "artifact-name": f"perfwatch-report-{state.key}-{state.job.attempt}-{state.job.id}",
            "artifact-path": folder,
        }
    )
    setbacks: list[Problem] = []
    with _noting(setbacks):
        from perfwatch.views.html.comparison import comparison_page

        (folder / "index.html").write_text(comparison_page(judgement), encoding="utf-8")
        # A proposal's author is waiting, and the history is the main branch's story.
        if workspace and not state.event.is_proposal and any(result.base for result in verdict.results):
            from perfwatch.usecases.trends.report import write_report

            write_report(workspace, folder / "history", state.inputs.model, state.inputs.gpu)
    for setback in setbacks:
        say(f"The report is not whole: {setback.why}")


def legs_verdict(state: ActionState, uploaded: bool) -> Verdict | None:
    """What went wrong in a leg, if anything did."""
    lost = [] if uploaded else [Problem("This leg's runs could not be uploaded. See the step before.")]
    problems = state.problems + lost
    return Verdict.of(problem.as_result() for problem in problems) if problems else None
