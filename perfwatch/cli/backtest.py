from pathlib import Path

import click

from perfwatch.cli.common import current_workspace, format_option, note, print_json, series_options
from perfwatch.cli.judging import rule_overrides, threshold_option
from perfwatch.views.text import table, terminal_width


@click.command("backtest")
@click.option(
    "--series",
    "series_file",
    type=click.Path(path_type=Path),
    metavar="FILE.csv",
    help="Use this file instead of the history. Its columns: series, index, latency_ms.",
)
@series_options
@threshold_option
@format_option()
def command(series_file: Path | None, model: str | None, gpu: str | None, output_format: str) -> None:
    """Show which runs the latency rule would have failed.

    Use it to choose a threshold: it replays past runs, and changes nothing.

    \b
    Example:
      perfwatch backtest --threshold 3%
      perfwatch backtest --series nightly.csv
    """
    from perfwatch.usecases.judge.backtest import backtest_file, backtest_history

    if series_file and (model or gpu):
        raise click.UsageError("--model and --gpu choose from the history, so they do not go with --series.")
    workspace, overrides = current_workspace(), rule_overrides()
    if series_file:
        found = keyed = backtest_file(workspace, series_file, overrides)
    else:
        by_label = backtest_history(workspace, model, gpu, overrides)
        found = {str(label): outcome for label, outcome in by_label.items()}
        # Scripts look a series up by its plain shapes.
        keyed = {str(label._replace(dimensions=None)): outcome for label, outcome in by_label.items()}
    if not found:
        note("The history has no such runs. Make some, or fetch them with `perfwatch pull --all`.")
    if output_format == "json":
        print_json({"series": keyed})
    elif found:
        rows = []
        for name, outcome in found.items():
            places = [sha[:7] for sha in outcome.commits or ()] or map(str, outcome.failed)
            rows.append((name, str(outcome.runs), str(len(outcome.failed)), " ".join(places)))
        click.echo(table(("series", "runs", "failed", "at"), rows, right=(1, 2), width=terminal_width()))
