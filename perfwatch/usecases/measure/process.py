"""Build, profile and draw one model into a folder, as TREx's `process` did."""

import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from perfwatch.errors import PerfwatchError
from perfwatch.readers.export import read_export
from perfwatch.readers.wrappers.deployed import ENGINE_SUFFIXES
from perfwatch.runners.build.cache import cache_folder
from perfwatch.runners.build.source import check_file, read_source
from perfwatch.runners.child.isolation import run_isolated
from perfwatch.runners.protocol import Job
from perfwatch.runners.trtexec import flags
from perfwatch.runners.trtexec.program import find_trtexec
from perfwatch.runners.trtexec.trex_files import Order, beside, write_files
from perfwatch.settings.model import ModelSettings
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.graph import draw_engine

ProcessStep = Literal["build", "profile", "draw"]


def process(
    workspace: Workspace,
    model: Path,
    folder: Path,
    trtexec_args: Sequence[str],
    steps: Collection[ProcessStep],
    progress: Callable[[str], None],
    print_only: bool = False,
) -> list[str]:
    """Returns trtexec's command lines. Its arguments may come without their dashes, as TREx took them."""
    is_built = model.suffix in ENGINE_SUFFIXES
    engine = folder.absolute() / (model.name if is_built else f"{model.name}.engine")
    measuring = tuple(step for step in ("build", "profile")[is_built:] if step in steps)
    arguments = [word if word.startswith("-") else f"--{word}" for word in trtexec_args]
    flags.reject(arguments, flags.FILE_FLAGS, "Leave it out.")
    if "build" in measuring:
        read_source(model)
    elif measuring and not print_only:
        check_file(model if is_built else engine, "Check the path, or build it first with -b.")
    lines = []
    if measuring:
        machine, settings_dir = workspace.settings.runner, workspace.settings_dir
        job = Job(
            name=model.name,
            model=ModelSettings(onnx=str(model.absolute()), backend="trtexec", trtexec_args=arguments),
            machine=replace(machine, trtexec=find_trtexec(machine, settings_dir)),
            folder=Path.cwd(),
            cache_dir=cache_folder(machine, settings_dir),
        )
        if not print_only:
            folder.mkdir(parents=True, exist_ok=True)
            if is_built and model.resolve() != engine.resolve():
                shutil.copyfile(model, engine)
        order = Order(job, engine, measuring, print_only)
        lines = list(run_isolated(write_files, order, machine.timeout_s, progress))
    if "draw" in steps and not print_only:
        try:
            _draw(engine, progress)
        except PerfwatchError as error:
            if not measuring:
                raise
            raise type(error)(f"{folder} has the engine's files, but no drawing: {error}") from error
    return lines


def _draw(engine: Path, progress: Callable[[str], None]) -> None:
    profile = beside(engine, "profile.json")
    files = [beside(engine, "graph.json"), *([profile] if profile.exists() else [])]
    for warning in draw_engine(read_export(files), beside(engine, "graph.json.svg")):
        progress(warning)
