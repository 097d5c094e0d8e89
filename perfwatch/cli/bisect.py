"""`perfwatch bisect`."""

import sys
from pathlib import Path
from typing import Any

import click

from perfwatch.cli.common import current_workspace, format_option, note, print_json
from perfwatch.cli.judging import rule_overrides, threshold_option
from perfwatch.cli.main import UNJUDGED
from perfwatch.cli.run import measuring_options


@click.command("bisect")
@click.argument("good")
@click.argument("bad", default="HEAD")
@click.option("--rule", metavar="RULE", default="latency", help="The rule that BAD breaks. Default: latency.")
@threshold_option
@click.option(
    "--onnx",
    metavar="PATH",
    type=click.Path(path_type=Path),
    help="The model's file, if it is not in the settings.",
)
@measuring_options
@format_option("markdown")
def command(
    good: str,
    bad: str,
    rule: str,
    onnx: Path | None,
    model: str | None,
    backend: Any,
    shapes: str | None,
    gpu: str | None,
    output_format: str,
) -> None:
    """Find the first commit that is slower than GOOD, or breaks another rule.

    BAD defaults to HEAD. Each commit that it tries is built outside your checkout, timed alternately with
    GOOD, and stored. This runs those commits' `prepare` and `evaluate` commands and loads their plugins.

    Exits 0 if it finds the commit, or if BAD is no worse than GOOD. Exits 3 if some commits cannot be
    built, so that several candidates remain.

    \b
    Example:
      perfwatch bisect v1.0
      perfwatch bisect v1.0 main --model resnet --rule reformat_count
    """
    from perfwatch.readers.shapes import parse_shapes
    from perfwatch.usecases.bisect.search import BisectRequest, bisect
    from perfwatch.usecases.measure import jobs
    from perfwatch.views.text import terminal_width
    from perfwatch.views.verdict.bisection import render_bisection, render_bisection_markdown

    models = jobs.Request(onnx, model, backend, None if shapes is None else parse_shapes(shapes), gpu)
    found, _ = bisect(current_workspace(), BisectRequest(good, bad, rule, rule_overrides(), models), note)
    if output_format == "json":
        print_json(found)
    elif output_format == "markdown":
        click.echo(render_bisection_markdown(found))
    else:
        click.echo(render_bisection(found, terminal_width()))
    sys.exit(0 if found.is_settled else UNJUDGED)
