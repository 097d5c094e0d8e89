"""What `summary`, `lint` and `draw` look at: an export's files, or a stored run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from perfwatch.cli.common import F, current_workspace, note
from perfwatch.errors import InputError

if TYPE_CHECKING:
    from perfwatch.engine.derive import Engine
    from perfwatch.engine.model_graph import Dims


class ChosenEngine(NamedTuple):
    engine: "Engine"
    name: str  # for messages
    run_id: str | None = None

    def require_layers(self) -> None:
        measured = self.engine.measurement
        if measured.profile_failure:
            raise InputError(
                f"{self.name}: has no layers, since profiling failed: {measured.profile_failure}. "
                "Fix that, and measure it again."
            )
        if not self.engine.layers:
            raise InputError(
                f"{self.name}: lists no layers. Export them with trtexec's "
                "--profilingVerbosity=detailed --exportLayerInfo=FILE."
            )


def source_options(function: F) -> F:
    """Passed as `paths`, `commit`, `model` and `gpu`."""
    paths = click.argument("paths", metavar="[PATH... | RUN]", nargs=-1, type=click.Path(path_type=Path))
    commit = click.option("--commit", metavar="REV", help="Use this commit's stored run. Default: HEAD.")
    model = click.option("--model", metavar="NAME", help="The stored run's model, if there are several.")
    gpu = click.option("--gpu", metavar="NAME", help="The stored run's GPU, if there are several.")
    return paths(commit(model(gpu(function))))


def read_source(
    paths: Sequence[Path],
    commit: str | None = None,
    model: str | None = None,
    gpu: str | None = None,
    *,
    profile: Path | None = None,
    onnx: Path | None = None,
    shapes: "Mapping[str, Dims] | None" = None,
) -> ChosenEngine:
    """A file wins over a run id of the same name."""
    from perfwatch.readers.export import read_export, recount

    files = [*paths, profile] if profile else paths
    run_id = _run_id(files)
    if files and not run_id:
        if (commit, model, gpu) != (None, None, None):
            raise click.UsageError(
                "--commit, --model and --gpu choose a stored run. Give those or files, not both."
            )
        return ChosenEngine(read_export(files, onnx, shapes), ", ".join(map(str, files)))
    from perfwatch.usecases.stored_run import find_run

    workspace = current_workspace()
    if not (workspace.repository or workspace.db_path.exists()):
        raise click.UsageError(
            f"{f'{run_id} is no file, and there' if run_id else 'There'} is no history here. "
            "Give trtexec's files, or a folder of them."
        )
    stored = find_run(workspace, run_id, commit, model, gpu)
    for line in (str(stored), *stored.remarks):
        note(line)
    engine = recount(stored.engine.measurement, onnx, shapes) if onnx or shapes else stored.engine
    return ChosenEngine(engine, stored.name, stored.run.run_id)


def _run_id(files: Sequence[Path]) -> str | None:
    if len(files) != 1 or os.path.lexists(files[0]):
        return None
    from perfwatch.usecases.stored_run import may_be_run_id

    return str(files[0]) if may_be_run_id(str(files[0])) else None
