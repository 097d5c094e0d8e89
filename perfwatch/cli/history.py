import click

from perfwatch.cli.common import current_workspace, format_option, note, print_json, series_options
from perfwatch.cli.trend import quantity_options, require_one_quantity
from perfwatch.views.text import counted

_ROWS = 20


@click.command("history")
@quantity_options
@series_options
@click.option(
    "--all", "everything", is_flag=True, help=f"Every row, not the latest {_ROWS}. JSON always has all."
)
@click.option("--voided", "with_voided", is_flag=True, help="Also list the voided runs, with their reasons.")
@format_option()
def command(everything: bool, with_voided: bool, output_format: str, **chosen: str | None) -> None:
    """List runs by commit, with the steps among them and what is wrong now.

    Commits follow HEAD's first parents. Runs of other branches, pull requests, dirty trees and disturbed
    machines are listed apart.

    \b
    Example:
      perfwatch history
      perfwatch history --model resnet --layer Conv_9 --format json
    """
    from perfwatch.usecases.trends.trend import describe_empty, load_lines, load_standing, load_voided
    from perfwatch.views.text import terminal_width
    from perfwatch.views.trend.table import history_json, render_history, render_voided, voided_json

    require_one_quantity(chosen["total"], chosen["layer"])
    workspace = current_workspace()
    voided = load_voided(workspace, chosen["model"], chosen["gpu"])
    lines = load_lines(workspace, **chosen, may_be_empty=with_voided and bool(voided))
    most = None if everything or output_format == "json" else _ROWS
    standings = [load_standing(workspace, line, most) for line in lines]
    with workspace.history() as history:
        for gap in history.gaps:
            if gap.run_id not in history.voided:
                note(f"Left out: {gap.source} ({gap.cause}).")
    if voided and not with_voided and output_format == "table":
        note(f"Left out: {counted(len(voided), 'voided run')}. --voided gives the reasons.")
    if not (lines or voided):
        note(describe_empty(workspace))
    if output_format == "json":
        print_json(history_json(lines, standings) | ({"voided": voided_json(voided)} if with_voided else {}))
        return
    width = terminal_width()
    parts = [render_history(lines, standings, None if everything else _ROWS, width)] if lines else []
    if with_voided:
        parts.append(render_voided(voided, width) if voided else "No run is voided.")
    if parts:
        click.echo("\n\n\n".join(parts))
