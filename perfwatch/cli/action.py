"""`perfwatch action`: the steps of action.yml. Hidden, and no part of the stable interface."""

import os
import sys
from pathlib import Path

import click

from perfwatch.cli.common import note
from perfwatch.cli.judging import EXIT_CODES
from perfwatch.cli.main import debug_option
from perfwatch.errors import InputError
from perfwatch.github.commands import Annotation
from perfwatch.github.credentials import redacted
from perfwatch.github.state import ActionState
from perfwatch.usecases.action import steps, trying

_folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))


def _say(message: str) -> None:
    note(redacted(message))


@click.group("action", hidden=True)
@debug_option
def command() -> None:
    """The steps of the GitHub action, which read its inputs from the environment.

    \b
    Example:
      perfwatch action start
    """


@command.command()
def start() -> None:
    """Check the inputs, deepen the checkout and pull."""
    try:
        steps.start(_say)
    except InputError as error:
        click.echo(Annotation("error", str(error)).as_command())
        raise


@command.command()
@_folder_argument
def measure(folder: Path) -> None:
    """Run the models, or ingest their exports."""
    steps.measure(ActionState.load(folder), _say)


@command.command()
@_folder_argument
def judge(folder: Path) -> None:
    """Compare, push and write the report; in a leg of a matrix, pack the runs."""
    state = ActionState.load(folder)
    if state.inputs.mode == "measure":
        steps.hand_on(state)
    elif state.inputs.mode == "bisect":
        steps.conclude_search(state, _say)
    elif state.inputs.mode == "try":
        trying.report(state)
    else:
        steps.judge(state, _say)


@command.command()
@_folder_argument
def publish(folder: Path) -> None:
    """Show the verdict, and exit as `fail-on` says."""
    from perfwatch.github.publish import publish
    from perfwatch.views.experiment.terminal import render_experiment
    from perfwatch.views.text import terminal_width
    from perfwatch.views.verdict.bisection import render_bisection
    from perfwatch.views.verdict.terminal import render_verdict

    state, artifact_url = ActionState.load(folder), os.environ.get("ARTIFACT_URL")
    is_leg = state.inputs.mode == "measure"
    verdict = steps.legs_verdict(state, uploaded=bool(artifact_url)) if is_leg else state.verdict
    if verdict is None:
        note("The gathering job judges this leg's runs.")
        return
    if state.bisection:
        click.echo(render_bisection(state.bisection, terminal_width()))
    if state.experiment:
        click.echo(render_experiment(state.experiment, terminal_width()))
    if verdict.results or not (state.bisection or state.experiment):
        click.echo(render_verdict(verdict, terminal_width()))
    for annotation in publish(state, verdict, None if is_leg else artifact_url):
        click.echo(annotation.as_command())
    sys.exit(EXIT_CODES[verdict.verdict] if state.inputs.fails(verdict.verdict) else 0)
