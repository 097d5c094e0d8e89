from pathlib import Path

import click

from perfwatch.cli.common import current_workspace, format_option, note, print_result

_PATH = click.Path(path_type=Path)


@click.command("ingest")
@click.argument("paths", metavar="PATH...", nargs=-1, type=_PATH)
@click.option("--model", metavar="NAME", help="The model's name.")
@click.option("--commit", metavar="REV", help="The commit that they were built from. Default: HEAD.")
@click.option("--gpu", metavar="NAME", help="The GPU's name. Default: the one in the files.")
@click.option("--onnx", type=_PATH, help="Count parameters and FLOPs on this model.")
@click.option(
    "--from",
    "from_list",
    type=_PATH,
    metavar="LIST.csv",
    help="Store a run for each row of this list. Its columns: path, model, commit, and optionally gpu.",
)
@format_option()
def command(
    paths: tuple[Path, ...],
    model: str | None,
    commit: str | None,
    gpu: str | None,
    onnx: Path | None,
    from_list: Path | None,
    output_format: str,
) -> None:
    """Store one run from trtexec's files, or a folder of them.

    Give any of the layer info, the profile, the times, the log and TREx's metadata. Their names and
    their order do not matter. A program's result file is a run too, and pytest-benchmark's JSON is one
    for each test, named NAME/TEST.

    \b
    Example:
      perfwatch ingest build/resnet/ --model resnet
      perfwatch ingest --from nightly.csv
    """
    if from_list:
        if paths or model or commit or onnx:
            raise click.UsageError(
                "--from takes paths, models and commits from its list; give only --gpu with it."
            )
        _backfill(from_list, gpu, output_format)
        return
    if not paths or model is None:
        raise click.UsageError("Give the files and --model NAME, or --from LIST.csv.")

    from perfwatch.usecases.measure.ingest import ingest

    stored = ingest(current_workspace(), paths, model, commit, gpu, onnx)
    results, lines = [], []
    for run_id, run, engine, is_new in stored:
        for hint in engine.hints:
            note(hint)
        names = {"run_id": run_id, "new": is_new, "commit": run.commit.sha, **run.series._asdict()}
        results.append({**names, "totals": engine.totals})
        done = "Stored" if is_new else "Already had"
        lines.append(f"{done} run {run_id[:12]}: {run.label} at {run.commit.sha[:7]}")
    if stored[0].run.origin.dirty:
        note(
            "Tracked files differ from HEAD, so this run will be no baseline. Commit first, or give --commit."
        )
    is_by_test = stored[0].run.model != model
    print_result(output_format, {"runs": results} if is_by_test else results[0], "\n".join(lines))


def _backfill(from_list: Path, gpu: str | None, output_format: str) -> None:
    from perfwatch.usecases.measure.ingest import backfill, read_backfill_list

    workspace, done, added = current_workspace(), 0, 0
    rows = read_backfill_list(workspace, from_list, gpu)
    for stored, new in backfill(workspace, rows, note):
        done, added = done + stored, added + new
        note(f"Ingested {done}/{len(rows)}")
    print_result(
        output_format,
        {"rows": len(rows), "new": added},
        f"Stored {added} new run(s) of the {len(rows)} listed.",
    )
