"""`perfwatch run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from perfwatch.cli.common import (
    F,
    backend_option,
    current_workspace,
    format_option,
    name_option,
    note,
    print_json,
)
from perfwatch.metrics import METRICS
from perfwatch.views import text

if TYPE_CHECKING:
    from perfwatch.usecases.measure.record import Recorded


def measuring_options(function: F) -> F:
    model = name_option("--model", "Only this model from the settings. With a file, the name to give it.")
    backend = backend_option("What builds and times it. Default: the model's setting, else tensorrt.")
    shapes = click.option(
        "--shapes",
        metavar="in:1x3x224x224,...",
        help="The input shapes, by input name, or by dimension name as in batch_size=8.",
    )
    gpu = name_option("--gpu", "The GPU name to store runs under. Default: the device's own.")
    return model(backend(shapes(gpu(function))))


@click.command("run")
@click.argument("onnx", metavar="[PATH]", required=False, type=click.Path(path_type=Path))
@measuring_options
@click.option(
    "--commits",
    metavar="RANGE",
    help="Measure past commits, such as v1.0..main (first parents only). Your checkout is not touched. "
    "This runs their `prepare` and `evaluate` commands and loads their plugins.",
)
@click.option(
    "--every", type=click.IntRange(min=1), metavar="N", help="With --commits, measure every Nth commit."
)
@format_option()
def command(
    onnx: Path | None,
    model: str | None,
    backend: Any,
    shapes: str | None,
    gpu: str | None,
    commits: str | None,
    every: int | None,
    output_format: str,
) -> None:
    """Build and profile a model, and store the run for HEAD.

    With no PATH, it measures each model in the settings. PATH is an ONNX file or a built engine. It can also
    be a Triton model or repository, an Ultralytics engine, a DeepStream nvinfer config, or ONNX Runtime's
    EPContext model or engine cache.

    A model whose setup changed is timed alternately with its baseline.
    Judge the result with `perfwatch compare`.

    \b
    Example:
      perfwatch run
      perfwatch run model.onnx --shapes input:8x3x224x224
      perfwatch run model_repository/
      perfwatch run model.onnx --backend onnxruntime
      perfwatch run --commits HEAD~20..HEAD
    """
    from perfwatch.engine.hints import caveats
    from perfwatch.engine.outputs import remarks
    from perfwatch.readers.shapes import parse_shapes
    from perfwatch.usecases.measure.jobs import Request
    from perfwatch.usecases.measure.models import measure_models
    from perfwatch.usecases.measure.outcomes import MeasuredRun, raise_failures

    request = Request(onnx, model, backend, None if shapes is None else parse_shapes(shapes), gpu)
    if every and commits is None:
        raise click.UsageError("--every needs --commits RANGE.")
    if commits is None:
        outcomes = measure_models(current_workspace(), request, note)
    else:
        from perfwatch.usecases.measure.backfill import measure_commits

        outcomes = measure_commits(current_workspace(), commits, every or 1, request, note)
    runs = [recorded for outcome in outcomes for recorded in outcome.runs]
    if output_format == "json":
        failures = [
            {"model": outcome.model or None, "error": outcome.failure}
            | ({"commit": outcome.commit} if outcome.commit else {})
            for outcome in outcomes
            if outcome.error
        ]
        print_json({"runs": list(map(MeasuredRun.of, runs)), "failures": failures})
    elif runs:
        click.echo(_as_table(runs, commits is not None))
    for message in dict.fromkeys(
        f"{run.model}: {caveat}"
        for _, run, _, _ in runs
        for caveat in (*caveats(run.measurement), *remarks(run.measurement.outputs))
    ):
        note(message)
    for _, run, _, _ in runs:
        if disturbances := run.measurement.health.disturbances:
            name = f"{run.model} at {run.commit.sha[:7]}" if commits else run.model
            note(
                f"{name}: its times will not be judged, since {' and '.join(disturbances)}. "
                "If this machine is always so, set `tolerate` under [runner]."
            )
    for name in dict.fromkeys(run.model for _, run, _, _ in runs if run.origin.is_trial):
        note(
            f"{name}: this is not what the commit's settings give for that model, so it is stored as dirty: "
            "`compare` judges it now, but it will not be a baseline, and `push` leaves it out."
        )
    if any(run.origin.dirty and not run.origin.is_trial for _, run, _, _ in runs):
        note("Tracked files differ from HEAD, so this is stored as dirty and will not be a baseline.")
    raise_failures(outcomes)


def _as_table(runs: "list[Recorded]", with_commits: bool) -> str:
    deployed = [
        name
        for name in ("host_latency_ms", "interval_ms")
        if any(getattr(recorded.engine.totals, name) for recorded in runs)
    ]
    times = ["Median ms", "p99 ms", *(f"{METRICS[name].title} ms" for name in deployed)]
    first = ["Commit"] if with_commits else []
    header = (*first, "Model", "Device", *times, "Layers", "Reformats", "Run")
    rows = [
        (
            *([run.commit.sha[:7]] if with_commits else []),
            run.model,
            run.label.without_model,
            text.milliseconds(engine.totals.latency_ms),
            text.milliseconds(run.measurement.timing.p99_ms if run.measurement.timing else None),
            *(text.milliseconds(getattr(engine.totals, name)) for name in deployed),
            text.count(engine.totals.layers),
            text.count(engine.totals.reformat_count),
            run_id[:8],
        )
        for run_id, run, engine, _ in runs
    ]
    return text.table(header, rows, right=range(2 + len(first), len(header) - 1), width=text.terminal_width())
