"""Give a baseline today's pictures though it takes their channels on another axis, as NCHW for NHWC."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfwatch.engine.model_graph import Dims
from perfwatch.engine.tensors.inferred import Array, Inferred
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.input_data import Samples, as_taken_by
from perfwatch.runners.protocol import Session, Shapes

_LAYOUTS = ((0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2))


class Relayout(NamedTuple):
    names: Mapping[str, str]  # today's, for each of the baseline's inputs
    base: Shapes

    @classmethod
    def between(cls, samples: Samples, base: Shapes, fed: Mapping[str, DeclaredInput]) -> "Relayout | None":
        """None unless the shapes differ only in their layout."""
        names = samples.own_names(fed)
        differing = {name: own for name, own in names.items() if base.get(name) != samples.dims.get(own)}
        are_transposed = all(
            _axes_between(samples.dims.get(own, ()), base.get(name, ())) for name, own in differing.items()
        )
        return cls(names, base) if differing and are_transposed else None

    def inferred(self, session: Session, samples: Samples, found: Inferred) -> Inferred:
        """Outputs that changed their layout too are given today's."""
        batches = []
        for feed in samples.batches(len(found.batches)):
            own_feed = {
                name: as_taken_by(
                    session.fed[name], _laid_out(feed[own], self.base[name]), samples.inputs[own]
                )
                for name, own in self.names.items()
            }
            batches.append(
                {
                    name: None if tensor is None else _laid_out(tensor, found.shapes.get(name, ()))
                    for name, tensor in session.infer(own_feed).items()
                }
            )
        return Inferred.of(batches, found.batch_size)


def _axes_between(own: Dims, wanted: Dims) -> tuple[int, ...] | None:
    fitting = (axes for axes in _LAYOUTS if len(own) == len(axes) and tuple(own[at] for at in axes) == wanted)
    return next(fitting, None)


def _laid_out(tensor: Array, wanted: Dims) -> Array:
    axes = _axes_between(tensor.shape, wanted)
    return np.ascontiguousarray(tensor.transpose(axes)) if axes else tensor
