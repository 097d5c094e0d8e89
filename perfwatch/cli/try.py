"""`perfwatch try`."""

from pathlib import Path
from typing import Any

import click

from perfwatch.cli.common import current_workspace, format_option, note, print_json
from perfwatch.cli.run import measuring_options
from perfwatch.errors import InputError

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("try")
@click.argument("onnx", metavar="[PATH]", required=False, type=click.Path(path_type=Path))
@click.option(
    "--vary", metavar="KEY=V1,V2", multiple=True, help="Values for a model's setting, or trtexec. Repeatable."
)
@click.option("--builds", type=int, metavar="N", help="Build afresh N times, and show how the builds differ.")
@click.option(
    "--save-timing-cache", "timing_cache", type=_FILE, help="With --builds, keep the quickest build's here."
)
@click.option("--budget", metavar="TIME", help="Stop trying variants after this long: 90s, 20m, 2h.")
@click.option("-o", "--output", type=_FILE, help="Plot time against error: a .png or .svg file.")
@measuring_options
@format_option("markdown")
def command(
    onnx: Path | None,
    vary: tuple[str, ...],
    builds: int | None,
    timing_cache: Path | None,
    budget: str | None,
    output: Path | None,
    model: str | None,
    backend: Any,
    shapes: str | None,
    gpu: str | None,
    output_format: str,
) -> None:
    """Build variants of a model, and advise the quickest that is still right.

    Each value is tried alone, timed alternately with the model as it stands. Then the safe gains are tried
    together. With no --vary or --builds, it tries the remedies that fit the last verdict and `lint`.

    Stores no run. Exits 0 if the model as it stands could be measured.

    \b
    Example:
      perfwatch try
      perfwatch try --vary precision=fp16,bf16 --vary optimization_level=5
      perfwatch try --vary onnx=model_quantized.onnx -o try.png
      perfwatch try --builds 5 --save-timing-cache model.timings
    """
    from perfwatch.readers.shapes import parse_shapes
    from perfwatch.usecases.experiment.experiment import TryRequest, try_variants
    from perfwatch.usecases.measure import jobs
    from perfwatch.usecases.measure.outcomes import raise_failures
    from perfwatch.views.experiment.markdown import render_experiment_markdown
    from perfwatch.views.experiment.terminal import render_experiment
    from perfwatch.views.text import terminal_width

    if output and output.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"{output}: cannot tell the format. End the name in .png or .svg.")
    if onnx and not onnx.exists() and (vary or "=" in str(onnx)) and not onnx.suffix:
        raise InputError(f"{onnx}: no such file. If it is a value, write --vary KEY=V1,V2 without spaces.")
    models = jobs.Request(onnx, model, backend, None if shapes is None else parse_shapes(shapes), gpu)
    request = TryRequest(models, vary, builds, budget, timing_cache)
    experiment, failures = try_variants(current_workspace(), request, note)
    if output_format == "json":
        print_json(experiment)
    elif output_format == "markdown":
        click.echo(render_experiment_markdown(experiment))
    elif table := render_experiment(experiment, terminal_width()):
        click.echo(table)
    if output:
        from perfwatch.views.experiment.plot import plot

        if plot(experiment, output):
            note(f"Wrote {output}")
    raise_failures(failures)
