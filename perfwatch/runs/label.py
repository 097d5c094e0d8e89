"""What a series is called, in every view and message."""

from collections.abc import Iterable
from typing import NamedTuple

from perfwatch.backends import backend_named


class Label(NamedTuple):
    """`resnet on NVIDIA A100 (tensorrt, 32x3x224x224)`. A part that is unknown is left out.

    A view that has a column or a heading for the model shows `without_model` beside it.
    """

    model: str | None
    gpu: str | None
    backend: str | None = None
    shapes: str | None = None
    dimensions: str | None = None  # the shapes by the model's names: `batch_size=8, sequence_length=128`

    def among(self, others: Iterable["Label"]) -> "Label":
        """With plain shapes where another series differs only in a dimension that has no name."""
        twins = (other for other in others if other._replace(shapes=self.shapes) == self)
        return self._replace(dimensions=None) if any(twin != self for twin in twins) else self

    @property
    def without_model(self) -> str:
        return str(self._replace(model=None))

    def __str__(self) -> str:
        names = " on ".join(filter(None, (self.model, self.gpu)))
        has_shapes = self.backend and not backend_named(self.backend.partition(",")[0]).is_program
        shapes = self.dimensions or self.shapes or ("shapes unknown" if has_shapes else None)
        details = ", ".join(filter(None, (self.backend, shapes)))
        return f"{names} ({details})" if names and details else names or details
