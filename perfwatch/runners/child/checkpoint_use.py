"""Weights that changed were not trained, if `prepare` made them from checkpoints that did not change."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from perfwatch.engine.outputs import Outputs, Untrained
from perfwatch.engine.tensors.training import Probe, changed_among, holds
from perfwatch.readers.checkpoints import floats_in
from perfwatch.runners.command.data_files import data_files, is_data, is_input, own_code, root_of
from perfwatch.runners.command.data_hash import short_hash
from perfwatch.runners.command.derived import trains
from perfwatch.runners.command.file_kinds import holds_weights, is_called_weights, is_model
from perfwatch.runners.protocol import Job


def hash_ingredients(job: Job) -> tuple[str, ...]:
    """Of each checkpoint and other data file that `prepare` read. Nothing unless it read a checkpoint."""
    if not (checkpoints := _checkpoints(job)):
        return ()
    root = root_of(job)
    others = (file for file in job.read_by_prepare if is_data(file, root) and not is_input(file, root))
    return tuple(sorted(short_hash(file) for file in {*checkpoints, *others} if file.is_file()))


def how_remade(
    job: Job, base: Outputs, head: Outputs, old: Sequence[Probe], new: Sequence[Probe]
) -> Untrained | None:
    """None where the new weights may come from training."""
    if not head.ingredients:
        return None
    is_left_out = False
    for tensor in chain.from_iterable(map(floats_in, _checkpoints(job))):
        was_taken, is_taken = holds(tensor, old), holds(tensor, new)
        if is_taken and not was_taken:
            return None
        is_left_out = is_left_out or (was_taken and not is_taken)
    if is_left_out and any(probe.is_initial and probe.is_telling for probe in changed_among(new, old)):
        return "initialised"
    if not set(base.ingredients).issuperset(head.ingredients):
        return None
    if is_left_out:
        return "remade"
    code = own_code(job.preparing)
    may_draw = "seed" not in code and any(probe.is_initial for probe in changed_among(old, new))
    return None if may_draw or trains(code) else "remade"


def _checkpoints(job: Job) -> set[Path]:
    """Python is seen to open them, but for safetensors, which its code or a config beside them names."""
    if not job.read_by_prepare:
        return set()
    preparing = job.preparing
    named = (path for path in data_files(preparing, own_code(preparing)) if path.suffix == ".safetensors")
    return {*filter(_is_checkpoint, job.read_by_prepare), *named}


def _is_checkpoint(file: Path) -> bool:
    is_saved = is_model(file) or (holds_weights(file) and is_called_weights(Path(file.name)))
    return is_saved and file.suffix != ".onnx"
