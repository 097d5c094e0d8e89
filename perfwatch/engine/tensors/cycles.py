"""A program's calls, which may go round and round its samples."""

from collections.abc import Sequence

import numpy as np

from perfwatch.engine.tensors.inferred import Array, Inferred, Returned, Tensors, is_whole


def from_calls(calls: Sequence[Returned]) -> Inferred:
    """What a call lacks, such as the boxes of an empty scene, is empty there."""
    empty: dict[str, Array | None] = {}
    for name in dict.fromkeys(name for call in calls for name in call):
        given = [tensor for call in calls if (tensor := call.get(name)) is not None]
        # An empty list has a name of its own, where a list of records has one for each field.
        if not given or len(given) == len(calls) or any(tensor.size for tensor in given):
            empty[name] = np.atleast_1d(max(given, key=np.size))[:0] if given else None

    def or_empty(tensor: Array | None, name: str) -> Array | None:
        return tensor if tensor is not None and tensor.size else empty[name]

    return Inferred.of([{name: or_empty(call.get(name), name) for name in empty} for call in calls])


def first_calls(inferred: Inferred, count: int) -> Inferred:
    """Without the outputs that only later calls have."""
    kept, later = inferred.batches[:count], inferred.batches[count:]

    def is_given(name: str, calls: Sequence[Tensors]) -> bool:
        return any(call[name].size for call in calls)

    names = [name for name in inferred.shapes if is_given(name, kept) or not is_given(name, later)]
    return inferred._replace(batches=[{name: call[name] for name in names} for call in kept])


def fullest_call(inferred: Inferred) -> Inferred:
    """The first of those with the most outputs."""
    fullest = max(inferred.batches, key=lambda call: sum(bool(tensor.size) for tensor in call.values()))
    return inferred._replace(batches=[fullest])


def without_repeats(old: Inferred, new: Inferred) -> tuple[Inferred, Inferred]:
    """A program's later calls may take the first samples again, which are then no more samples."""

    def repeats(later: int, earlier: int) -> bool:
        both = ((side.batches[later], side.batches[earlier]) for side in (old, new))
        return all(np.array_equal(ours[name], theirs[name]) for ours, theirs in both for name in ours)

    count = len(new.batches)
    while any(repeats(count - 1, earlier) for earlier in range(count - 1)):
        count -= 1
    return old._replace(batches=old.batches[:count]), new._replace(batches=new.batches[:count])


def from_same_sample(expected: Inferred, found: Inferred) -> Inferred:
    """The expected calls from the sample of the first that was found, since a new warm-up skips some.

    Only floats that are exactly the same know a sample again. Labels that were swapped would look alike.
    """
    floats = {name: tensor for name, tensor in found.batches[0].items() if not is_whole(tensor)}

    def is_first_sample(call: Tensors) -> bool:
        return all(name in call and np.array_equal(call[name], floats[name]) for name in floats)

    if any(map(is_first_sample, found.batches[1:2])):  # such an answer tells no sample from the next
        return expected
    starts = range(len(expected.batches) // 2)
    start = next((start for start in starts if is_first_sample(expected.batches[start])), 0)
    return expected._replace(batches=expected.batches[start:])
