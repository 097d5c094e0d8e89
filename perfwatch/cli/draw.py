"""`perfwatch draw`. The flags with underscores are spelled as in TREx."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from perfwatch.cli.common import note
from perfwatch.cli.source import ChosenEngine, read_source, source_options
from perfwatch.errors import InputError

if TYPE_CHECKING:
    from perfwatch.gate.verdict import Change

_PATH = click.Path(path_type=Path)


def _without_equals(value: str) -> str:
    """TREx reads `-q=x` as `x`, where click would keep the sign."""
    return value.removeprefix("=")


def _parse_beam(value: str) -> tuple[str, int]:
    name, _, hops = _without_equals(value).rpartition(",")
    if not name or not hops.strip().isdecimal():
        raise click.BadParameter("give a layer's name, a comma and a number of hops, such as Conv_5,2.")
    return name, int(hops)


@click.command()
@source_options
@click.option(
    "-o",
    "--output",
    type=_PATH,
    help="The picture: .svg, .png or .dot. Default: beside the input, or RUN.svg.",
)
@click.option(
    "-of",
    "--output_format",
    type=click.Choice(["svg", "png", "dot"], case_sensitive=False),
    help="The format, where -o does not say. Default: svg.",
)
@click.option("-pj", "--profiling_json", type=_PATH, help="The layers' times, if not among the paths.")
@click.option(
    "--color-by",
    type=click.Choice(["type", "precision", "time"]),
    default="type",
    help="What a layer's colour shows. Default: type.",
)
@click.option(
    "--baseline",
    type=_PATH,
    multiple=True,
    help="Mark what differs from this export, or from the run with this id. Repeat it for several files.",
)
@click.option(
    "-q",
    "--query",
    metavar="REGEX",
    type=_without_equals,
    help="Only the layers whose name, type, tactic, metadata or tensors match, and their neighbours.",
)
@click.option(
    "-b",
    "--beam",
    metavar="LAYER,HOPS",
    type=_parse_beam,
    help="Only the layers within so many hops of this one.",
)
@click.option("-dr", "--display_regions", "regions", is_flag=True, help="Draw tensors as nodes.")
@click.option("-drn", "--display_region_names", "region_names", is_flag=True, help="Show tensors' names.")
@click.option("-dm", "--display_metadata", "metadata", is_flag=True, help="Show each layer's source nodes.")
@click.option("-dc", "--display_constant", "constants", is_flag=True, help="Draw constants too.")
@click.option("-no_ln", "--no_layer_names", is_flag=True, help="Leave out layers' names.")
def command(
    paths: tuple[Path, ...],
    commit: str | None,
    model: str | None,
    gpu: str | None,
    output: Path | None,
    output_format: str | None,
    profiling_json: Path | None,
    baseline: tuple[Path, ...],
    no_layer_names: bool,
    **choices: Any,
) -> None:
    """Draw the graph of an engine.

    PATH is trtexec's layer info and profile, or a folder of them. RUN is a stored
    run's id, or the start of it. With neither, it draws the run stored for HEAD.

    \b
    Example:
      perfwatch draw --commit HEAD~1 --model resnet -o engine.svg
      perfwatch draw build/ -o engine.svg
      perfwatch draw graph.json -pj profile.json --color-by time --query 'layer4'
      perfwatch draw new/ --baseline old/ -o changes.png
    """
    from perfwatch.views.graph import Drawing, draw_engine

    source = read_source(paths, commit, model, gpu, profile=profiling_json)
    source.require_layers()
    engine, beside = (
        source.engine,
        Path(source.run_id[:12]) if source.run_id else paths[0] if paths else Path(),
    )
    output = _choose_output(beside, output, output_format)
    if choices["color_by"] == "time" and engine.totals.layer_sum_ms is None:
        remedy = (
            "Ingest it again with trtexec's profile"
            if source.run_id
            else "Add trtexec's profile with -pj FILE"
        )
        raise InputError(f"{source.name}: has no layer times to colour by. {remedy}.")
    if baseline:
        choices["changes"] = _changes(read_source(baseline), source)
    if not any(layer.inputs or layer.outputs for layer in engine.layers):
        note("Only the layers' order is known. Layer info with --profilingVerbosity=detailed shows more.")
    for warning in draw_engine(engine, output, Drawing(layer_names=not no_layer_names, **choices)):
        note(warning)
    note(f"Wrote {output}")


def _changes(base: ChosenEngine, head: ChosenEngine) -> "tuple[Change, ...]":
    from perfwatch.gate.explain.changes import explain_changes

    base.require_layers()
    before, after = base.engine.measurement, head.engine.measurement
    for base_value, head_value in ((before.device.name, after.device.name), (before.shapes, after.shapes)):
        if base_value and head_value and base_value != head_value:
            note(
                f"The times are not comparable: the baseline has {base_value}, and this engine {head_value}."
            )
    return explain_changes(base.engine, head.engine)


def _choose_output(source: Path, output: Path | None, output_format: str | None) -> Path:
    suffix = f".{output_format or 'svg'}"
    if output is None:
        output = source if source.is_dir() else Path(f"{source}{suffix}")
    if output.is_dir():
        return output / f"engine{suffix}"
    if not output.suffix:
        return output.with_suffix(suffix)
    if output_format and output.suffix.lower() != suffix:
        raise click.UsageError(f"-o {output} and -of {output_format} name different formats. Leave -of out.")
    return output
