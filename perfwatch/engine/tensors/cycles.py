"""A program's calls, which may go round and round its samples."""

import numpy as np

from perfwatch.engine.tensors.inferred import Inferred, Tensors, is_whole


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
