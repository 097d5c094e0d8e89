from pathlib import Path

import click

from perfwatch.cli.common import F, current_workspace, note, output_option, series_options
from perfwatch.metrics import METRICS


def quantity_options(function: F) -> F:
    total = click.option(
        "--total",
        type=click.Choice(list(METRICS)),
        metavar="NAME",
        help=f"One of {', '.join(METRICS)}. Default: latency_ms, or layer_sum_ms for a series without it.",
    )
    layer = click.option(
        "--layer",
        metavar="NAME",
        help="A layer's time, followed across renames and fusions. A part of a name, a kind of work such as "
        "attention, or a layer type gives the sum of all that match.",
    )
    return total(layer(function))


def require_one_quantity(total: str | None, layer: str | None) -> None:
    if total and layer is not None:
        raise click.UsageError("Give --total or --layer, not both.")


@click.command("trend")
@output_option("trend.png", "The plot: a .png or .svg file.")
@quantity_options
@series_options
def command(output: Path, total: str | None, layer: str | None, model: str | None, gpu: str | None) -> None:
    """Plot a total or a layer by commit.

    A panel a model and a line a GPU, along HEAD's first parents, with the noise band, the steps, and
    changes of TensorRT or driver.

    \b
    Example:
      perfwatch trend -o trend.png
      perfwatch trend --layer attention -o attention.png
      perfwatch trend --model resnet --total reformat_count -o reformats.svg
    """
    from perfwatch.errors import InputError, UnavailableError
    from perfwatch.usecases.trends.trend import describe_empty, load_lines

    require_one_quantity(total, layer)
    if output.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"{output}: cannot tell the format. End the name in .png or .svg.")
    workspace = current_workspace()
    lines = load_lines(workspace, model, gpu, total, layer)
    if not lines:
        raise UnavailableError(describe_empty(workspace))
    if not any(line.timeline.points for line in lines):
        raise UnavailableError(
            "Every run is off the main line: of another branch, a pull request, a dirty tree or a "
            "disturbed machine. Measure a clean commit; `perfwatch history` lists the others."
        )
    if not any(line.marks for line in lines):
        raise UnavailableError(
            f"No run on the main line has {total or 'a time'}{'' if layer is None else ' for that layer'}. "
            "Ingest the layer info, the profile and the times, or choose another --total."
        )

    from perfwatch.views.trend.plot import plot

    warnings = plot(lines, output)
    for line in lines:
        if not line.marks:
            note(f"Not drawn: {line.label} has no {line.quantity.title.lower()} on the main line.")
    for warning in warnings:
        note(warning)
    note(f"Wrote {output}")
