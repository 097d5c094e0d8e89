"""Today's samples, cut down to what a baseline can take too. Else the two would answer other questions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfwatch.runners import made_up_inputs
from perfwatch.runners.build.shapes import DeclaredInput
from perfwatch.runners.input_data import Samples
from perfwatch.runners.protocol import Job, Shapes


class SharedSamples(Samples):
    """An input that the baseline lacks changes nothing, and indices stay within its tables."""

    def __init__(
        self,
        job: Job,
        inputs: Mapping[str, DeclaredInput],
        shapes: Shapes,
        base: Mapping[str, DeclaredInput],
        filler: int = 0,  # for an added input whose name does not tell which value changes nothing
    ) -> None:
        super().__init__(job, inputs, shapes)
        self._filler = filler
        theirs = {own: base[name] for name, own in self.own_names(base).items()}
        self._added = inputs.keys() - theirs.keys()
        self._fewer_rows = {
            name: rows
            for name, declared in inputs.items()
            if name in theirs and (rows := theirs[name].table_rows) and rows < (declared.table_rows or 0)
        }

    @property
    def are_cut_down(self) -> bool:
        return bool(self._added or self._fewer_rows)

    @property
    def has_filler(self) -> bool:
        return any(self._neutral(name) is None for name in self._added)

    def _neutral(self, name: str) -> NDArray[Any] | None:
        return made_up_inputs.neutral(name, self.inputs[name], self.dims[name])

    def _values(self, name: str, batch: int, is_padded: bool) -> NDArray[Any]:
        values = super()._values(name, batch, is_padded)
        if name in self._added:
            neutral = self._neutral(name)
            return np.full_like(values, self._filler) if neutral is None else neutral
        return values % self._fewer_rows[name] if name in self._fewer_rows else values
