from pathlib import Path
from typing import Any

import click

from perfwatch.cli.common import current_workspace, note, series_options
from perfwatch.cli.judging import judging_options, rule_overrides, show_and_exit


@click.command("compare")
@click.argument("base", required=False)
@click.argument("head", default="HEAD")
@series_options
@click.option("--require-baseline", is_flag=True, help="Exit 3, not 0, if a model has no earlier run.")
@judging_options
def command(output_format: str, html: Path | None, **request: Any) -> None:
    """Compare HEAD's stored runs with BASE's, and fail on a regression.

    Both are git revisions. On a branch, BASE defaults to the commit where it left the main branch. On the
    main branch, it defaults to the commit before. Make the runs first, with `perfwatch run`.

    Exits 0 on a pass, 1 on a regression, and 3 if it cannot judge.

    \b
    Example:
      perfwatch compare HEAD~1
      perfwatch compare v1.0 main --model resnet --threshold 3%
    """
    from perfwatch.errors import UnavailableError
    from perfwatch.gate.verdict import Judgement
    from perfwatch.usecases.judge.compare import CompareRequest, compare

    try:
        judgement = compare(current_workspace(), CompareRequest(**request, overrides=rule_overrides()))
    except UnavailableError as error:
        if output_format == "table":
            raise
        # A script that reads the output still gets a verdict.
        note(f"Error: {error.for_log}")
        judgement = Judgement.of([], [str(error)])
    show_and_exit(judgement, output_format, html)
