from typing import Any

import click

from perfwatch.cli.common import current_workspace, format_option, note, print_json, series_options
from perfwatch.cli.judging import level_option, rule_overrides, threshold_option
from perfwatch.views.text import printable


@click.command("accept")
@click.argument("head", metavar="[REV]", default="HEAD")
@click.option("--reason", required=True, metavar="TEXT", help="Why the slowdown is intended.")
@click.option("--base", metavar="REV", help="The BASE that `compare` was given.")
@series_options
@threshold_option
@level_option
@format_option()
def command(reason: str, output_format: str, **request: Any) -> None:
    """Record that REV's slowdown is intended, so that `compare` passes.

    It adds an entry to perfwatch-accepted.toml; commit that file with the change. The entry allows this
    slowdown only, and a later one fails again. REV defaults to HEAD. If you gave `compare` a BASE,
    --threshold or --level, give the same here.

    \b
    Example:
      perfwatch accept --reason "a larger head, for 2 points of accuracy"
    """
    from perfwatch.usecases.judge.accept import accept
    from perfwatch.usecases.judge.compare import CompareRequest
    from perfwatch.views.verdict.wording import describe_allowance

    workspace = current_workspace()
    entries = accept(workspace, CompareRequest(**request, overrides=rule_overrides()), reason)
    if output_format == "json":
        print_json({"accepted": [entry for _, entry in entries]})
    else:
        for label, entry in entries:
            click.echo(printable(f"Accepted {label}:"))
            for allowed in entry.rules.items():
                click.echo(f"  {describe_allowance(*allowed)}")
    note(f"Commit {workspace.accepted_path.name} with the change.")
