"""Weights that changed were not trained, if the checkpoint that `prepare` reads still has the old ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from perfwatch.engine.tensors.inferred import Array
from perfwatch.engine.tensors.training import Probe, holds
from perfwatch.readers.checkpoints import tensors_in
from perfwatch.runners.command.data_files import data_files, own_code
from perfwatch.runners.command.file_kinds import holds_weights, is_called_weights, is_model
from perfwatch.runners.protocol import Job


def leaves_checkpoint_out(job: Job, old: Sequence[Probe], new: Sequence[Probe]) -> bool:
    """The new model takes fewer of its tensors than the old one did, and none that the old one did not."""
    is_left_out = False
    for checkpoint in _checkpoints(job):
        uses = {(holds(tensor, old), holds(tensor, new)) for tensor in _floats_in(checkpoint)}
        is_new_file = bool(uses) and not any(by_old for by_old, _ in uses)  # such as an adapter to merge
        if (False, True) in uses or is_new_file:
            return False
        is_left_out = is_left_out or (True, False) in uses
    return is_left_out


def _checkpoints(job: Job) -> set[Path]:
    """Python is seen to open them, but for safetensors, which its code or a config beside them names."""
    if not job.read_by_prepare:
        return set()
    preparing = replace(
        job, model=replace(job.model, command=job.model.prepare), used_files=job.read_by_prepare
    )
    named = (path for path in data_files(preparing, own_code(preparing)) if path.suffix == ".safetensors")
    return {*filter(_is_checkpoint, job.read_by_prepare), *named}


def _is_checkpoint(file: Path) -> bool:
    return is_model(file) or (holds_weights(file) and is_called_weights(Path(file.name)))


def _floats_in(checkpoint: Path) -> Iterator[Array]:
    with suppress(Exception):  # any file may have any suffix
        yield from (
            tensor for _, tensor in tensors_in(checkpoint) if tensor.dtype.kind == "f" and tensor.size
        )
