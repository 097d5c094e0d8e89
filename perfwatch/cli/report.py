from pathlib import Path

import click

from perfwatch.cli.common import current_workspace, note, output_option, series_options


@click.command("report")
@output_option(
    "perfwatch-report",
    "The folder. An earlier report in it is updated, and other files are left alone.",
    folder=True,
)
@series_options
def command(output: Path, model: str | None, gpu: str | None) -> None:
    """Write the history as a static site.

    It has an overview, each series' trends, layers, comparisons and engines, and works offline.

    \b
    Example:
      perfwatch report -o site
    """
    from perfwatch.usecases.trends.report import write_report

    pages = write_report(current_workspace(), output, model, gpu, tell=note)
    more = f" and {pages - 1:,} more pages" if pages > 1 else ""
    note(f"Wrote {output / 'index.html'}{more}")
