"""`perfwatch summary`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from perfwatch.cli.common import format_option, note, print_json
from perfwatch.cli.source import ChosenEngine, read_source, source_options

if TYPE_CHECKING:
    from perfwatch.views.engine.summary import SortKey

_PATH = click.Path(path_type=Path)


@click.command("summary")
@source_options
@click.option(
    "--onnx", type=_PATH, metavar="FILE", help="Count parameters and FLOPs on this model, for exact totals."
)
@click.option(
    "--shapes",
    metavar="NAME:DIMS,...",
    help="Sizes for dynamic inputs, such as input:1x3x224x224. With an ONNX model, also batch_size=8.",
)
@click.option("--all", "all_layers", is_flag=True, help="List every layer, in execution order.")
@click.option(
    "-pj", "--profiling_json", "profile", type=_PATH, metavar="FILE", help="The profile, if it is not a PATH."
)
@click.option(
    "-sk",
    "--sort_key",
    type=click.Choice(["count", "latency", "id"]),
    help="List tactics instead of layers, in this order.",
)
@click.option(
    "-gt", "--group_tactics", is_flag=True, help="List tactics, joining those that differ only in a hash."
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the engine's page: its charts, findings, layers and graph.",
)
@format_option()
def command(
    shapes: str | None,
    all_layers: bool,
    sort_key: "SortKey | None",
    group_tactics: bool,
    html: Path | None,
    output_format: str,
    **choice: Any,
) -> None:
    """Show an engine's totals, where its time goes, and its slowest layers.

    PATH is any of trtexec's layer info, profile, times and log, a folder of
    them, or an ONNX model. RUN is a stored run's id, or the start of it. With
    neither, it shows the run stored for HEAD.

    \b
    Example:
      perfwatch summary --commit HEAD~1 --model resnet
      perfwatch summary model.graph.json model.profile.json
      perfwatch summary exports/ --html engine.html
      perfwatch summary model.onnx --shapes input:1x3x224x224
      perfwatch summary bert.onnx --shapes batch_size=8,sequence_length=128
    """
    from perfwatch.readers.shapes import parse_shapes
    from perfwatch.views.engine.summary import render_summary, render_tactics, summary_of, tactic_rows
    from perfwatch.views.text import terminal_width

    source = read_source(**choice, shapes=parse_shapes(shapes) if shapes else None)
    engine = source.engine
    if html:
        _write_page(source, html)
    tactics = tactic_rows(engine, sort_key or "count", group_tactics) if sort_key or group_tactics else None
    if output_format == "json":
        print_json(summary_of(engine, tactics))
    elif tactics is not None:
        click.echo(render_tactics(engine, tactics))
    else:
        click.echo(render_summary(engine, terminal_width(), all_layers))
    for hint in engine.hints:
        note(hint)


def _write_page(source: ChosenEngine, path: Path) -> None:
    from perfwatch.views.graph import engine_svg
    from perfwatch.views.html.engine import EngineSubject, engine_page
    from perfwatch.views.html.page import PageLinks

    subject = EngineSubject(source.name, run_id=source.run_id)
    page = engine_page(subject, source.engine, engine_svg(source.engine), PageLinks())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    note(f"Wrote {path}")
