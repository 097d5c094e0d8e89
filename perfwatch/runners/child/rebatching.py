"""Give a baseline today's samples though it takes batches of another size."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfwatch.engine.tensors.inferred import Array, Inferred, Tensors
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.input_data import Samples
from perfwatch.runners.protocol import Session, Shapes


class Rebatching(NamedTuple):
    names: Mapping[str, str]  # today's, for each of the baseline's inputs
    batched: frozenset[str]  # the inputs whose first axis differs
    base_size: int
    size: int

    @classmethod
    def between(cls, samples: Samples, base: Shapes, fed: Mapping[str, DeclaredInput]) -> "Rebatching | None":
        """None unless the shapes differ in the batch, and in nothing else."""
        names = samples.own_names(fed)
        both = {name: (base.get(name, ()), samples.dims.get(own, ())) for name, own in names.items()}
        differing = {name: (old, new) for name, (old, new) in both.items() if old != new}
        if not all(old and new and old[1:] == new[1:] for old, new in differing.values()):
            return None
        sizes = {(old[0], new[0]) for old, new in differing.values()}
        return cls(names, frozenset(differing), *sizes.pop()) if len(sizes) == 1 else None

    def inferred(self, session: Session, samples: Samples, found: Inferred) -> Inferred:
        """An output that has no row for each sample on both sides is left unread."""
        batches = [self._batch(session, feed) for feed in samples.batches(len(found.batches))]
        inferred = Inferred.of(batches, found.batch_size)
        mixed = tuple(name for name, shape in found.shapes.items() if shape[:1] != (self.size,))
        return inferred._replace(unread=(*inferred.unread, *mixed))

    def _batch(self, session: Session, feed: Tensors) -> dict[str, Array | None]:
        """The samples start again to fill the baseline's last batch."""
        parts = []
        for start in range(0, self.size, self.base_size):
            rows = np.arange(start, start + self.base_size)
            part = {name: feed[own] for name, own in self.names.items()}
            part |= {name: part[name].take(rows, axis=0, mode="wrap") for name in self.batched}
            parts.append(session.infer(part))
        return {name: self._joined([part[name] for part in parts]) for name in parts[0]}

    def _joined(self, parts: list[Array | None]) -> Array | None:
        read = [part for part in parts if part is not None and part.dtype.kind in "biuf"]
        shapes = {part.shape for part in read}
        if len(read) < len(parts) or len(shapes) > 1 or shapes.pop()[:1] != (self.base_size,):
            return None
        return np.concatenate(read)[: self.size]
