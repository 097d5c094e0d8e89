"""`perfwatch process`."""

from pathlib import Path
from typing import get_args

import click

from perfwatch.cli.common import current_workspace, note
from perfwatch.views.text import printable


@click.command("process")
@click.argument("onnx", type=click.Path(path_type=Path))
@click.argument("outdir", type=click.Path(file_okay=False, path_type=Path))
@click.argument("trtexec_args", nargs=-1)
@click.option(
    "-b", "--build-engine", "build", is_flag=True, help="Build the engine. Default: all three steps."
)
@click.option("-p", "--profile-engine", "profile", is_flag=True, help="Profile the engine.")
@click.option("-d", "--draw-engine", "draw", is_flag=True, help="Draw its graph.")
@click.option("--print-only", is_flag=True, help="Print trtexec's command lines, and run nothing.")
def command(onnx: Path, outdir: Path, trtexec_args: tuple[str, ...], print_only: bool, **given: bool) -> None:
    """Build, profile and draw a model with trtexec, as TREx's `process` does.

    The files go to OUTDIR, under TREx's names. ONNX may also be a built engine.
    Write TRTEXEC_ARGS without their dashes, or after `--`.
    Nothing is stored in the history; `perfwatch ingest OUTDIR --model NAME` does that.

    \b
    Example:
      perfwatch process model.onnx out
      perfwatch process model.onnx out fp16 shapes=input:8x3x224x224
    """
    from perfwatch.errors import UnavailableError
    from perfwatch.runners.advice import NoBackendError
    from perfwatch.usecases.measure.process import ProcessStep, process

    steps = [step for step in get_args(ProcessStep) if given[step]] or get_args(ProcessStep)
    try:
        lines = process(current_workspace(), onnx, outdir, trtexec_args, steps, note, print_only)
    except NoBackendError as error:  # only trtexec writes these files
        raise UnavailableError(error.without_cpu_advice, error.outside) from error
    if not print_only:
        lines = [str(path) for path in sorted(outdir.iterdir()) if path.name.startswith(onnx.name)]
    for line in lines:
        click.echo(printable(line))
