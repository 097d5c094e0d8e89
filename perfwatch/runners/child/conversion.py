"""Whether a program's weights only changed their file, as from PyTorch to ONNX. That excuses no outputs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from perfwatch.engine.tensors.inferred import Array
from perfwatch.engine.tensors.training import Probe, made_from
from perfwatch.errors import InputError
from perfwatch.readers.checkpoints import floats_in
from perfwatch.runners.build.weight_scan import WeightScan
from perfwatch.runners.build.weights import read_weights
from perfwatch.runners.child.programs import making_code
from perfwatch.runners.command.data_files import root_of
from perfwatch.runners.command.data_hash import hash_tensors
from perfwatch.runners.command.derived import may_make_weights
from perfwatch.runners.command.samples import are_same
from perfwatch.runners.command.todays_data import Replaced

_FEWEST_VALUES = 8  # fewer cannot be known again


def is_conversion(replaced: Replaced) -> bool:
    """By their values, where both formats show them."""
    old = [root_of(replaced.base) / name for name in replaced.old]
    new = [root_of(replaced.head) / name for name in replaced.new]
    if {file.suffix for file in new} <= {file.suffix for file in old}:
        return _have_only_tensors_of(old, new)
    # An exporter folds weights, so ONNX is held against the other format whichever came first.
    sources, made = (new, old) if any(file.suffix == ".onnx" for file in old) else (old, new)
    unexplained = [probe for file in made for probe in _probes_of(file)]
    if not (unexplained and any(True for _ in _tensors_of(sources))):
        return _is_made_from_the_old(replaced)
    with np.errstate(all="ignore"):
        for tensor in _tensors_of(sources):
            explained = set(map(id, made_from(tensor, unexplained)))
            unexplained = [probe for probe in unexplained if id(probe) not in explained]
    return not unexplained


def _have_only_tensors_of(old: Sequence[Path], new: Sequence[Path]) -> bool:
    """As when a checkpoint loses its optimiser's state, or is split."""
    known = set[str]().union(*map(hash_tensors, old))
    return all(hashes and hashes <= known for hashes in map(hash_tensors, new))


def _tensors_of(files: Iterable[Path]) -> Iterator[Array]:
    tensors = (tensor for file in files for tensor in floats_in(file) if tensor.size >= _FEWEST_VALUES)
    return (tensor.astype(np.float32) if tensor.itemsize > 4 else tensor for tensor in tensors)


def _probes_of(file: Path) -> Sequence[Probe]:
    if file.suffix != ".onnx":
        return list(filter(None, map(_probe_of, _tensors_of([file]))))
    with suppress(InputError):
        return [probe for probe in read_weights(file).probes if probe.matrix_size >= _FEWEST_VALUES]
    return []


def _probe_of(tensor: Array) -> Probe | None:
    """None for a constant, such as the scales of a normalisation that was never trained."""
    dims = tensor.shape if tensor.ndim > 1 else (1, tensor.size)
    scan = WeightScan(dims, "float" if tensor.itemsize == 4 else "float16")
    scan.add(tensor.ravel())
    return scan.probe("") if scan.may_be_trained(is_table=False) else None


def _is_made_from_the_old(replaced: Replaced) -> bool:
    """Trees, say, hide their values. The old file is then still there, and the new one is made from it."""
    head, old_root = replaced.head, root_of(replaced.base)
    root = root_of(head)
    kept = [name for name in replaced.old if are_same(old_root / name, root / name)]
    if any(root / name in head.read_by_prepare for name in kept):
        return not may_make_weights(making_code(head))
    return not {name.stem for name in kept}.isdisjoint(name.stem for name in replaced.new)
